"""Training from Python, and what a trained model gives up: posteriors, ensembles and reports."""

import gc
import json
import logging
import os
import signal
import sys
import threading

import jax
import numpy as np
import pytest

import hybrid_jax as hj
from hybrid_jax.errors import UserError
from hybrid_jax.runs import documents, schema, tables
from tests import corpora
from tests.corpora import command
from tests.enumeration import close

SMALL = documents.overrides(corpora.SMALL)
WORDS = [["Ann", "Bo", "met", "Oslo", "in"], ["Zed", "in"], ["Lima"]]


def process_settings():
    signals = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    logger = logging.getLogger("hybrid_jax")
    return (
        (dict(os.environ), dict(jax.config.values), gc.get_threshold(), sys.getswitchinterval()),
        (signals, logger.level, list(logger.handlers), list(sys.path)),
        {thread.name for thread in threading.enumerate()},
    )


@pytest.fixture(scope="module")
def weak(tmp_path_factory):
    """A model that is trained on data in memory, and too briefly to be sure of anything."""
    changes = SMALL | {"data.train": corpora.sentences(40), "train": {"epochs": 1}}
    changes |= {"encoder": {"kind": "window", "hidden": 4}, "train.learning_rate": 0.003}
    before = process_settings()
    model = hj.train("tagger", changes, out=tmp_path_factory.mktemp("weak"))
    assert process_settings() == before
    return model


@pytest.mark.slow
def test_pairs_or_several_files_are_the_same_data_as_one_file(files, run, tmp_path):
    data = corpora.sentences(200)
    halves = [corpora.write(tmp_path / "a", data[:90]), corpora.write(tmp_path / "b", data[90:])]
    for source in data, halves:
        changes = SMALL | {"data.train": source, "data.test": files / "test.txt"}
        config = schema.parse(documents.assemble("tagger", documents.nest(changes.items()))[0])
        digests = map(config.fingerprint, config.splits())
        assert list(digests) == list(json.loads((run / "run.json").read_text())["data"].values())


@pytest.mark.slow
def test_data_in_memory_is_not_kept_and_its_mistakes_are_placed(weak, tmp_path):
    assert weak.evaluate()["decoders"]["viterbi"] == weak.metrics["dev"]
    with pytest.raises(UserError, match=r"data\.train was given in memory"):
        hj.load(weak.runs[0]).evaluate()
    with pytest.raises(UserError, match=r"data\.train, sequence 1: give a list with a label for"):
        hj.train("tagger", {"data.train": [(["a"], ["O"]), (["a", "b"], ["O"])]}, out=tmp_path)


def in_memory(data, **keys):
    changes = {"data": {"train": data} | keys}
    return schema.parse(documents.assemble("tagger", changes)[0]).split("train")


def test_records_in_memory_are_read_as_json_lines_are():
    pairs = corpora.sentences(5)
    records = [{"text": " ".join(x), "tokens": x, "ner": y, "pos": x[::-1]} for x, y in pairs]
    assert in_memory(records, label_column="ner") == in_memory(pairs)
    first = in_memory(records, label_column="ner", feature_columns=["pos"])[0]
    assert first.inputs == list(zip(records[0]["tokens"], records[0]["pos"], strict=True))
    with pytest.raises(UserError, match=r"sequence 0: no key 'labels'.*data\.label_column"):
        in_memory(records)


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        ((["B-PER", "O"], ["Ann", "ran"]), "the words are span tags"),
        (([("Ann", "N")], ["B-PER"]), r"data\.feature_columns"),
        ((["Ann", "ran"], 1), "each of its 2 items, not 1"),
        ([("Ann", "N"), ("met", "V"), ("Bo", "N")], "one pair for each example"),
    ],
)
def test_pairs_in_the_wrong_form_are_refused(pair, message):
    with pytest.raises(UserError, match=message):
        in_memory([pair])


def test_the_posterior_agrees_with_predictions_and_records(weak):
    p = weak.posterior(WORDS)
    assert p.shape == (3, 5, len(weak.labels)) and "S-LOC" in weak.labels
    assert weak.spell(hj.argmax(p)) == weak.predict(WORDS)
    assert weak.spell(hj.argmax(p[1])) == weak.predict(WORDS)[1]
    assert not hj.marginals(p)[:, 0, weak.labels.index("I-PER")].any()
    records = weak.annotate(WORDS, probabilities=True, top_k=2)
    close([x["entropy"] for x in records], hj.entropy(p), 1e-3)
    close(
        [x["top_k"][0]["probability"] for x in records], np.exp(hj.log_prob(p, hj.argmax(p))), 1e-3
    )
    assert min(x["entropy"] for x in records) > 0.1


@pytest.mark.slow
def test_an_ensemble_decodes_the_mean_of_its_members(weak, run, files, tmp_path):
    both = hj.load([run, weak])
    mean = hj.combine([hj.load(run).posterior(WORDS), weak.posterior(WORDS)])
    close(hj.marginals(both.posterior(WORDS)), hj.marginals(mean))
    assert both.predict(WORDS) == both.spell(hj.argmax(mean))
    (tmp_path / "a.txt").write_text("\n".join(map(" ".join, WORDS)))
    options = "--format", "text", "--jsonl", "--probabilities"
    lines = command("predict", run, weak.runs[0], tmp_path / "a.txt", *options).splitlines()
    close([json.loads(line)["entropy"] for line in lines], hj.entropy(mean), 1e-3)


def test_runs_that_differ_in_their_labels_make_no_ensemble(run):
    other = os.path.join(os.path.dirname(__file__), "format-1/synthetic")
    with pytest.raises(UserError, match="differ in their labels"):
        hj.load([run, other])


@pytest.mark.slow
def test_runs_are_compared_with_a_paired_interval_and_their_errors(weak, run, files):
    arguments = "evaluate", weak.runs[0], run, files / "test.txt", "--errors", "--json"
    worse, better = json.loads(command(*arguments))
    (gain,) = better["against"]
    f1 = [report["decoders"]["viterbi"]["f1"] for report in (worse, better)]
    assert 0 < gain["low"] < gain["gain"] == pytest.approx(f1[1] - f1[0])
    assert gain["gain"] < gain["high"]
    worst = worse["errors"]["worst"][0]
    assert worst["place"].startswith(f"{files / 'test.txt'}, line") and worst["mistakes"]


def test_mistakes_of_boundary_and_of_type_are_told_apart(run, tmp_path):
    words = ["Ann", "Bo", "met", "Oslo", "in"]
    wrong = [["B-PER", "O", "O", "B-LOC", "O"], ["B-LOC", "I-LOC", "O", "O", "O"]]
    path = corpora.write(tmp_path / "gold", [(words, tags) for tags in wrong])
    errors = hj.load(run).evaluate(path, errors=True)["errors"]
    assert errors["kinds"] == {"boundary": 1, "type": 1, "spurious": 1}
    assert {"kind": "type", "true": "LOC", "predicted": "PER", "count": 1} in errors["confusions"]
    assert "Ann Bo" in tables.of_report({"run": "r", **hj.load(run).evaluate(path, errors=True)})


def test_folds_part_the_data(files):
    def splits(fold):
        data = {"train": files / "train.txt", "folds": 3, "fold": fold}
        parts = schema.parse({"data": data}).splits()
        return [{example.lines[0] for example in part} for part in parts]

    folds = list(map(splits, range(3)))
    assert all(sum(map(len, fold)) == len(set.union(*fold)) == 200 for fold in folds)
    assert len(set.union(*(test for _, _, test in folds))) == 200


@pytest.mark.slow
def test_a_run_moves_to_new_labels_and_keeps_what_it_knew(run, tmp_path):
    data = [(x, [tag.replace("LOC", "CITY") for tag in y]) for x, y in corpora.sentences(30)]
    data += [(["Quito"], ["B-CITY"])] * 5  # new features move the numbers of the old ones
    changes = SMALL | {"data.train": data, "train": {"epochs": 1, "learning_rate": 1e-9}}
    share = json.loads((run / "vocabularies.json").read_text())["sparse_share"]
    changes |= {"train.init_from": run, "sparse.share": share}
    moved = hj.train("tagger", changes, out=tmp_path, progress=False)
    assert "S-CITY" in moved.labels and "S-LOC" not in moved.labels
    old = hj.load(run)
    theirs, ours = (x.posterior(WORDS).unary[..., x.labels.index("B-PER")] for x in (old, moved))
    close(ours, theirs, 1e-4)
