"""HMMs against hmmlearn and a float64 reference."""

import jax
import numpy as np
import pytest
from hmmlearn import hmm as hmmlearn
from scipy.stats import multivariate_normal

import hybrid_jax as hj
from hybrid_jax.structures.emissions import Categorical, Gaussian, GaussianMixture
from tests.enumeration import close, normal

KEY, RNG, LENGTHS = jax.random.key(0), np.random.default_rng(0), [40, 7, 1, 25]
START, TRANSITIONS = RNG.dirichlet([3] * 3), RNG.dirichlet([2] * 3, 3)
MEANS, ROOTS = 2 * RNG.normal(size=(3, 2, 2)), RNG.normal(size=(3, 2, 2, 2))
FULL = ROOTS @ ROOTS.swapaxes(-1, -2) + np.eye(2)
DIAGONAL, WEIGHTS = np.einsum("kmii->kmi", FULL), RNG.dirichlet([5] * 2, 3)
EMISSIONS = {
    "categorical": Categorical(RNG.dirichlet([2] * 4, 3)),
    "diag": Gaussian(MEANS[:, 0], DIAGONAL[:, 0]),
    "full": Gaussian(MEANS[:, 0], FULL[:, 0]),
    "mixture-diag": GaussianMixture(WEIGHTS, MEANS, DIAGONAL),
    "mixture-full": GaussianMixture(WEIGHTS, MEANS, FULL),
}


def model_and_data(kind):
    hmm = hj.HMM(START, TRANSITIONS, EMISSIONS[kind])
    padded = np.asarray(hmm.generate(KEY, 4, 40)[1])
    return hmm, padded, [x[:n] for x, n in zip(padded, LENGTHS, strict=True)]


def peer(kind):
    emissions, options = EMISSIONS[kind], {"n_iter": 1, "init_params": ""}
    if kind == "categorical":
        model = hmmlearn.CategoricalHMM(3, **options)
        model.emissionprob_ = emissions.probabilities
    elif kind.startswith("mixture"):
        model = hmmlearn.GMMHMM(3, 2, covariance_type=kind[8:], **options)
        model.weights_, model.means_, model.covars_ = emissions
    else:
        model = hmmlearn.GaussianHMM(3, kind, covars_prior=0, covars_weight=0, **options)
        model.means_, model.covars_ = emissions
    model.startprob_, model.transmat_ = START, TRANSITIONS
    return model


def stacked(sequences):
    x = np.concatenate(sequences)
    return x.astype(float) if x.ndim == 2 else x[:, None]


@pytest.mark.slow
@pytest.mark.parametrize("kind", EMISSIONS)
def test_likelihood_posteriors_and_filtering(kind):
    (hmm, padded, sequences), theirs = model_and_data(kind), peer(kind)
    padded = np.where(
        (np.arange(40) < np.array(LENGTHS)[:, None]).reshape(4, 40, *[1] * (padded.ndim - 2)),
        padded,
        -7,
    )
    close(
        hmm.log_likelihood(padded, np.array(LENGTHS)),
        [theirs.score(stacked([x])) for x in sequences],
    )
    close(
        hmm.smooth(padded, np.array(LENGTHS))[1, :7], theirs.predict_proba(stacked(sequences[1:2]))
    )
    close(
        hmm.filter(padded, np.array(LENGTHS))[0, 9],
        theirs.predict_proba(stacked([sequences[0][:10]]))[-1],
    )


@pytest.mark.parametrize("kind", ["categorical", "diag", "full"])
def test_an_em_step_is_hmmlearns(kind):
    hmm, _, sequences = model_and_data(kind)
    ours, theirs = (
        hj.estimators.baum_welch(hmm, sequences, iterations=1).hmm,
        peer(kind).fit(stacked(sequences), LENGTHS),
    )
    emissions = (
        [theirs.emissionprob_] if kind == "categorical" else [theirs.means_, theirs._covars_]
    )
    for pair in zip(
        jax.tree.leaves(ours), [theirs.startprob_, theirs.transmat_, *emissions], strict=True
    ):
        close(*pair)


@pytest.mark.parametrize("kind", ["mixture-diag", "mixture-full"])
def test_a_mixture_em_step_is_the_textbooks(kind):
    hmm, _, sequences = model_and_data(kind)
    x, ours = (
        stacked(sequences),
        hj.estimators.baum_welch(hmm, sequences, iterations=1).hmm.emissions,
    )
    occupancy = peer(kind).predict_proba(x, LENGTHS)
    for k in range(3):
        joint = np.array(
            [
                w * multivariate_normal(m, c).pdf(x)
                for w, m, c in zip(*(p[k] for p in hmm.emissions), strict=True)
            ]
        )
        shares = occupancy[:, k] * joint / joint.sum(0)
        covariances = np.array([np.cov(x.T, aweights=share, bias=True) for share in shares])
        close(ours.weights[k], shares.sum(1) / shares.sum())
        close(ours.means[k], shares @ x / shares.sum(1, keepdims=True))
        close(
            ours.covariances[k],
            covariances if kind == "mixture-full" else np.einsum("mii->mi", covariances),
        )


def test_the_derivative_by_an_emission_probability_is_gamma_over_b():
    b = np.exp(normal(0, (6, 3))[0])

    def chain(b):
        return hj.Chain(jax.numpy.log(b), np.log(TRANSITIONS), np.log(START))

    close(jax.grad(lambda b: hj.log_partition(chain(b)))(b), hj.marginals(chain(b)) / b)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"covariance": "full"}, {"covariance": "full", "components": 2}]
)
@pytest.mark.parametrize("data", ["ordinary", "constant", "few frames"])
def test_em_stays_finite_and_never_lowers_the_likelihood(data, options):
    x = 100 + normal(1, (2, 4, 12))[0] * (data != "constant")
    x = np.tile(x[..., :1], 12) + x if data == "ordinary" else x
    fit = hj.estimators.fit_hmm(
        KEY, x[..., :2] if data == "ordinary" else x, 3, iterations=15, tolerance=None, **options
    )
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(fit))
    assert (np.diff(fit.log_likelihoods) > -1e-3 * abs(fit.log_likelihoods[-1])).all()
    assert fit.log_likelihoods[-1] > fit.log_likelihoods[0]


def test_an_unvisited_state_keeps_its_parameters():
    _, _, sequences = model_and_data("diag")
    hmm = hj.HMM(np.array([0.5, 0.5, 0]), np.array([[0.5, 0.5, 0]] * 3), EMISSIONS["diag"])
    fitted = hj.estimators.baum_welch(hmm, sequences, iterations=3).hmm
    close(fitted.emissions.means[2], hmm.emissions.means[2])
    close(fitted.transitions[2], hmm.transitions[2])
    assert not fitted.transitions[:, 2].any()


@pytest.mark.parametrize("kind", ["categorical", "full"])
def test_counting_recovers_the_model_that_generated_the_data(kind):
    hmm = hj.HMM(START, TRANSITIONS, EMISSIONS[kind])
    states, observations = hmm.generate(KEY, 3000, 20)
    options = {"covariance": "full"} if kind == "full" else {}
    counted = hj.estimators.count_hmm(observations, states, 3, **options)
    jax.tree.map(lambda a, b: close(a, b, 0.04), counted, hmm)


def test_fitting_from_scratch_reaches_the_true_models_likelihood():
    hmm = hj.HMM(START, TRANSITIONS, Gaussian(3 * MEANS[:, 0], DIAGONAL[:, 0]))
    _, x = hmm.generate(KEY, 20, 100)
    assert hj.estimators.fit_hmm(KEY, x, 3).log_likelihoods[-1] > hmm.log_likelihood(x).sum()


def test_forced_alignment():
    hmm = hj.HMM(START, TRANSITIONS, Categorical(0.01 + 0.97 * np.eye(3)))
    x = np.array([[2, 2, 0, 0, 0, 2], [1, 1, 1, 0, 0, 0], [0] * 6])
    aligned = hmm.align(
        x, np.array([[2, 0, 2], [1, 0, 9], [0, 1, 2]]), np.array([6, 4, 2]), np.array([3, 2, 3])
    )
    assert aligned.tolist() == [[0, 0, 1, 1, 1, 2], [0, 0, 0, 1, -1, -1], [-1] * 6]


def test_bad_observations_are_named():
    hmm, padded, _ = model_and_data("diag")
    with pytest.raises(ValueError, match=r"observations has shape \(4, 40, 1\).*T, 2"):
        hmm.smooth(padded[..., :1])
    with pytest.raises(ValueError, match="NaN"):
        hj.estimators.baum_welch(hmm, padded * np.nan)


def test_counting_separates_a_states_components():
    x = np.repeat([0.0, 6, 100, 106], 50) + 0.3 * normal(2, 200)[0]
    hmm = hj.estimators.count_hmm(x, np.repeat([0, 1], 100), 2, components=2)
    np.testing.assert_allclose(np.sort(hmm.emissions.means.ravel()), [0, 6, 100, 106], atol=0.2)
    assert hj.argmax(hmm.posterior(x)).sum() == 100


def test_a_parameter_of_the_wrong_shape_is_named():
    hmm = hj.HMM(START, TRANSITIONS, Gaussian(MEANS[:, 0], np.ones((3, 1))))
    with pytest.raises(ValueError, match=r"covariances has shape \(3, 1\).*\(3, 2\)"):
        hmm.log_likelihood(np.zeros((4, 2)))
