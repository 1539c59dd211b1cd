"""The search for an HMM's number of states on the occupancy data, beside hmmlearn.

    HYBRID_JAX_DATA=FOLDER python experiments/benchmarks/hmms.py [diagonal] [full]

Both sides fit 2 to 8 states to all five sensors, from five starts of at most 100 steps. Times are
CPU seconds, and ours includes compiling. hmmlearn's float64 code scores both sides' models.
"""

import contextlib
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
from threadpoolctl import threadpool_limits

import hybrid_jax as hj
from hybrid_jax.runs.tables import markdown

STATES, STARTS, STEPS = range(2, 9), 5, 100
THEIR_NAMES = {"diagonal": "diag", "full": "full"}


def sensors() -> Any:
    """The training recording, without its dates and labels."""
    path = Path(os.environ["HYBRID_JAX_DATA"]) / "occupancy/datatraining.txt"
    return pd.read_csv(path).drop(columns=["date", "Occupancy"]).to_numpy()


def best_of_hmmlearn(x: Any, states: int, covariance: str, implementation: str) -> float:
    """The best of its starts. Any that underflows is left out."""
    options = {"n_iter": STEPS, "implementation": implementation}
    totals = [-np.inf]
    for seed in range(STARTS):
        model = GaussianHMM(states, THEIR_NAMES[covariance], random_state=seed, **options)
        with contextlib.suppress(ValueError):
            totals.append(model.fit(x).score(x))
    return max(totals)


def scored_by_hmmlearn(hmm: hj.HMM, x: Any, covariance: str) -> float:
    """The log-likelihood of our model, in float64."""
    start, transitions, means, covariances = (np.asarray(a, float) for a in jax.tree.leaves(hmm))
    model = GaussianHMM(len(start), THEIR_NAMES[covariance])
    model.startprob_ = start / start.sum()
    model.transmat_ = transitions / transitions.sum(1, keepdims=True)
    model.means_, model.covars_ = means, covariances
    return model.score(x)


@threadpool_limits.wrap(1)  # threads that wait by spinning would count against hmmlearn
def table(covariances: tuple[str, ...] = ("diagonal", "full")) -> str:
    """Each side's log-likelihoods, and its time for the whole search."""
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    x, rows = sensors(), []
    for covariance in covariances:
        jax.clear_caches()
        began = time.process_time()
        choice = hj.estimators.choose_hmm(jax.random.key(0), x, STATES, covariance=covariance)
        ours = time.process_time() - began
        totals = [scored_by_hmmlearn(choice.models[states], x, covariance) for states in STATES]
        rows.append([f"{covariance}, ours", *(f"{t:.0f}" for t in totals), f"{ours:.1f}", ""])
        for implementation in ("log", "scaling"):
            began = time.process_time()
            totals = [best_of_hmmlearn(x, states, covariance, implementation) for states in STATES]
            theirs = time.process_time() - began
            cells = [f"{total:.0f}" for total in totals]
            name = f"{covariance}, hmmlearn, {implementation}"
            rows.append([name, *cells, f"{theirs:.1f}", f"{theirs / ours:.2f}"])
    return markdown(["states", *map(str, STATES), "CPU s", "speed-up"], rows)


if __name__ == "__main__":
    print(table(tuple(sys.argv[1:]) or ("diagonal", "full")))
