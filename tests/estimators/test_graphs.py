"""Fitting MRFs and CRFs on factor graphs."""

import runpy
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import hybrid_jax as hj
from hybrid_jax import estimators
from tests.enumeration import close

RING = [[0, 1], [1, 2], [2, 0]]


@pytest.mark.slow
def test_every_method_reaches_the_closed_forms_likelihood():
    script = runpy.run_path(str(Path(__file__).parents[2] / "experiments/fitting.py"))
    best, curves = script["fit_every_way"](400)
    assert len(curves) == 8
    for name, values in curves.items():
        assert values[0] < best - 0.1 and abs(values[-1] - best) < 1e-4, name
    assert len(curves["Newton"]) < 12 and (np.diff(curves["GIS"]) > -1e-5).all()


def test_ipf_matches_the_frequencies_on_a_cycle_and_forbids_what_is_never_seen():
    labels = np.random.default_rng(0).integers([2, 2, 2], size=(200, 3))
    labels = labels[labels[:, :2].any(1)]
    with pytest.raises(ValueError, match=r"not decomposable.*\[2, 0\]"):
        estimators.fit_decomposable([2] * 3, [RING], labels)
    (marginals,) = hj.factor_marginals(estimators.ipf([2] * 3, [RING], labels).graph)
    for scope, table in zip(RING, marginals, strict=True):
        close(table, np.histogram2d(*labels[:, scope].T, 2)[0] / len(labels))
    assert marginals[0, 0, 0] == 0


def test_the_closed_form_takes_factors_inside_others_and_a_pseudocount():
    scopes, labels = [[[1], [2]], [[0, 1], [2, 1]]], np.array([[0, 0, 1], [1, 0, 1]])
    graph = estimators.fit_decomposable([2] * 3, scopes, labels, pseudocount=4)
    close(graph.tables[0][0], np.log([4 / 6, 2 / 6]))
    close(hj.log_prob(graph, labels), np.log([2 / 6 * 3 / 4] * 2))
    with pytest.raises(ValueError, match="variable 2 of example 0 the state 5"):
        estimators.ipf([2] * 3, scopes, [[0, 0, 5]])


def test_gis_fits_a_crf_and_forbids_a_feature_that_is_never_seen():
    x, labels = np.repeat([0, 1], 4), np.array([[0, 0, 0, 1, 1, 1, 1, 1]]).T
    features = np.eye(4).reshape(2, 1, 2, 4)[x]  # one for each pair of an input and a label
    model = estimators.LogLinear([2], [([[0]], features)])
    weights, history = estimators.gis(model, labels)
    close(hj.marginals(model.graph(weights))[::4, 0, 1], [0.25, 1], 1e-3)
    assert weights[2] == -np.inf and np.isfinite(history).all()
    with pytest.raises(ValueError, match="0 or more"):
        estimators.gis(estimators.LogLinear([2], [([[0]], -features)]), labels)


def test_a_neural_crf_learns_what_only_a_factor_can_see():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=(64, 3))
    labels = x ^ rng.integers(2, size=(64, 1))  # the input or its complement
    crf, features = hj.nn.GraphCRF([2] * 3, [RING], hidden=8), np.eye(2, dtype="f")[x]
    first = jax.jit(crf.init)(jax.random.key(0), features)

    def loss(params):
        return hj.losses.nll(crf.apply(params, features), labels).mean()

    losses = estimators.minimize(loss, first, optax.adam(0.05), iterations=150).values
    assert losses[0] > 1.9 and losses[-1] < np.log(2) + 0.02


def test_a_plain_list_of_mixed_scopes_is_fitted():
    labels = np.random.default_rng(0).integers([2, 3, 2], size=(50, 3))
    graph = estimators.fit_decomposable([2, 3, 2], [[0, 1], [2]], labels)
    close(np.exp(graph.tables[0][0]), np.histogram2d(*labels[:, :2].T, (2, 3))[0] / 50)
    close(np.exp(graph.tables[1][0]), np.bincount(labels[:, 2]) / 50)


def test_a_boolean_feature_counts_one_and_constrains_nothing():
    model = estimators.LogLinear([2] * 3, [(RING, np.eye(2, dtype=bool)[..., None])])
    close(model.graph(np.array([0.5])).tables[0][0], 0.5 * np.eye(2))


@pytest.mark.parametrize("fit", [estimators.gis, estimators.fit_loglinear])
def test_a_crfs_examples_must_match_the_labels(fit):
    with pytest.raises(ValueError, match=r"batch shape \(4,\), but labels has 1 rows"):
        fit(estimators.LogLinear([2], [([[0]], np.ones((4, 1, 2, 3)))]), [[0]])
