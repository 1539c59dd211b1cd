"""Forced alignment under CTC agrees with the best path through its graph."""

import numpy as np
import pytest

import hybrid_jax as hj
from hybrid_jax.structures import backends


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_the_alignment_is_the_best_path_or_says_that_there_is_none(backend):
    rng, blank = np.random.default_rng(0), 3
    logits = rng.integers(-2, 3, (64, 12, 4)).astype(np.float32)  # whole numbers make many ties
    logits[rng.random(logits.shape) < 0.05] = -np.inf
    lengths, sizes = rng.integers(0, 13, 64), rng.integers(0, 6, 64)
    labels = rng.integers(0, 3, (64, 5))
    logits[np.arange(12) >= lengths[:, None]] = np.nan
    logits[0, 0] = np.nan
    graph = hj.losses.ctc_graph(labels, sizes, blank)
    states = np.asarray(hj.argmax(hj.StateGraph(logits, graph, lengths)))
    expected = np.where(states < 0, -1, np.take_along_axis(np.asarray(graph.outputs), states, 1))
    assert 10 < (states[:, 0] >= 0).sum() < 60
    with backends.use(backend):
        found = hj.mbr.ctc_align(logits, lengths, labels, sizes, blank)
    np.testing.assert_array_equal(found, expected)
