import json

import numpy as np
import pytest

import hybrid_jax as hj
from hybrid_jax.errors import UserError
from tests.corpora import command

MEANS = np.array([[500, 0], [503, 0], [500, 3]])


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Noisy points whose labels go round 0, 1, 2: only a chain gets them all right."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("arrays") / "data.npz"
    labels = (rng.integers(3, size=(300, 1)) + np.arange(8)).ravel() % 3
    features = MEANS[labels] + 1.3 * rng.normal(size=(len(labels), 2))
    np.savez(
        path, features=features, labels=labels, lengths=np.full(300, 8), folds=np.arange(300) % 3
    )
    return path


def train(archive, out, *changes):
    linear = "encoder={kind: window, width: 1, layers: 0}", "train={epochs: 5, learning_rate: 0.1}"
    command(
        "train",
        "arrays",
        f"data.train={archive}",
        "data.train_folds=[0, 1]",
        *linear,
        *changes,
        "--out",
        out,
    )
    return json.loads((out / "metrics.json").read_text())["test"]["accuracy"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "objective", ["likelihood", "hinge", "softmax_margin", "risk", "marginal", "soft_mbr"]
)
def test_every_objective_learns_the_transitions(archive, tmp_path, objective):
    assert train(archive, tmp_path, f"objective.kind={objective}") > 95


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sampled_risk", "k_best_risk"])
def test_the_risk_of_a_whole_labelling_is_learnt(archive, tmp_path, kind):
    objective = f"objective={{kind: {kind}, loss: edit_distance, candidates: 8}}"
    assert train(archive, tmp_path, objective) > 90


def test_independent_labels_do_worse_and_the_run_predicts(archive, tmp_path):
    assert 70 < train(archive, tmp_path, "head.kind=softmax") < 90
    assert hj.load(tmp_path).predict([MEANS]) == [["0", "1", "2"]]
    records = list(map(json.loads, command("predict", tmp_path, archive).splitlines()))
    assert [len(record["labels"]) for record in records] == [8] * 300
    with pytest.raises(UserError, match="sequence 0: 3 features, but the model has 2"):
        hj.load(tmp_path).predict([MEANS.T])


def test_a_missing_array_or_fold_is_named(archive, tmp_path):
    with pytest.raises(UserError, match="has no array 'pixels'"):
        train(archive, tmp_path, "data.arrays.features=pixels")
    with pytest.raises(UserError, match="has no fold 7"):
        train(archive, tmp_path, "data.train_folds=[7]")
