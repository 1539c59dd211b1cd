"""A predicted skeleton, drawn on its image."""

import io
import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ImageDraw

from hybrid_jax.data import images
from hybrid_jax.data.files import make_folder, write_atomically
from hybrid_jax.data.keypoints import Person

if TYPE_CHECKING:
    from hybrid_jax.tasks.pose.config import Skeleton


def draw(person: Person, joints: NDArray[Any], skeleton: "Skeleton", folder: Path) -> str:
    """Write the picture to a path that is still free, and return it. Sides are red and cyan."""
    image = images.decode(person.content(), person.image)
    pen, width = ImageDraw.Draw(image), max(round(np.ptp(joints, 0).max() / 80), 1)
    for limb in skeleton.numbers(skeleton.limbs):
        pen.line(joints[list(limb)].ravel().tolist(), "yellow", width)
    sides = dict(zip(itertools.chain(*skeleton.mirrored), itertools.cycle(("red", "cyan"))))
    for name, point in zip(skeleton.joints, joints.tolist(), strict=True):
        pen.circle(point, 1.5 * width, sides.get(name, "white"))
    image.save(buffer := io.BytesIO(), "png", compress_level=1)

    make_folder(folder)
    stem = Path(person.image).stem
    names = (folder / f"{stem}-pose{f'-{n}' * (n > 1)}.png" for n in itertools.count(1))
    path = next(name for name in names if not name.exists())
    write_atomically(path, buffer.getvalue())
    return str(path)
