"""The banded search agrees with the exact one."""

import numpy as np
import pytest

import hybrid_jax as hj
from hybrid_jax.structures.state_graph import banded
from hybrid_jax.structures.state_graph import speech as graphs


@pytest.mark.parametrize("states", [2, "ctc"])
def test_a_narrow_band_finds_the_best_path_past_speech_that_the_transcript_lacks(states):
    rng, topology = np.random.default_rng(0), graphs.Topology(8, states)
    words = rng.integers(1, 8, (150, 2, 3)).tolist()  # each has two pronunciations
    said = [phone for word in words for phone in (*word[rng.integers(2)], 0)]
    said[200:200] = rng.integers(1, 8, 30).tolist()
    phones = np.repeat(said, rng.integers(2, 6, len(said)))
    evidence = np.eye(8)[phones]
    scores = 3 * (np.repeat(evidence, 2, 1) if states == 2 else evidence[:, [0, *range(8)]])
    scores = (scores + rng.normal(size=scores.shape)).astype(np.float32)
    graph = graphs.transcript(topology, words, 0).graph
    structure = hj.StateGraph(scores, graph)
    assert len(graph.outputs) > 2 * 768
    np.testing.assert_array_equal(banded.best_path(scores, graph, 768), hj.argmax(structure))
    assert (banded.best_path(scores[:300], graph, 768) == -1).all()
