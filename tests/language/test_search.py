"""The search for words, against enumeration."""

import itertools
import math

import numpy as np
import pytest

import hybrid_jax as hj
from hybrid_jax.errors import UserError
from hybrid_jax.language.lattice import Weights
from hybrid_jax.structures.state_graph import speech as graphs

UNPRUNED = {"beam": math.inf, "width": 10**6}
WORDS = {"A": [[1]], "b": [[1, 2], graphs.Pronunciation([2, 2], 0.5)], "c": [[1, 2]], "d": [[2]]}
MODEL = hj.kneser_ney(["a b", "a c d", "c a b", "d", "b b a", "ab ba"], 3)


def best_alignment(graph, scores):
    arcs, emitted = np.asarray(graph.dense()), scores[:, np.asarray(graph.outputs)]
    best = np.asarray(graph.start) + emitted[0]
    for row in emitted[1:]:
        best = (best[:, None] + arcs).max(0) + row
    return (best + np.asarray(graph.end)).max()


@pytest.mark.parametrize(
    ("states", "durations", "frames"),
    [("short", None, 4), ("short", (3, 2, 4), 4), (2, (5, 3, 4), 8), ("ctc", None, 4)],
)
def test_pronounced_words_are_the_best_of_all_sentences(states, durations, frames):
    topology = graphs.Topology(3, states, durations)
    options = {"silence": 0, "weight": 1.5, "word_penalty": -2.0} | UNPRUNED
    search = hj.lexicon_search(topology, WORDS, MODEL, **options)
    sentences = [" ".join(x) for n in range(5) for x in itertools.product(WORDS, repeat=n)]
    each = {x: graphs.transcript(topology, [WORDS[w] for w in x.split()], 0) for x in sentences}
    for seed in range(3):
        scores = 2 * np.random.default_rng(seed).normal(size=(frames, search.lexicon.outputs))
        expected = {
            x: best_alignment(graph.graph, scores)
            + 1.5 * math.log(10) * MODEL.score(x.lower())
            + 2.0 * len(x.split())
            for x, graph in each.items()
        }
        lattice = search(scores)
        found = lattice.top_k(5)
        assert found[0].score == pytest.approx(max(expected.values()), abs=1e-4)
        assert found[0].score == pytest.approx(expected[found[0].text], abs=1e-4)
        assert found[0].text == lattice.best().text == search.decode(scores)
        assert len({x.text for x in found}) == 5
        assert all(x.score <= expected[x.text] + 1e-4 for x in found)
        assert [x.score for x in found] == sorted((x.score for x in found), reverse=True)


@pytest.mark.parametrize(
    "labels",
    [["", " ", "a", "b"], ["<pad>", "|", "A", "B", "<unk>"], ["_", "▁a", "▁", "b", "ab"]],
    ids=["letters", "wav2vec 2.0", "pieces"],
)
def test_spelled_words_are_the_best_of_all_alignments(labels):
    search = hj.ctc_search(labels, MODEL, weight=0.4, word_penalty=-1, output_beam=99, **UNPRUNED)
    written = [
        "",
        *(x.replace("<unk>", "").replace("|", " ").replace("▁", " ") for x in labels[1:]),
    ]
    paths = np.array(list(itertools.product(range(len(labels)), repeat=5)))
    texts = [" ".join("".join(written[k] for k, _ in itertools.groupby(x)).split()) for x in paths]

    def language(text):
        unknown = sum(len(x) for x in text.lower().split() if x not in MODEL)
        return 0.4 * (math.log(10) * MODEL.score(text.lower()) - 1.5 * unknown) + len(text.split())

    priors = np.array(list(map(language, texts)))
    for seed in range(20):
        scores = 4 * np.random.default_rng(seed).normal(size=(5, len(labels)))
        totals = scores[np.arange(5), paths].sum(1) + priors
        best = search(scores).best()
        assert (best.text, best.score) == (texts[totals.argmax()], pytest.approx(totals.max()))


def test_times_confidences_and_mbr():
    """Three frames for "a", a space, and one frame in which "b" narrowly beats two others."""
    chances = [[0, 0, 1, 0, 0]] * 3 + [[0, 1, 0, 0, 0], [0, 0, 0.25, 0.4, 0.35]]
    with np.errstate(divide="ignore"):
        lattice = hj.ctc_search(["", " ", *"abc"])(np.log(chances))
    assert lattice.best().words == [("a", 0, 3, pytest.approx(1)), ("b", 4, 5, pytest.approx(0.4))]
    assert [x.probability for x in lattice.top_k(99)] == pytest.approx([0.4, 0.35, 0.25])

    with np.errstate(divide="ignore"):  # "a" or "ab", which end at different times
        lattice = hj.ctc_search(["", *"ab"])(np.log([[0, 1, 0], [0.7, 0, 0.3], [1, 0, 0]]))
    assert lattice.best().words[0].confidence == pytest.approx(0.7)

    model = hj.kneser_ney(["a b"] * 4 + ["c d", "c e", "c f"] * 3, 2)
    words = {x: [[phone]] for phone, group in enumerate(["ac", "bdef"]) for x in group}
    lattice = hj.lexicon_search(graphs.Topology(2, "ctc"), words, model)(50.0 * np.eye(3)[1:])
    assert lattice.best().text == "a b" and lattice.mbr().words[0].text == "c"
    assert len(lattice.path(Weights(1.0, 99.0))) == 2


def test_twenty_thousand_words_leave_most_of_the_tree_unmade():
    rng, topology = np.random.default_rng(0), graphs.Topology(40)
    phones = rng.integers(1, 40, (20_000, 6)).tolist()
    words = {f"w{n}": [x[: 4 + n % 3]] for n, x in enumerate(phones)}
    said = [f"w{n}" for n in rng.integers(20_000, size=30)]
    outputs = np.concatenate([topology.stretch(x, 3) for word in said for x in words[word][0]])
    scores = 7 * np.eye(80)[outputs] + rng.normal(size=(len(outputs), 80))
    model = hj.kneser_ney(rng.choice(list(words), (2000, 10)).tolist(), vocabulary=words)
    search = hj.lexicon_search(topology, words, model, silence=0)
    assert search.decode(scores).split() == said
    assert len(search.lexicon._states) < len(search.lexicon._outlooks) / 2  # a node has two states


def test_nothing_heard_and_a_recording_cut_short():
    assert hj.ctc_search({"a": 1, "<pad>": 0}, MODEL)(np.zeros((0, 2))).best().text == ""
    search = hj.lexicon_search(graphs.Topology(3, "ctc"), {"a": [[0]], "b": [[1, 2]]})
    assert search.decode(99 * np.eye(4)[[1, 0, 2]]) == "a"


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (np.zeros((1, 4, 3)), "has shape"),
        ([[0, 0, 0], [0, np.nan, 0]], "in frame 1"),
        (np.full((2, 3), 1 / 3), "are probabilities"),
    ],
)
def test_wrong_scores_are_refused(scores, message):
    with pytest.raises(UserError, match=message):
        hj.ctc_search(["", " ", "a"])(scores)
