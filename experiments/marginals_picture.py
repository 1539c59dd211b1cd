"""The README's picture, of a tagger's doubt: `python experiments/marginals_picture.py RUN`.

RUN is a tagger of parts of speech, from `hybrid-jax train tagger data.dataset=ud_english_ewt
train.epochs=3`.
"""

import sys
from pathlib import Path

import numpy as np

import hybrid_jax as hj

PICTURE = Path(__file__).parents[1] / "docs" / "pictures" / "marginals.png"
WORDS = ["Time", "flies", "like", "an", "arrow"]

if __name__ == "__main__":
    model = hj.load(sys.argv[1])
    p = model.posterior([WORDS])[0]
    marginals, path = np.asarray(hj.marginals(p)), np.asarray(hj.argmax(p))
    shown = np.flatnonzero(marginals.max(axis=0) > 0.005)
    labels = [model.labels[k] for k in shown]
    figure = hj.plots.marginals(marginals[:, shown], WORDS, labels, path=shown.searchsorted(path))
    PICTURE.write_bytes(hj.plots.png(figure))
