"""The most likely HMM for sequences whose states are known."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike, NDArray

from hybrid_jax.errors import UserError
from hybrid_jax.estimators.hmm import em
from hybrid_jax.estimators.hmm.packing import places_in
from hybrid_jax.estimators.hmm.problem import Covariance, Kinds, Options, check_counts, pose
from hybrid_jax.estimators.hmm.starts import rough_emissions
from hybrid_jax.structures.emissions import protocol
from hybrid_jax.structures.hmm import HMM
from hybrid_jax.structures.hmm.sequences import Lengths, Observations, as_array, entries, read

_STEPS = 30  # of EM within each state, for mixtures and for gaps beside a full covariance
_PLAIN_STEPS = 2  # the second is taken about the right means, which makes it accurate


def count_hmm(
    observations: Observations,
    labels: Observations,
    states: int,
    lengths: Lengths = None,
    *,
    emissions: Kinds = None,
    components: int = 1,
    covariance: Covariance = "diagonal",
    symbols: int | None = None,
    order: int = 1,
    min_variance: ArrayLike | None = None,
    pseudocount: float = 0.0,
) -> HMM:
    """The most likely HMM given each frame's state. Mixtures take 30 EM steps within each state.

    Args:
        observations: as for `fit_hmm`.
        labels: each frame's state, from 0, in the same form as the observations.
        states: how many states there are.
        lengths: for a padded batch, or for rows end to end.
        emissions, components, covariance, symbols, order: as for `fit_hmm`.
        min_variance, pseudocount: as for `baum_welch`.

    Returns:
        The model. A state that is never left has uniform transitions.

    >>> count_hmm([[0, 0, 1], [1]], [[0, 0, 1], [1]], states=2).transitions[0]
    Array([0.5, 0.5], dtype=float32)
    """
    check_counts(states=states)
    if (listed := entries(labels)) is not None:  # the labels show that both are lists of sequences
        labels = list(map(as_array, listed))
        if (listed := entries(observations)) is not None:
            observations = list(map(as_array, listed))
    try:
        known = read(labels, lengths, ())
    except UserError as error:
        raise UserError(f"labels must give each frame's state as a number. {error}") from None
    batched = known.form in ("padded", "list") and entries(observations) is None
    if batched and np.shape(observations) == known.padded()[0].shape[:-1]:  # type: ignore[arg-type]
        observations = np.asarray(observations)[..., None]  # like the labels, one value a frame
    known = known.end_to_end()
    problem = pose(
        observations, lengths, Options(emissions, components, covariance, symbols, order)
    )
    frames, path = problem.sequences.values, known.values[:, 0]
    if not np.array_equal(known.lengths, problem.sequences.lengths):
        raise UserError("labels must have one state for each frame of the observations.")
    if not np.isin(path, np.arange(states)).all():
        raise UserError(f"labels must lie in 0..{states - 1}.")
    path, places = path.astype(int), places_in(known.lengths)

    priors = em.priors(frames, problem.names, min_variance, pseudocount)
    pairs = (path[:-1] * states + path[1:])[places[1:] > 0]
    start = _shares(np.bincount(path[places == 0], minlength=states) + pseudocount)
    transitions = _shares(np.bincount(pairs, minlength=states**2).reshape(states, -1) + pseudocount)
    groups = np.split(path.argsort(), np.bincount(path, minlength=states).cumsum()[:-1])
    rough = rough_emissions(np.random.default_rng(0), problem, groups)
    hmm, sequences, origin = HMM(start, transitions, rough, problem.columns).centred(
        problem.sequences
    )
    iterative = components > 1 or (covariance == "full" and np.isnan(frames).any())
    hmm, *data = jax.device_put((hmm, sequences.values, places, path, priors))
    for _ in range(_STEPS if iterative else _PLAIN_STEPS):
        hmm = _maximise(hmm, *data)
    return hmm.shifted(origin)


def _shares(counts: NDArray[Any]) -> Any:
    counts = np.where(counts.any(-1, keepdims=True), counts, 1)
    return counts / counts.sum(-1, keepdims=True)


@jax.jit
def _maximise(hmm: Any, frames: Array, places: Array, path: Array, priors: em.Priors) -> HMM:
    weights = jax.nn.one_hot(path, len(hmm.start), dtype=hmm.start.dtype)
    statistics = hmm.emissions.statistics(
        protocol.as_events(hmm.emissions, frames, places), weights
    )
    return hmm._replace(emissions=hmm.emissions.maximise(statistics, *priors))
