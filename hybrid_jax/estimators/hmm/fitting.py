"""New HMMs and hidden semi-Markov models, fitted without labels."""

from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from numpy.typing import ArrayLike, NDArray

from hybrid_jax.errors import UserError
from hybrid_jax.estimators.hmm import em
from hybrid_jax.estimators.hmm.em import Fit
from hybrid_jax.estimators.hmm.packing import pack
from hybrid_jax.estimators.hmm.problem import Covariance, Kinds, Options, check_counts, pose
from hybrid_jax.estimators.hmm.starts import starts
from hybrid_jax.structures.hmm import HMM
from hybrid_jax.structures.hmm.hidden import bic
from hybrid_jax.structures.hmm.sequences import Lengths, Observations
from hybrid_jax.structures.hsmm import HSMM

_ITERATIONS = 100

# On small data, models are padded with unvisited states to a multiple of this, so that fits
# with different numbers of states share one compilation.
_STATE_MULTIPLE = 8
_TOGETHER = 2**23  # scores in all the restarts, above which they run in turn to save memory

# Far below any real count. New data is then never impossible, and the chain keeps to its fast path.
_LEAST_PSEUDOCOUNT = 1e-10


class Choice(NamedTuple):
    """The outcome of comparing numbers of states by BIC.

    Attributes:
        hmm: The model with the lowest BIC.
        bics: The BIC for each number of states.
        models: The model for each number of states.
    """

    hmm: HMM
    bics: dict[int, float]
    models: dict[int, HMM]


def fit_hmm(
    key: PRNGKeyArray | int,
    observations: Observations,
    states: int,
    lengths: Lengths = None,
    *,
    emissions: Kinds = None,
    restarts: int = 5,
    components: int = 1,
    covariance: Covariance = "diagonal",
    symbols: int | None = None,
    order: int = 1,
    iterations: int = _ITERATIONS,
    tolerance: float | None = 1e-5,
    min_variance: ArrayLike | None = None,
    pseudocount: float = 0.0,
) -> Fit[HMM]:
    """Fit a new HMM by Baum-Welch from several different starts, and keep the most likely.

    Args:
        key: chooses the starts. An integer seed stands for `jax.random.key(seed)`.
        observations: one sequence (an array [T] or [T, D], or a DataFrame), a list of sequences, a
            padded batch, or rows end to end. NaN is a missing value.
        states: how many hidden states there are.
        lengths: for a padded batch, or for rows end to end.
        emissions: "gaussian", "categorical", "poisson", "bernoulli" or "autoregressive"; or a list
            with one for each column, or a dict by column. Without it floats are Gaussian, booleans
            Bernoulli, and pandas' categories and a plain sequence of integers categorical.
        restarts: how many starts to try.
        components: Gaussians in each state's mixture.
        covariance: "diagonal" or "full".
        symbols: the size of the alphabet, if the data may lack its last symbols.
        order: how many earlier frames an autoregressive frame depends on.
        iterations, tolerance, min_variance, pseudocount: as for `baum_welch`.

    Returns:
        The model, and its total log-likelihood before each step.

    >>> data = np.repeat([0.0, 9.0], 50) + np.random.default_rng(0).normal(size=100)
    >>> hmm, _ = fit_hmm(jax.random.key(0), data, states=2)
    >>> sorted(round(float(mean)) for mean in hmm.emissions.means[:, 0])
    [0, 9]
    """
    check_counts(states=states, restarts=restarts)
    problem = pose(
        observations, lengths, Options(emissions, components, covariance, symbols, order)
    )
    frames = problem.sequences.values
    priors = em.priors(frames, problem.names, min_variance, pseudocount)
    priors = priors._replace(pseudocount=np.maximum(priors.pseudocount, _LEAST_PSEUDOCOUNT))
    key = jax.random.key(key) if isinstance(key, int | np.integer) else key
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    first, *others = islice(starts(rng, problem, states), restarts)
    first, sequences, origin = first.centred(problem.sequences)
    small = frames.size * components <= em.SMALL_DATA
    size = states + (-states % _STATE_MULTIPLE if small else 0)
    models = [_resized(model, size) for model in (first, *(x.shifted(-origin) for x in others))]

    data = jax.device_put(pack(sequences))
    together = restarts * len(frames) * size * components <= _TOGETHER
    rounds = [models] if together else [[model] for model in models]
    fit = em.best([em.climb(own, data, priors, iterations, tolerance, states) for own in rounds])
    return em.finished(fit._replace(hmm=_resized(fit.hmm, states)), origin)


def _resized(hmm: Any, states: int) -> HMM:
    """Without its last states, or with further ones that nothing leads to."""
    extra = max(states - len(hmm.start), 0)
    sources = np.minimum(np.arange(states), len(hmm.start) - 1)
    return hmm._replace(
        start=np.pad(hmm.start, (0, extra))[:states],
        transitions=np.pad(hmm.transitions, ((0, 0), (0, extra)))[sources, :states],
        emissions=jax.tree.map(lambda x: x[sources], hmm.emissions),
    )


def choose_hmm(
    key: PRNGKeyArray | int,
    observations: Observations,
    states: Iterable[int] = range(1, 9),
    lengths: Lengths = None,
    **options: Any,
) -> Choice:
    """Fit an HMM for each number of states, and choose between them by BIC.

    Args:
        key: chooses the starts.
        observations: as for `fit_hmm`.
        states: the numbers of states to try.
        lengths: for a padded batch, or for rows end to end.
        options: those of `fit_hmm`.

    Returns:
        The model with the lowest BIC, and each number of states' BIC and model.

    >>> data = np.repeat([0.0, 9.0], 50) + np.random.default_rng(0).normal(size=100)
    >>> len(choose_hmm(jax.random.key(0), data, states=[1, 2]).hmm.start)
    2
    """
    counts = list(states) if isinstance(states, Iterable) else []
    if not counts:
        raise UserError("states must list the numbers of states to try, such as range(2, 9).")
    models, bics = {}, {}
    for count in counts:
        models[count], totals = fit_hmm(key, observations, count, lengths, **options)
        if len(totals) < options.get("iterations", _ITERATIONS):  # converged: no need to compile
            sequences = models[count].read(observations, lengths)
            bics[count] = bic(totals[-1], models[count].free_parameters, sequences)
        else:
            bics[count] = models[count].bic(observations, lengths)
    return Choice(models[min(bics, key=bics.__getitem__)], bics, models)


def fit_hsmm(
    key: PRNGKeyArray | int,
    observations: Observations,
    states: int,
    lengths: Lengths = None,
    *,
    max_duration: int,
    iterations: int = _ITERATIONS,
    tolerance: float | None = 1e-5,
    min_variance: ArrayLike | None = None,
    pseudocount: float = 0.0,
    **options: Any,
) -> Fit[HSMM]:
    """Fit a hidden semi-Markov model by EM, starting from the HMM that `fit_hmm` finds.

    Each state gets a free table of durations, smoothed by one imagined visit of any length. Time
    and memory grow with frames x `max_duration` x states.

    Args:
        key: chooses the HMM's starts.
        observations: as for `fit_hmm`.
        states: how many hidden states there are; at least 2.
        lengths: for a padded batch, or for rows end to end.
        max_duration: the most frames that one visit to a state can last.
        iterations, tolerance, min_variance, pseudocount: as for `baum_welch`.
        options: those of `fit_hmm`, such as `emissions` and `restarts`.

    Returns:
        The model, and its total log-likelihood before each step.

    >>> data = np.tile(np.repeat([0.0, 9.0], 5), 10) + np.random.default_rng(0).normal(size=100)
    >>> hsmm, _ = fit_hsmm(jax.random.key(0), data, states=2, max_duration=8)
    >>> hsmm.durations.argmax(1) + 1
    Array([5, 5], dtype=int32)
    """
    check_counts(states=states, max_duration=max_duration)
    if states < 2:
        raise UserError("states must be at least 2, since a visit ends by moving to another state.")
    shared: Any = {"iterations": iterations, "tolerance": tolerance, "min_variance": min_variance}
    hmm = fit_hmm(
        key, observations, states, lengths, pseudocount=pseudocount, **shared, **options
    ).hmm
    leaving = _rows(np.asarray(hmm.transitions) * (1 - np.eye(states)))
    durations = _rows(np.ones((states, max_duration)))
    hsmm = HSMM(hmm.start, leaving, durations, hmm.emissions, hmm.columns)
    sequences = hmm.read(observations, lengths)
    return em.refine(hsmm, sequences, pseudocount=max(pseudocount, _LEAST_PSEUDOCOUNT), **shared)


def _rows(weights: NDArray[Any]) -> Any:
    return weights / weights.sum(1, keepdims=True)
