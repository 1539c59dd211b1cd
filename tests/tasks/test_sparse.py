"""Log-linear CRFs and HMMs over sparse features, and the optimisers that see all the data."""

import json

import numpy as np
import pytest
import safetensors.numpy

import hybrid_jax as hj
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.tagging.inputs.sparse import values
from tests.corpora import command
from tests.enumeration import close


def test_templates_stop_at_the_ends_of_a_sentence():
    examples = [Example([("McCoy", "N"), ("3.14", "D")]), Example([("Ёж", "N")])]
    found = values(["shape[0]", "suffix2[-1] feature0[0]", ""], examples)
    assert [[texts[i] for i in which] for texts, which in found] == [
        ["XxXx", "9.9", "Xx"],
        ["\tN", "oy\tD", "\tN"],
        [""] * 3,
    ]


@pytest.mark.slow
def test_lbfgs_and_conjugate_gradient_reach_one_optimum(files, tmp_path):
    data = [f"data.{split}={files / split}.txt" for split in ("train", "test")]
    losses = []
    for kind, steps in ("lbfgs", 30), ("conjugate_gradient", 8):
        train = f"train={{epochs: 2, optimizer: {{kind: {kind}, steps: {steps}}}}}"
        command("train", "loglinear", *data, train, "--out", tmp_path / kind)
        assert json.loads((tmp_path / kind / "metrics.json").read_text())["test"]["f1"] > 99
        losses.append(
            json.loads((tmp_path / kind / "log.jsonl").read_text().split("\n")[1])["loss"]
        )
    close(*losses)
    assert hj.load(tmp_path / "lbfgs").predict([["Ann", "Zed", "met", "Oslo"], []]) == [
        ["B-PER", "I-PER", "O", "B-LOC"],
        [],
    ]


@pytest.mark.slow
def test_newton_reaches_the_optimum_of_lbfgs(files, tmp_path):
    losses = []
    for kind, steps in ("lbfgs", 80), ("newton", 15):
        train = f"train={{epochs: 1, optimizer: {{kind: {kind}, steps: {steps}}}}}"
        few = 'embedding.templates=["shape[0]"]', f"data.train={files}/train.txt"
        command("train", "loglinear", *few, train, "--out", tmp_path / kind)
        losses.append(json.loads((tmp_path / kind / "log.jsonl").read_text())["loss"])
    close(*losses)


def test_the_hmm_is_the_smoothed_counts(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"w": ["a", "b", "a"], "labels": ["X", "Y", "Y"]}\n' * 2)
    data = f"data.train={tmp_path}/t.jsonl", f"data.dev={tmp_path}/t.jsonl", "data.word_column=w"
    command("train", "hmm", *data, "objective.smoothing=1", "--out", tmp_path / "run")
    weights = safetensors.numpy.load_file(tmp_path / "run/weights.safetensors")
    close(np.exp(weights["embedding/weights"]), [1 / 5, 1 / 7, 3 / 5, 3 / 7, 1 / 5, 3 / 7])
    close(np.exp(weights["head/pairwise"]), [[1 / 5, 3 / 5], [1 / 7, 3 / 7]])
    close(np.exp(weights["head/end"]), [1 / 5, 3 / 7])


@pytest.mark.parametrize(
    ("config", "change", "message"),
    [
        ("loglinear", "encoder.kind=lstm", "encoder.kind=none"),
        ("loglinear", 'embedding.templates=["stem[0]"]', r"'stem\[0\]' is not like"),
        ("loglinear", 'embedding.templates=["feature0[0]"]', "data.feature_columns has 0"),
        ("tagger", "objective.kind=generative", "needs text and embedding.kind=sparse"),
        ("tagger", "train.optimizer.kind=newton", "newton takes up to 5,000"),
    ],
)
def test_a_mistake_is_named(files, tmp_path, config, change, message):
    with pytest.raises(UserError, match=message):
        command("train", config, f"data.train={files}/train.txt", change, "--out", tmp_path / "r")
    assert not (tmp_path / "r").exists()
