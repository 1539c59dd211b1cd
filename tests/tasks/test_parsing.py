"""The parser, on a toy language whose trees have crossing arcs."""

import json
import random

import jax
import numpy as np
import pytest

import hybrid_jax as hj
from hybrid_jax.data.metrics import Scores
from hybrid_jax.errors import UserError
from hybrid_jax.runs import documents, schema
from hybrid_jax.tasks import Example
from hybrid_jax.tasks.options import PredictOptions
from hybrid_jax.tasks.parsing import evaluation
from hybrid_jax.tasks.parsing.treebanks import MAX_WORDS
from tests.enumeration import close

SMALL = {
    "train": {"epochs": 4, "learning_rate": 0.03},
    "embedding": {"size": 8, "characters": None, "dropout": 0, "word_dropout": 0},
    "encoder": {"kind": "window", "hidden": 32, "layers": 1, "dropout": 0},
    "head": {"arc_size": 16, "relation_size": 8, "dropout": 0},
}
FILE = """# sent_id = a
# text = the dog's barks
1\tthe\tthe\tDET\t_\t_\t{}\t{}\t2:det\t_
2-3\tdog's\t_\t_\t_\t_\t_\t_\t_\tSpaceAfter=No
2\tdog\tdog\tNOUN\t_\tNumber=Sing\t{}\t{}\t3:nsubj\tGloss=a b
3\tbarks\tbark\tVERB\t_\t_\t{}\t{}\t0:root\t_
3.1\tloudly\t_\t_\t_\t_\t_\t_\t3:advmod\t_
"""
TREE = 2, "det", 3, "nsubj", 0, "root"


def sentences(count, seed=0):
    """A subject and a verb, and perhaps a last word that belongs to the subject."""
    rng, result = random.Random(seed), []
    for _ in range(count):
        before = ["the"] * rng.randint(0, 1) + ["big"] * rng.randint(0, 1)
        noun, words = len(before) + 1, [*before, rng.choice(["dog", "cat"]), "barks"]
        arcs = [(noun, {"the": "det", "big": "amod"}[word]) for word in before]
        arcs += [(noun + 1, "nsubj"), (0, "root")]
        if rng.random() < 0.5:
            words, arcs = [*words, "himself"], [*arcs, (noun, "nmod:self")]
        result.append((words, arcs))
    return result


def config(**changes):
    return schema.parse(documents.assemble("parser", SMALL | changes)[0])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    changes = SMALL | {"data.train": sentences(150), "data.dev": sentences(20, seed=1)}
    return hj.train("parser", changes, out=tmp_path_factory.mktemp("parser"), progress=False)


WORDS, ARCS = map(list, zip(*sentences(20, seed=1), strict=True))


def test_it_learns_crossing_arcs_and_an_ensemble_agrees(model):
    assert model.metrics["dev"]["las"] == 100
    assert model.predict([*WORDS, []]) == [*ARCS, []]
    assert hj.load([*model.runs, *model.runs]).predict(WORDS) == ARCS


@pytest.mark.slow
def test_the_decoders_and_records_are_those_of_the_posterior(model):
    rng = random.Random(0)  # words in no order, about which the model is unsure
    words = [rng.choices(["the", "dog", "barks", "himself"], k=4 + n % 2) for n in range(20)]
    p = model.posterior(words)
    assert model.spell(hj.argmax(p)) == model.predict(words)
    labels = np.asarray(hj.mbr.hamming(p))
    records = model.annotate(words, decoder="hamming", probabilities=True)
    assert [x["labels"] for x in records] == model.spell(labels)
    chosen = np.take_along_axis(np.asarray(hj.marginals(p)), labels[..., None], -1)[labels >= 0]
    close([x for record in records for x in record["probabilities"]], chosen[:, 0], 1e-3)
    assert all((head == 0) == (name == "root") for x in records for head, name in x["labels"])


def test_given_heads_and_relations_are_kept(model):
    fixed = [[(0, None), (None, "amod"), None]] * 20
    record = model.annotate([["the", "dog", "barks"]] * 20, fixed=fixed)[0]
    assert record["labels"][0] == (0, "root") and record["labels"][1][1] == "amod"


def test_conllu_comes_back_whole(model, tmp_path):
    path = tmp_path / "in.conllu"
    path.write_bytes(b"\xef\xbb\xbf" + FILE.format(*"_" * 6).replace("\n", "\r\n").encode())
    expected = [*FILE.format(*TREE).splitlines(), ""]
    assert list(model.write([path, path], PredictOptions())) == expected * 2
    (record,) = map(json.loads, model.write([path], PredictOptions(jsonl=True)))
    assert record["labels"] == [[2, "det"], [3, "nsubj"], [0, "root"]]


def test_plain_text_becomes_conllu(model, tmp_path):
    (tmp_path / "in.txt").write_text("dog barks\n\n")
    assert list(model.write([tmp_path / "in.txt"], PredictOptions(format="text"))) == [
        "# sent_id = 1",
        "# text = dog barks",
        "1\tdog\t_\t_\t_\t_\t2\tnsubj\t_\t_",
        "2\tbarks\t_\t_\t_\t_\t0\troot\t_\t_",
        "",
    ]


@pytest.mark.parametrize(
    ("changes", "hidden"),
    [({}, 0.4), ({"objective": {"kind": "local"}}, 0), ({"objective": {"kind": "local"}}, 0.4)],
)
def test_the_loss_is_that_of_all_that_is_known(changes, hidden):
    """Against the whole labelled structure of each sentence alone, with random weights."""
    rng, settings = random.Random(0), config(**changes)
    data = [
        (words, [tuple(None if rng.random() < hidden else x for x in arc) for arc in arcs])
        for words, arcs in sentences(150)
    ]
    examples = [settings.example(*pair, "data", n) for n, pair in enumerate(data)]
    task, _ = settings.prepare(settings.data.splits(lambda _: examples), None)
    batches = task.batches(examples, "train")
    pack = batches.packs[0]
    given = batches.inputs(pack), task.targets(examples, batches.packs)(pack)
    inputs, known = jax.tree.map(lambda x: x[0], given)
    normal = np.random.default_rng(0).normal
    shapes = jax.eval_shape(task.init, jax.random.key(0), inputs)
    params = jax.tree.map(lambda x: normal(0, 0.3, x.shape).astype(np.float32), shapes)
    losses = jax.jit(task.loss)(params, inputs, known, None, 0.0)
    p = jax.jit(task.network.apply)({"params": params}, inputs)

    allowed = np.ones(p.arcs.shape, bool)
    for slot in np.flatnonzero(inputs.lengths):
        for word, (head, name) in enumerate(examples[pack.sequences[0, slot]].labels):
            heads = [head in (None, h) for h in range(p.arcs.shape[-2])]
            allowed[slot, word] = np.outer(heads, [name in (None, x) for x in task.labels])
    allowed = allowed.reshape(p.shape)
    if changes:
        weights = np.where(p.in_range(), np.exp(p.arcs).reshape(p.shape), 0)
        expected = -np.log((weights * allowed).sum(-1) / weights.sum(-1))
        expected = np.where(p.kept(), expected, 0).sum(-1)
    else:
        expected = hj.losses.partial_nll(p, allowed)
    close(losses[inputs.lengths > 0], expected[inputs.lengths > 0], 1e-3)


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        ((2, "a", 3, "b", 2, "c"), "line 5: the heads form a cycle, 2 -> 3 -> 2"),
        ((1, "a", 3, "b", 0, "c"), "line 3: the heads form a cycle, 1 -> 1"),
        ((2, "a", 4, "b", 0, "c"), "line 5: the head of word 2 is 4, which is out of range"),
        ((2, "a", -1, "b", 0, "c"), "line 5: the head of word 2 is -1"),
        ((2, "a", 0, "b", 0, "c"), "line 6: words 2 and 3 both have head 0.*single_root=false"),
        ((2, "a", "dog", "b", 0, "c"), "line 5: HEAD is 'dog'"),
    ],
)
def test_what_is_not_a_tree_is_refused_with_its_line(tree, message, tmp_path):
    (tmp_path / "bad.conllu").write_text(FILE.format(*tree))
    with pytest.raises(UserError, match=f"bad.conllu, {message}"):
        config().read(tmp_path / "bad.conllu")


def test_other_mistakes_are_named(tmp_path):
    (tmp_path / "joined.conllu").write_text(FILE.format(*TREE) * 2)
    with pytest.raises(UserError, match=r"line 10: this is word 4 .* a blank line ends"):
        config().read(tmp_path / "joined.conllu")
    with pytest.raises(UserError, match="sequence 0: a sentence of 1,001 words"):
        config().inputs([["a"] * (MAX_WORDS + 1)])
    with pytest.raises(UserError, match=r"sequence 7: 'NOUN' is not a pair"):
        config().example(["dog"], ["NOUN"], "data", 7)
    with pytest.raises(UserError, match="gives no word's head"):
        hj.train("parser", {"data.train": [(["a"], [None])] * 3}, out=tmp_path / "run")


def test_scores_ignore_subtypes_and_unknown_heads():
    truth = [(2, "nmod:poss"), (0, "root"), (2, "obj"), (2, "punct"), (None, None)]
    guess = [(2, "nmod"), (0, "root"), (2, "iobj"), (5, "punct"), (4, "dep")]
    verdict = evaluation.compare(Example([(x,) for x in "abcde"], truth), guess)
    scores = Scores([verdict], evaluation.METRICS).summary()
    assert scores == {"uas": 75, "las": 50, "exact_match": 0, "trees": 0}
    assert [x.kind for x in verdict.mistakes] == ["relation", "head"]
