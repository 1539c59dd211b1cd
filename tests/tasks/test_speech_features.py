"""What a recogniser makes of audio and lexicons before any network sees them."""

import numpy as np
import pytest

import hybrid_jax as hj
from hybrid_jax.structures.state_graph import speech as graphs


@pytest.mark.parametrize("states", ["short", "ctc"])
@pytest.mark.parametrize("build", [graphs.transcript, graphs.word_loop])
def test_a_pronunciation_is_weighed_by_its_probability(build, states):
    def paths(*entries):  # one frame fits one phone, so each pronunciation is one path
        graph = build(graphs.Topology(3, states), [entries]).graph
        return np.exp(hj.log_partition(hj.StateGraph(np.zeros((1, 6), np.float32), graph)))

    rare, twice = graphs.Pronunciation([2], 0.25), graphs.Pronunciation([2], 0.1)
    assert paths([1], [2]) - paths([1], rare, twice) == pytest.approx(0.75, abs=1e-5)
