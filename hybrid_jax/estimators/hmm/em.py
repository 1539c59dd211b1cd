"""Expectation-maximisation for HMMs and hidden semi-Markov models, from one start or several."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PyTree
from numpy.typing import ArrayLike, NDArray

from hybrid_jax.errors import UserError
from hybrid_jax.estimators.hmm.packing import Packed, pack, with_separator
from hybrid_jax.structures.backends.choice import without_fallback
from hybrid_jax.structures.calls import quick_to_compile
from hybrid_jax.structures.emissions import protocol
from hybrid_jax.structures.emissions.discrete import normalised
from hybrid_jax.structures.hmm import HMM
from hybrid_jax.structures.hmm.hidden import HiddenModel, column_names
from hybrid_jax.structures.hmm.sequences import Lengths, Observations, Sequences
from hybrid_jax.structures.logspace import log

Model = TypeVar("Model")
Hidden = TypeVar("Hidden", bound=HiddenModel)

SMALL_DATA = 2**18  # values, up to which compiling takes longer than EM
_SAMPLE = 20_000  # frames from which a column's spread is estimated
NARROWEST = 1e-6  # of a column's spread: the least deviation, some ten roundings of float32
_SPREADS = (1e-15, 1e15)  # beyond these, variances do not fit in float32
_GRACE = 10  # steps before a start may be given up, since EM often begins slowly


class Fit(NamedTuple, Generic[Model]):
    """What EM returns.

    Attributes:
        hmm: The fitted model.
        log_likelihoods: The total log-likelihood before each step. If EM converged, the last is the
            fitted model's own.
    """

    hmm: Model
    log_likelihoods: NDArray[np.float64]


class Priors(NamedTuple):
    """What keeps the M step away from degenerate parameters."""

    min_variance: Any
    pseudocount: Any


def spreads(frames: NDArray[Any]) -> NDArray[np.float64]:
    """Each column's median absolute deviation over its distinct values; 1 if it is constant.

    Neither an outlier nor a sensor that is stuck for most of the time moves it much.
    """

    def spread(column: NDArray[Any]) -> float:
        seen = column[~np.isnan(column)]
        values = np.unique(seen[:: len(seen) // _SAMPLE + 1].astype(float))
        return float(np.median(abs(values - np.median(values)))) if len(values) > 1 else 1.0

    return np.array([spread(column) for column in frames.T])


def priors(
    frames: NDArray[Any], names: Sequence[str], min_variance: ArrayLike | None, pseudocount: float
) -> Priors:
    """The checked options, with the default floor for these frames."""
    if np.isnan(frames).all():
        raise UserError("observations is empty, or holds nothing but NaN.")
    if not pseudocount >= 0:
        raise UserError(f"pseudocount must be at least 0, not {pseudocount}.")
    if min_variance is not None:
        floor = np.asarray(min_variance, float)
        if floor.shape not in ((), (1,), (len(names),)) or not (floor >= 0).all():
            raise UserError("min_variance must be one number from 0, or one for each column.")
    else:
        found, (least, most) = spreads(frames), _SPREADS
        for name, spread in zip(names, found, strict=True):
            if not (least < spread < most or jax.config.jax_enable_x64):  # type: ignore[attr-defined]
                raise UserError(
                    f"Column {name} varies by about {spread:.0e}, whose square float32 cannot "
                    "hold. Change its unit."
                )
        floor = (NARROWEST * found) ** 2
    floor = np.maximum(floor, np.finfo(np.float32).tiny / np.finfo(np.float32).eps ** 0.5)
    return Priors(np.broadcast_to(floor, len(names)), np.float64(pseudocount))


def _step(model: Any, data: Packed, live: Bool[Array, " states"], priors: Priors) -> tuple:
    """One step of EM, and each row's log-likelihood before it. Only `live` states take part."""
    model = model.checked()
    floor, pseudocount = (x.astype(model.start.dtype) for x in priors)
    frames, places = data.flat()
    x = protocol.as_events(model.emissions, frames, places)
    scores = jnp.where(live[None], model.emissions.log_prob(x), -jnp.inf)

    def total(logs: dict[str, Array], scores: Array) -> tuple[Array, Array]:
        scores, last = scores.reshape(*data.frames.shape[:2], -1), None
        if data.places is not None:
            logs, scores, last = with_separator(logs, scores, data.places)
        each = model.structure(logs, scores, last=last).log_partition()
        return each.sum(), each

    # The expected counts are the gradient of the log-likelihood with respect to the logs.
    tables = model.tables()
    (counts, weights), each = jax.grad(total, (0, 1), has_aux=True)(
        jax.tree.map(log, tables), scores
    )
    extra = {"start": pseudocount * live, "transitions": pseudocount * live[None]}
    if "durations" in tables:
        # One imagined visit of unknown length, so that no duration becomes impossible.
        extra["durations"] = pseudocount + (tables["durations"] > 0) / tables["durations"].shape[1]
        extra["transitions"] *= tables["transitions"] > 0
    tables = {name: normalised(counts[name] + extra[name], tables[name]) for name in tables}
    statistics = model.emissions.statistics(x, weights)
    emissions = model.emissions.maximise(statistics, floor, pseudocount)
    return model._replace(**tables, emissions=emissions), each


def _steps(models: PyTree, data: Packed, live: Array, priors: Priors) -> tuple:
    """`_step` for a stack of models."""
    if len(models.start) > 1:
        return jax.vmap(_step, (0, None, None, None))(models, data, live, priors)
    result = _step(jax.tree.map(lambda x: x[0], models), data, live, priors)
    return jax.tree.map(lambda x: x[None], result)


def _hopeful_steps(models: PyTree, data: Packed, live: Array, priors: Priors) -> tuple:
    """Without the chain's exact fallback, which is slow to compile. NaN says that it is needed."""
    with without_fallback(True):
        return _steps(models, data, live, priors)


@functools.cache
def _compiled(*, small: bool, hopeful: bool) -> Callable[..., tuple]:
    options = quick_to_compile() if small else None
    return jax.jit(_hopeful_steps if hopeful else _steps, compiler_options=options)


@dataclasses.dataclass
class _Run:
    """One start's progress. `models` is the stack in which it had its last total."""

    totals: list[float] = dataclasses.field(default_factory=list)
    models: PyTree = None
    going: bool = True

    @property
    def total(self) -> float:
        return _last(self.totals)

    def record(self, models: PyTree, total: float, least_gain: float | None) -> None:
        if not self.going:
            return
        # A start may be narrower than the variance floor, and then the first step loses.
        gain = abs(total - self.total) if len(self.totals) == 1 else total - self.total
        converged = least_gain is not None and gain < least_gain
        self.going = bool(np.isfinite(total)) and not converged
        if not (converged and total < self.total):  # a step that only rounding moved is undone
            self.totals.append(total)
            self.models = models

    def give_up_behind(self, leader: float, remaining: int) -> None:
        if self.going and len(self.totals) > _GRACE:
            self.going = self.total + remaining * (self.total - self.totals[-2]) >= leader


def _last(totals: Sequence[float] | NDArray[np.float64]) -> float:
    return totals[-1] if len(totals) and np.isfinite(totals[-1]) else -np.inf


def climb(
    starts: Sequence[Hidden],
    data: Packed,
    priors: Priors,
    iterations: int,
    tolerance: float | None,
    states: int | None = None,
) -> Fit[Hidden]:
    """Run EM from all the starts together, and return the best, with NumPy's arrays.

    Each start runs until it converges, or until it could not catch up with the leader even at its
    present pace. Any states past the first `states` are padding, and stay unvisited.
    """
    models = jax.tree.map(lambda *arrays: np.stack(arrays), *starts)
    size = models.start.shape[1]
    frames = data.frames[..., 0].size if data.places is None else int((data.places >= 0).sum())
    dtype = np.result_type(np.float32, data.frames.dtype, *jax.tree.leaves(models))
    models = jax.tree.map(lambda x: x.astype(dtype), models)
    models, *arguments = jax.device_put((models, data, np.arange(size) < (states or size), priors))
    small = data.frames.size <= SMALL_DATA
    # A start or a transition that is impossible is what usually calls for the fallback.
    hopeful = small and isinstance(starts[0], HMM) and bool(priors.pseudocount > 0)
    runs = [_Run() for _ in starts]
    for remaining in reversed(range(iterations)):
        following, each = _compiled(small=small, hopeful=hopeful)(models, *arguments)
        if hopeful and np.isnan(each).any():
            hopeful = False
            following, each = _compiled(small=small, hopeful=hopeful)(models, *arguments)
        totals = np.asarray(each, float).sum(1)
        for run, total in zip(runs, totals.tolist(), strict=True):
            run.record(models, total, None if tolerance is None else tolerance * frames)
        if tolerance is not None:
            leader = max(run.total for run in runs)
            for run in runs:
                run.give_up_behind(leader, remaining)
        if not any(run.going for run in runs):
            break
        models = following
    index, winner = max(enumerate(runs), key=lambda entry: entry[1].total)
    stack = models if winner.going else winner.models
    return Fit(jax.tree.map(lambda x: np.asarray(x)[index], stack), np.array(winner.totals))


def best(fits: Sequence[Fit[Hidden]]) -> Fit[Hidden]:
    """The fit that ended highest."""
    return max(fits, key=lambda fit: _last(fit.log_likelihoods))


def finished(fit: Fit[Hidden], origin: NDArray[np.float64]) -> Fit[Hidden]:
    """The fit in the data's own units, and on the device but for the means, which need float64."""
    if not np.isfinite(fit.log_likelihoods).all():
        raise UserError(
            f"The log-likelihood is {fit.log_likelihoods[-1]} after {len(fit.log_likelihoods) - 1} "
            "steps. Look for extreme values in the observations, or raise min_variance."
        )
    return Fit(jax.device_put(fit.hmm).shifted(origin), fit.log_likelihoods)


def refine(
    model: Hidden,
    sequences: Sequences,
    iterations: int,
    tolerance: float | None,
    min_variance: ArrayLike | None,
    pseudocount: float,
) -> Fit[Hidden]:
    """`baum_welch` on sequences that have been read."""
    sequences = sequences.end_to_end()
    model, moved, origin = model.centred(sequences)
    names = column_names(model.columns, len(origin))
    limits = priors(sequences.values, names, min_variance, pseudocount)
    fit = climb([model], pack(moved), limits, iterations, tolerance)
    if not np.isfinite(fit.log_likelihoods[:1]).all():
        each = np.asarray(model.log_likelihood(moved.values, moved.lengths))
        index = np.argmin(np.isfinite(each))
        raise UserError(f"Sequence {index} has log-likelihood {each[index]} under the model.")
    return finished(fit, origin)


def baum_welch(
    hmm: Hidden,
    observations: Observations,
    lengths: Lengths = None,
    *,
    iterations: int = 100,
    tolerance: float | None = 1e-5,
    min_variance: ArrayLike | None = None,
    pseudocount: float = 0.0,
) -> Fit[Hidden]:
    """Expectation-maximisation from a given model. A state that nothing visits stays as it is.

    Args:
        hmm: an `HMM` or an `HSMM`. A probability of 0 stays 0 unless there is a `pseudocount`.
        observations: in any form that the model's methods take.
        lengths: for a padded batch, or for rows end to end.
        iterations: the most steps to take.
        tolerance: stop when a step gains less than this for each frame; None never stops early.
        min_variance: one number, or one for each column. By default a deviation may fall to a
            millionth of its column's spread.
        pseudocount: added to every count of a start, transition, symbol or mixture component.

    Returns:
        The model, and the total log-likelihood before each step.

    >>> guess = hj.HMM([1.0], [[1.0]], hj.emissions.Poisson([[1.0]]))
    >>> round(float(baum_welch(guess, [2, 4, 6]).hmm.emissions.rates[0, 0]), 3)
    4.0
    """
    sequences = hmm.read(observations, lengths)
    return refine(hmm, sequences, iterations, tolerance, min_variance, pseudocount)
