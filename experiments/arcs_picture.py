"""A parser's doubt about one sentence: `python experiments/arcs_picture.py RUN`."""

import sys
from pathlib import Path

import hybrid_jax as hj

PICTURE = Path(__file__).parents[1] / "docs" / "pictures" / "arcs.png"
WORDS = ["She", "saw", "the", "man", "on", "the", "hill", "with", "a", "telescope"]

if __name__ == "__main__":
    heads = hj.load(sys.argv[1]).posterior([WORDS])[0].unlabelled()
    PICTURE.write_bytes(hj.plots.png(hj.plots.arcs(hj.marginals(heads), WORDS, hj.argmax(heads))))
