"""The search for an HMM's number of states on the occupancy data, beside hmmlearn.

    HYBRID_JAX_DATA=FOLDER python experiments/benchmarks/hmms.py [diagonal] [full]

Both sides fit 2 to 8 states to all five sensors, from five starts of at most 100 steps. Our time
includes compiling. hmmlearn's float64 code scores both sides' models.
"""

import logging
import os
import sys
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from hmmlearn.hmm import GaussianHMM

import hybrid_jax as hj
from hybrid_jax.runs.tables import markdown

STATES, STARTS, STEPS = range(2, 9), 5, 100
THEIR_NAMES = {"diagonal": "diag", "full": "full"}


def sensors() -> Any:
    """The training recording, without its dates and labels."""
    path = Path(os.environ["HYBRID_JAX_DATA"]) / "occupancy/datatraining.txt"
    return pd.read_csv(path).drop(columns=["date", "Occupancy"]).to_numpy()


def best_of_hmmlearn(x: Any, states: int, covariance: str) -> float:
    """Its faster, scaled implementation underflows on this data, so this is its default."""
    models = (
        GaussianHMM(states, THEIR_NAMES[covariance], n_iter=STEPS, random_state=seed)
        for seed in range(STARTS)
    )
    return max(model.fit(x).score(x) for model in models)


def scored_by_hmmlearn(hmm: hj.HMM, x: Any, covariance: str) -> float:
    """The log-likelihood of our model, in float64."""
    start, transitions, means, covariances = (np.asarray(a, float) for a in jax.tree.leaves(hmm))
    model = GaussianHMM(len(start), THEIR_NAMES[covariance])
    model.startprob_ = start / start.sum()
    model.transmat_ = transitions / transitions.sum(1, keepdims=True)
    model.means_, model.covars_ = means, covariances
    return model.score(x)


def table(covariances: tuple[str, ...] = ("diagonal", "full")) -> str:
    """Each side's log-likelihoods, and its time for the whole search."""
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    x, rows = sensors(), []
    for covariance in covariances:
        jax.clear_caches()
        began = time.perf_counter()
        choice = hj.estimators.choose_hmm(jax.random.key(0), x, STATES, covariance=covariance)
        middle = time.perf_counter()
        theirs = [best_of_hmmlearn(x, states, covariance) for states in STATES]
        our_time, their_time = middle - began, time.perf_counter() - middle
        ours = [scored_by_hmmlearn(choice.models[states], x, covariance) for states in STATES]
        for name, totals, seconds in (("ours", ours, our_time), ("hmmlearn", theirs, their_time)):
            cells = [f"{total:.0f}" for total in totals]
            speed_up = f"{their_time / our_time:.2f}" if name == "ours" else ""
            rows.append([f"{covariance}, {name}", *cells, f"{seconds:.1f}", speed_up])
    return markdown(["states", *map(str, STATES), "seconds", "speed-up"], rows)


if __name__ == "__main__":
    print(table(tuple(sys.argv[1:]) or ("diagonal", "full")))
