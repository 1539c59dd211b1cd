import jax
import numpy as np
import pytest
from typer.testing import CliRunner

import hybrid_jax as hj
from hybrid_jax import cli
from hybrid_jax.errors import UserError
from hybrid_jax.runs import check, trials
from hybrid_jax.structures.backends import choice, parallel


@pytest.fixture
def viterbi_alone(monkeypatch):
    """The command, with one quick trial."""
    monkeypatch.setattr(trials, "trials", lambda small: trials.chain(2, 3, 2)[1:])
    jax.clear_caches()
    yield lambda: CliRunner().invoke(cli.app, ["check", "--small"])
    jax.clear_caches()


def test_it_times_each_back_end_and_passes_when_they_agree(viterbi_alone):
    result = viterbi_alone()
    rows = [line.split("|") for line in result.stdout.splitlines() if "chain argmax" in line]
    assert [row[3].strip() for row in rows][:3] == ["reference", "cpu", "parallel"]
    assert all(float(row[5]) > 0 and row[7].strip() == "agrees" for row in rows)
    assert result.exit_code == 0


@pytest.mark.parametrize(
    ("broken", "message"),
    [(lambda t: np.full((2, 3), 7, np.int32), "DIFFERS"), (lambda t: 1 / 0, "ZeroDivisionError")],
)
def test_a_wrong_or_failing_back_end_is_named(viterbi_alone, broken, message, monkeypatch):
    monkeypatch.setattr(parallel, "chain_argmax", broken)
    result = viterbi_alone()
    assert result.exit_code == 1 and message in result.stdout
    assert "Do not rely on: parallel on cpu." in result.stdout


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        ([np.nan], [1.0]),
        ([1.0], [np.nan]),
        ([-1e30], [-np.inf]),
        ([1001], [1000]),
        ([1.0], [1.0] * 2),
    ],
)
def test_labels_and_values_that_are_not_finite_must_match(found, expected):
    assert check.difference([np.array(found)], [np.array(expected)]) == np.inf


def test_every_trial_can_be_traced():
    for trial in trials.trials(small=True):
        with hj.backends.use("reference"):
            assert jax.tree.leaves(jax.eval_shape(trial.function, *trial.arrays))


@pytest.mark.skipif(not choice.obstacle("triton", jax.default_backend()), reason="Triton runs here")
def test_a_back_end_that_cannot_run_says_what_it_needs():
    with hj.backends.use("triton"), pytest.raises(UserError, match=r"cannot run here: it needs"):
        hj.argmax(hj.Chain(np.zeros((2, 2)), 0.0))
