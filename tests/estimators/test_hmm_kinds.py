"""Missing values, the further emissions and the hybrids, against enumeration and closed forms."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import hybrid_jax as hj
from hybrid_jax.errors import UserError
from hybrid_jax.structures.emissions import (
    Autoregressive,
    Bernoulli,
    Categorical,
    Gaussian,
    GaussianMixture,
    Independent,
    Poisson,
)
from hybrid_jax.structures.hmm import ConditionalHMM
from tests.enumeration import close

KEY, RNG, NAN = jax.random.key(0), np.random.default_rng(0), np.nan
START, TRANSITIONS = np.array([0.3, 0.7]), np.array([[0.8, 0.2], [0.4, 0.6]])
MEANS, ROOTS = RNG.normal(size=(2, 3)), RNG.normal(size=(2, 3, 3))
FULL = ROOTS @ ROOTS.mT + np.eye(3)
DIAGONAL, RATES, CHANCES = np.einsum("kii->ki", FULL), np.exp(MEANS), RNG.random((2, 3))
GAPPY = np.array([[1, 0, 1], [NAN, 1, 0], [NAN, NAN, NAN], [0, NAN, NAN], [1, NAN, 1]])


def marginal(x, mean, covariance):
    seen = ~np.isnan(x)
    if not seen.any():
        return 0
    return stats.multivariate_normal(mean[seen], covariance[seen][:, seen]).logpdf(x[seen])


def by_enumeration(scores, transitions=TRANSITIONS):
    steps = np.arange(len(scores))
    tables = np.log(np.broadcast_to(transitions, (len(scores), 2, 2)))
    paths = map(np.array, itertools.product([0, 1], repeat=len(scores)))
    return logsumexp(
        [
            np.log(START[p[0]]) + tables[steps[1:], p[:-1], p[1:]].sum() + scores[steps, p].sum()
            for p in paths
        ]
    )


def mixed_density(x, k):
    symbol = 0 if np.isnan(x[0]) else np.log(TRANSITIONS[k, int(x[0])])
    count = np.nansum(stats.poisson.logpmf(x[2:], RATES[k, 0]))
    return symbol + count + marginal(x[1:2], MEANS[k, :1], FULL[k, :1, :1])


MIXED = [Poisson(RATES[:, :1]), Categorical(TRANSITIONS), Gaussian(MEANS[:, :1], DIAGONAL[:, :1])]
DENSITIES = {
    "diagonal": (
        Gaussian(MEANS, DIAGONAL),
        lambda x, k: marginal(x, MEANS[k], np.diag(DIAGONAL[k])),
    ),
    "full": (Gaussian(MEANS, FULL), lambda x, k: marginal(x, MEANS[k], FULL[k])),
    "mixture": (
        GaussianMixture(TRANSITIONS, np.stack([MEANS] * 2), np.stack([FULL] * 2)),
        lambda x, k: logsumexp([marginal(x, MEANS[m], FULL[m]) for m in (0, 1)], b=TRANSITIONS[k]),
    ),
    "poisson": (Poisson(RATES), lambda x, k: np.nansum(stats.poisson.logpmf(x, RATES[k]))),
    "bernoulli": (
        Bernoulli(CHANCES),
        lambda x, k: np.nansum(stats.bernoulli.logpmf(x, CHANCES[k])),
    ),
    "mixed": (Independent(MIXED, [[2], [0], [1]]), mixed_density),
}


@pytest.mark.parametrize("kind", DENSITIES)
def test_missing_values_are_marginalised_exactly(kind):
    emissions, density = DENSITIES[kind]
    scores = np.array([[density(x, k) for k in (0, 1)] for x in GAPPY])
    found = hj.HMM(START, TRANSITIONS, emissions).emission_scores(GAPPY)
    close(found, scores)
    close(
        hj.log_partition(hj.Chain(found, np.log(TRANSITIONS), np.log(START))),
        by_enumeration(scores),
    )


def test_poisson_densities_hold_from_zero_to_millions():
    counts, rates = np.array([0, 1, 9, 10, 400, 3e6 + 1000]), np.array([0, 1e-9, 8, 3e6])
    found = jax.jit(Poisson.log_prob)(Poisson(rates[:, None]), counts[:, None])
    close(found, stats.poisson.logpmf(counts[:, None], rates), 2e-4)


@jax.jit
def refitted(emissions, x, weights):
    return emissions.maximise(emissions.statistics(x, weights), jnp.zeros(()), jnp.zeros(()))


@pytest.mark.parametrize("kind", ["diagonal", "full", "poisson", "bernoulli", "mixed"])
def test_the_m_step_with_gaps_ends_where_the_likelihood_is_flat(kind):
    rng, emissions = np.random.default_rng(1), DENSITIES[kind][0]
    x = np.where(rng.random((200, 3)) < 0.2, NAN, rng.integers(2, size=(200, 3)))
    weights = rng.dirichlet([1, 1], 200)
    for _ in range(30):
        emissions = refitted(emissions, x, weights)
    slope = jax.jit(jax.grad(lambda e: (e.log_prob(x) * weights).sum() / 200))(emissions)
    if kind == "mixed":  # probabilities that must add up to 1 are flat only along that constraint
        close(*slope.parts[1].probabilities.T)
        slope = slope.parts[::2]
    if kind == "full":
        slope = slope.means, slope.covariances + slope.covariances.mT
    jax.tree.map(lambda x: close(x, 0, 1e-4), slope)


def test_autoregressive_densities_are_conditional_on_each_sequences_first_frames():
    weights, x = 0.3 * RNG.normal(size=(2, 2, 3, 3)), 50 + RNG.normal(size=(9, 3))
    hmm = hj.HMM(START, TRANSITIONS, Autoregressive(weights, MEANS, FULL))
    scores = np.zeros((9, 2))
    for t, k in itertools.product([2, 3, 4, 7, 8], [0, 1]):
        mean = MEANS[k] + weights[k, 0] @ x[t - 1] + weights[k, 1] @ x[t - 2]
        scores[t, k] = marginal(x[t], mean, FULL[k])
    close(hmm.emission_scores(x, lengths=[5, 4]), scores)


def test_autoregressive_counting_is_least_squares():
    x, path = 1e6 + RNG.normal(size=(200, 2)).cumsum(0), np.arange(200) // 20 % 2
    options = {"emissions": "autoregressive", "order": 2, "covariance": "full"}
    found = hj.estimators.count_hmm(x, path, 2, **options).emissions
    t = np.flatnonzero(path == 1)
    regressors = np.c_[x[t - 1] - 1e6, x[t - 2] - 1e6, np.ones(len(t))]
    solved = np.linalg.lstsq(regressors, x[t] - 1e6)[0]
    close(np.hstack(found.weights[1]), solved[:4].T, 1e-3)
    errors = x[t] - np.c_[x[t - 1], x[t - 2]] @ np.hstack(np.asarray(found.weights[1])).T
    close(errors.mean(0), found.biases[1], 1e-6)
    close(np.cov(errors.T, bias=True), found.covariances[1], 1e-3)


def test_states_that_differ_only_in_their_dynamics_are_found():
    slopes = np.reshape([-0.8, 0.8], (2, 1, 1, 1))
    sticky = 0.96 * np.eye(2) + 0.02
    true = hj.HMM(START, sticky, Autoregressive(slopes, np.zeros((2, 1)), np.ones((2, 1))))
    x = np.asarray(true.generate(KEY, 4, 300)[1])
    sequences = [x[0], x[1], x[2, :100], x[3, :1]]
    hmm, _ = hj.estimators.fit_hmm(KEY, sequences, 2, emissions="autoregressive")
    close(np.sort(hmm.emissions.weights.ravel()), [-0.8, 0.8], 0.06)


class Exponential(NamedTuple):
    rates: jax.Array
    event_shape = ()

    def log_prob(self, x):
        return jnp.log(self.rates)[None] - x[:, None] * self.rates[None]

    def statistics(self, x, weights):
        return weights.sum(0), x @ weights

    def maximise(self, statistics, min_variance, pseudocount):
        return Exponential(statistics[0] / statistics[1])


def test_a_users_own_emissions_are_fitted_and_saved(tmp_path):
    x = RNG.exponential(np.repeat([1.0, 50.0], 300))
    hmm, _ = hj.estimators.baum_welch(hj.HMM(START, TRANSITIONS, Exponential([2.0, 0.1])), x)
    close(hmm.emissions.rates, 1 / x.reshape(2, 300).mean(1), 0.01)
    hmm.save(tmp_path / "model")
    close(hj.HMM.load(tmp_path / "model", [Exponential]).emissions.rates, hmm.emissions.rates)
    with pytest.raises(ValueError, match=r"kinds=\[Exponential\]"):
        hj.HMM.load(tmp_path / "model")


def test_the_semi_markov_model_matches_enumeration():
    durations, x = np.array([[0.2, 0.5, 0.3], [0.6, 0.1, 0.3]]), np.array([0, 1, NAN, 1, 0, 0])
    hsmm = hj.HSMM(START, 1 - np.eye(2), durations, Categorical(TRANSITIONS))

    def joint(path, x):
        *whole, (state, length) = [(k, len(list(run))) for k, run in itertools.groupby(path)]
        seen = [TRANSITIONS[k, int(v)] for k, v in zip(path, x, strict=True) if not np.isnan(v)]
        lasting = [durations[k, n - 1 : n].sum() for k, n in whole]
        return START[path[0]] * np.prod(seen + lasting) * durations[state, length - 1 :].sum()

    sequences = [x, x[:4], x[:1]]
    paths = [np.array(list(itertools.product([0, 1], repeat=len(x)))) for x in sequences]
    weights = [
        np.array([joint(p, x) for p in own]) for own, x in zip(paths, sequences, strict=True)
    ]
    totals = np.log([own.sum() for own in weights])
    close(hsmm.log_likelihood(sequences), totals)
    close(hsmm.smooth(sequences)[0][:, 1], weights[0] @ paths[0] / weights[0].sum())
    assert (hsmm.predict(sequences)[0] == paths[0][weights[0].argmax()]).all()
    close(hj.estimators.baum_welch(hsmm, sequences, iterations=1).log_likelihoods, [totals.sum()])


def test_durations_are_learnt_without_labels():
    durations = np.array([[0, 0, 0.5, 0.5, 0, 0], [0.3, 0, 0, 0, 0, 0.7]])
    emissions = Gaussian(np.array([[0.0], [3.0]]), np.ones((2, 1)))
    x = hj.HSMM(START, 1 - np.eye(2), durations, emissions).generate(KEY, 1, 2000)[1]
    hsmm, totals = hj.estimators.fit_hsmm(KEY, x, 2, max_duration=6)
    close(np.asarray(hsmm.durations)[hsmm.emissions.means[:, 0].argsort()], durations, 0.07)
    assert (np.diff(totals) > 0).all() and not np.diagonal(hsmm.transitions).any()


def switching(params, inputs):
    transitions = jax.nn.softmax(params["pull"] * inputs[0] * jnp.array([[-1.0, 1], [-1, 1]]))
    means = params["means"] + params["slope"] * inputs[1]
    return hj.HMM(START, transitions, Gaussian(means[:, None], jnp.ones((2, 1))))


def test_a_conditional_hmm_matches_enumeration_and_learns_without_labels():
    true = {"pull": 1.0, "means": np.array([-2.0, 2.0]), "slope": 0.5}
    inputs = RNG.normal(size=(1000, 2))
    up = 1 / (1 + np.exp(-2 * inputs[:, 0]))
    means = true["means"] + 0.5 * inputs[:, 1:]
    x = np.where(RNG.random(1000) < up, means[:, 1], means[:, 0]) + RNG.normal(size=1000)
    x[3] = NAN
    scores = np.nan_to_num(stats.norm.logpdf(x[:5, None], means[:5]))
    expected = by_enumeration(scores, np.c_[1 - up, up][:5, None])
    close(ConditionalHMM(switching, true, 2).log_likelihood(x[:5], inputs[:5]), expected)

    guess = {"pull": 0.0, "means": np.array([-1.0, 1.0]), "slope": 0.0}
    options = {"lengths": [600, 400], "optimizer": hj.estimators.adam(0.05)}
    model, _ = hj.estimators.fit_conditional_hmm(switching, guess, x, inputs, **options)
    jax.tree.map(lambda found, wanted: close(found, wanted, 0.1), model.params, true)


def test_a_conditional_hmm_finds_a_tables_columns_by_name():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)), columns=["x", "u", "v"])
    params = {"pull": 1.0, "means": np.array([-2.0, 2.0]), "slope": 0.5}
    options = {"optimizer": hj.estimators.sgd(0.1), "iterations": 1}
    fit = hj.estimators.fit_conditional_hmm
    model, totals = fit(switching, params, table.x, table[["u", "v"]], **options)
    close(model.log_likelihood(table, table[["v", "u"]]), totals[-1])
    close(model.log_likelihood(table.x.to_numpy(), table[["u", "v"]].to_numpy()), totals[-1])
    with pytest.raises(UserError, match="Row 0 of column 'v' holds nan"):
        model.predict(table, table.assign(v=NAN))
