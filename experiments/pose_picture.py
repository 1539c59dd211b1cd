"""Heat maps before and after the MRF, with no photograph: `python experiments/pose_picture.py RUN`.

It shows the first test images, and then those whose skeleton the MRF moves most.
"""

import sys
from pathlib import Path

import numpy as np

import hybrid_jax as hj
from hybrid_jax.data import images

PICTURE = Path(__file__).parents[1] / "docs" / "pictures" / "pose.png"

if __name__ == "__main__":
    model = hj.load(sys.argv[1])
    skeleton, people = model.config.skeleton, model.config.splits().test[:48]
    maps = model.heat_maps([images.decode(x.inputs.content(), x.inputs.image) for x in people])
    moved = abs(maps[0] - maps[1]).sum((1, 2, 3))
    shown = [0, 1, *(2 + np.argsort(-moved[2:])[:3])]
    stages = {"detector": maps[0][shown], "with the MRF": maps[1][shown]}
    PICTURE.write_bytes(hj.plots.png(hj.plots.poses(stages, skeleton.numbers(skeleton.limbs))))
