import itertools

import jax
import numpy as np
import pytest

import hybrid_jax as hj
from hybrid_jax.structures.state_graph import recursion, speech
from tests.enumeration import close, normal

BIGRAM = speech.count_bigram({(0, 1, 2): 3, (2, 2): 1}, 3)
WORDS = [[[1, 2], [2]], [[2]]]  # the first has two pronunciations; phone 0 is silence
SHORT = speech.Topology(3)


def log_z(scores, graph):
    return hj.log_partition(hj.StateGraph(scores, graph.graph))


@pytest.mark.slow
@pytest.mark.parametrize("states", ["short", 2])
def test_a_transcript_sums_its_pronunciations_pauses_and_durations(states):
    topology, (scores,), total = speech.Topology(3, states), normal(0, (6, 6)), -np.inf
    for pronunciation, pauses in itertools.product(
        WORDS[0], itertools.product([[], [0]], repeat=3)
    ):
        phones = [*pauses[0], *pronunciation, *pauses[1], 2, *pauses[2]]
        language = BIGRAM[[-1, *phones], [*phones, -1]].sum()
        stays = (
            [(1, n) for n in range(6)]
            if states == "short"
            else list(itertools.product(range(1, 4), repeat=2))
        )
        for durations in itertools.product(stays, repeat=len(phones)):
            if np.sum(durations) == 6:
                outputs = np.repeat([[2 * p, 2 * p + 1] for p in phones], np.ravel(durations))
                total = np.logaddexp(total, language + scores[np.arange(6), outputs].sum())
    close(log_z(scores, speech.transcript(topology, WORDS, 0, BIGRAM)), total)


def test_the_bigram_is_the_sum_of_all_transcripts_and_equals_its_dense_chain():
    topology, (scores,) = speech.Topology(3, "short", (2.0, 3.0, 1.5)), normal(1, (3, 6))
    strings = [y for size in (1, 2, 3) for y in itertools.product(range(3), repeat=size)]
    stacked = hj.Graph.stack(
        [speech.transcript(topology, [[y]], None, BIGRAM).graph for y in strings]
    )
    graph = speech.phone_bigram(topology, BIGRAM).graph
    total = hj.log_partition(hj.StateGraph(scores, graph))
    close(total, np.logaddexp.reduce(hj.log_partition(hj.StateGraph(scores, stacked))))
    close(total, hj.log_partition(hj.Chain(scores, graph.dense(), graph.start, graph.end)))


@pytest.mark.parametrize("topology", [SHORT, speech.Topology(3, "ctc")], ids=["hmm", "ctc"])
def test_the_word_loop_is_the_sum_of_all_word_strings(topology):
    lexicon, (scores,) = [[[1]], [[2, 1], [2]]], normal(2, (3, 6))
    strings = [y for size in range(4) for y in itertools.product(lexicon, repeat=size)]
    stacked = hj.Graph.stack([speech.transcript(topology, y, 0).graph for y in strings])
    each = hj.log_partition(hj.StateGraph(scores, stacked)) - np.log(2) * np.array(
        list(map(len, strings))
    )
    close(log_z(scores, speech.word_loop(topology, lexicon, 0)), np.logaddexp.reduce(each))


def test_the_ctc_topology_is_ctc():
    (logits,) = normal(3, (1, 7, 4))
    scores = logits - np.logaddexp.reduce(logits, -1, keepdims=True)
    graph = speech.transcript(speech.Topology(3, "ctc"), [[[1, 2]], [[2]]])
    close(
        -log_z(scores, graph),
        hj.losses.ctc(logits, np.array([7]), np.array([[2, 3, 3]]), np.array([3])),
    )


def test_a_word_loop_grows_with_its_lexicon_and_not_its_square():
    def size(words):
        return sum(x.size for x in speech.word_loop(SHORT, [[[1, 2, 1]]] * words, 0).graph)

    assert size(1000) < 11 * size(100)


def test_blocks_of_frames_give_what_the_whole_trellis_gives(monkeypatch):
    graph = speech.transcript(speech.Topology(3), [[[1, 2], [2]], [[1]]], silence=0).graph
    (scores,) = normal(0, (3, 11, 6))

    def answers(scores):
        def build(x):
            return hj.StateGraph(x, graph, np.array([11, 6, 1]))

        totals, pull_back = jax.vjp(lambda x: build(x).log_partition(), scores)
        return totals, pull_back(np.ones(3, np.float32)), build(scores).argmax()

    whole = jax.jit(answers)(scores)
    monkeypatch.setattr(recursion, "WHOLE_TRELLIS", 1)
    jax.tree.map(close, jax.jit(lambda x: answers(x))(scores), whole)


@pytest.mark.parametrize("frames", [20_000, 120_000])
def test_a_long_recording_takes_little_memory(frames):
    def shaped(*shape, dtype=np.float32):
        return jax.ShapeDtypeStruct(shape, dtype)

    def answers(scores, graph):
        gradient = jax.grad(lambda x: hj.log_partition(hj.StateGraph(x, graph)))(scores)
        return hj.argmax(hj.StateGraph(scores, graph)), gradient if frames < 100_000 else None

    states = frames
    arcs = shaped(4, states), shaped(4, states, dtype=np.int32)
    graph = hj.Graph(shaped(states, dtype=np.int32), shaped(states), shaped(states), *arcs)
    memory = jax.jit(answers).lower(shaped(frames, 80), graph).compile().memory_analysis()
    assert memory.temp_size_in_bytes < (0.3e9 if frames < 100_000 else 1e9)
