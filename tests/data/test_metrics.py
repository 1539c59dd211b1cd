import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval import metrics as seqeval

from hybrid_jax.data import metrics
from hybrid_jax.data.columns import read_blocks
from hybrid_jax.data.scored import read_scored

tag = st.sampled_from(["O", *(f"{p}-{t}" for p in "BIES" for t in "XY")])


@given(st.lists(st.lists(st.tuples(tag, tag), min_size=1), min_size=1))
def test_scores_agree_with_seqeval(sentences):
    gold, predicted = ([[pair[i] for pair in s] for s in sentences] for i in (0, 1))
    ours = metrics.score(gold, predicted, spans=True).summary()
    assert ours["accuracy"] == pytest.approx(100 * seqeval.accuracy_score(gold, predicted))
    for name in ("precision", "recall", "f1"):
        theirs = getattr(seqeval, f"{name}_score")(gold, predicted, zero_division=0)
        assert ours[name] == pytest.approx(100 * theirs)


def test_scores_by_type_and_exact_match():
    scores = metrics.score([["B-X", "B-Y"], ["B-X"]], [["B-X", "B-X"], ["B-X"]], spans=True)
    assert scores.summary()["exact_match"] == 50
    assert scores.by_type()["X"] == pytest.approx({"precision": 200 / 3, "recall": 100, "f1": 80})
    assert scores.by_type()["Y"]["recall"] == 0


def test_unknown_gold_labels_do_not_count():
    scores = metrics.score([["B-X", None, "O", "B-X"]], [["B-X", "I-X", "O", "B-X"]], spans=True)
    assert set(scores.summary().values()) == {100}


def test_bootstrap_interval_has_the_binomial_width():
    gold = [["a"]] * 400
    better = metrics.score(gold, [["a"]] * 300 + [["b"]] * 100, spans=False)
    worse = metrics.score(gold, [["a"]] * 200 + [["b"]] * 200, spans=False)
    interval, margin = (
        better.gain(worse, "accuracy"),
        196 * np.sqrt(0.25 * 0.75 / 400),
    )
    assert interval == pytest.approx({"gain": 25, "low": 25 - margin, "high": 25 + margin}, abs=0.6)
    assert set(better.gain(better, "accuracy").values()) == {0}


def test_calibration_error():
    confidence, right = np.array([0.9, 0.9, 0.5, 0.5]), np.array([1.0, 0, 1, 0])
    assert metrics.calibration_error(
        metrics.calibration_counts(confidence, right)
    ) == pytest.approx(20)


def test_the_conlleval_example(real_data):
    folder = real_data / "conlleval_example"
    scores = metrics.score(*read_scored(folder / "output.txt"), spans=True)
    report = metrics.conlleval_report(scores)
    assert "FB1:  74.35" in report
    assert report == (folder / "result.txt").read_text().rstrip("\n")


def test_a_wnut_entry(real_data):
    files = [
        real_data / "wnut17" / name for name in ("emerging.test.annotated", "spinningbytes.txt")
    ]
    gold, predicted = ([b.column(-1) for b in read_blocks(file) if b.rows] for file in files)
    assert round(metrics.score(gold, predicted, spans=True).summary()["f1"], 2) == 40.78
