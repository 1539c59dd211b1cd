"""Where EM starts. A start gives each state a group of frames, and rough parameters for them.

Starts take turns between clustering the frames, in several units, and giving each state a random
stretch of time, which finds states that differ in their spread or their dynamics alone.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_jax.estimators.hmm.clusters import k_means
from hybrid_jax.estimators.hmm.em import spreads
from hybrid_jax.estimators.hmm.problem import Options, Part, Problem
from hybrid_jax.structures import emissions as kinds
from hybrid_jax.structures.emissions.protocol import Emissions
from hybrid_jax.structures.hmm import HMM

Frames = NDArray[np.float64]
Groups = Sequence[NDArray[np.int64]]  # for each state, the indices of its frames

_SAMPLE = 10_000  # the most frames in a group, or in one clustering
_STRETCH = 100  # the most frames in a random stretch
_STAY = 0.8  # how likely a state that starts from a stretch is to last another frame
_LEAN = 0.1  # how far towards a half a first probability or rate is moved
_BLUR = 1e-2  # the share of the states' mean variance that each one's first variance includes
_FRAMES_PER_WEIGHT = 4  # the least that an autoregression is first fitted on
_PSEUDOCOUNT = 0.1  # of each symbol, so that none starts impossible


def starts(rng: np.random.Generator, problem: Problem, states: int) -> Iterator[HMM]:
    """Any number of different models to start from."""
    frames = problem.sequences.values
    numeric = [i for part in problem.parts if part.kind != "categorical" for i in part.columns]
    units = [_deviations, _changes, None, _own_units, None] if numeric else [None]
    uniform = np.full((states, states), 1 / states)
    for turn, unit in enumerate(cycle(units)):
        if unit is not None:
            groups, transitions = _clusters(rng, frames, numeric, states, unit), uniform
        else:
            groups = _stretches(rng, len(frames), states)
            transitions = _STAY * np.eye(states) + (1 - _STAY) * uniform
            if not numeric and turn % 2:  # symbols often come from states that do not last
                transitions = (uniform + rng.dirichlet(np.ones(states), states)) / 2
        emissions = rough_emissions(rng, problem, groups)
        yield HMM(uniform[0], transitions, emissions, problem.columns)  # type: ignore[arg-type]


def _deviations(points: Frames, following: Frames) -> Frames:
    """Units in which every column matters alike."""
    return points.std(0)


def _changes(points: Frames, following: Frames) -> Frames:
    """Units of a column's usual step, so one that tells states apart outweighs plain noise."""
    steps = abs(following - points)
    return np.array([np.median(own[own > 0]) if own.any() else 1 for own in steps.T])


def _own_units(points: Frames, following: Frames) -> Frames:
    return np.ones(points.shape[1])


def _filled(x: NDArray[Any], otherwise: Frames) -> Frames:
    return np.where(np.isnan(x), otherwise, x)


def _mean(x: NDArray[Any], otherwise: Any) -> Frames:
    """Of each column's values; `otherwise` where it has none."""
    counts = (~np.isnan(x)).sum(0)
    return np.where(counts > 0, np.nansum(x, 0, float) / np.maximum(counts, 1), otherwise)


def _clusters(
    rng: np.random.Generator,
    frames: NDArray[Any],
    columns: list[int],
    states: int,
    unit: Callable[[Frames, Frames], Frames],
) -> Groups:
    chosen = rng.choice(len(frames), min(len(frames), _SAMPLE), replace=False)
    points, following = (frames[i][:, columns] for i in (chosen, (chosen + 1) % len(frames)))
    whole = ~np.isnan(points).any(1)
    if 2 * whole.sum() >= len(whole):  # filled-in gaps would make clusters of their own
        chosen, points, following = chosen[whole], points[whole], following[whole]
    centre = _mean(points, 0)
    points, following = (_filled(x, centre) - centre for x in (points, following))
    sizes = unit(points, following)
    labels = k_means(rng, points / np.where(sizes > 0, sizes, 1), states)
    return [chosen[labels == state] for state in range(states)]


def _stretches(rng: np.random.Generator, frames: int, states: int) -> Groups:
    """Each has a few frames from anywhere too, so that no state starts narrow."""
    length = int(np.clip(frames // (4 * states), 1, _STRETCH))
    firsts = rng.integers(frames - length + 1, size=states)
    others = rng.integers(frames, size=(states, length // 10 + 1))
    return list(np.hstack([firsts[:, None] + np.arange(length), others]))


def rough_emissions(rng: np.random.Generator, problem: Problem, groups: Groups) -> Emissions:
    """Emissions that suit each state's group. A state with none gets frames from anywhere."""
    frames = problem.sequences.values
    anywhere = rng.integers(len(frames), size=_SAMPLE // 10)
    groups = [rng.permutation(group)[:_SAMPLE] if len(group) else anywhere for group in groups]
    parts = []
    for part in problem.parts:
        own = frames if len(problem.parts) == 1 else frames[:, part.columns]
        parts.append(_ROUGH[part.kind](rng, own, groups, part, problem.options))
    if len(parts) == 1:
        return parts[0]
    return kinds.Independent(parts, [part.columns for part in problem.parts])


def _overall(x: NDArray[Any]) -> Frames:
    """Each column's mean, from some of its values."""
    some = _mean(x[:: len(x) // _SAMPLE + 1], np.nan)
    return _mean(x, 0) if np.isnan(some).any() else some


def _covariances(variances: Frames, x: NDArray[Any], options: Options) -> Any:
    """From each group's variances [..., columns], none of which may start at 0."""
    typical = np.median(variances.reshape(-1, x.shape[1]), 0)
    if not typical.all():
        typical = np.where(typical > 0, typical, (_BLUR * spreads(x)) ** 2)
    variances = variances + _BLUR * typical
    return variances[..., None] * np.eye(x.shape[1]) if options.covariance == "full" else variances


def _gaussian(
    rng: np.random.Generator, x: NDArray[Any], groups: Groups, part: Part, options: Options
) -> Emissions:
    overall, components = _overall(x), options.components
    means: Any = np.zeros((len(groups), components, x.shape[1]))
    variances = np.zeros_like(means)
    for state, group in enumerate(groups):
        members = [group]
        if components > 1:
            found = _clusters(rng, x[group], list(range(x.shape[1])), components, _deviations)
            members = [group[own] if len(own) else group for own in found]
        for component, own in enumerate(members):
            means[state, component] = mean = _mean(x[own], overall)
            variances[state, component] = _mean((x[own] - mean) ** 2, 0)
    covariances = _covariances(variances, x, options)
    if components == 1:
        return kinds.Gaussian(means[:, 0], covariances[:, 0])
    weights: Any = np.full((len(groups), components), 1 / components)
    return kinds.GaussianMixture(weights, means, covariances)


def _autoregressive(
    rng: np.random.Generator, x: NDArray[Any], groups: Groups, part: Part, options: Options
) -> Emissions:
    columns, lags = x.shape[1], np.arange(1, options.order + 1)
    x = np.nan_to_num(x)  # gaps are refused later, by name
    weights, biases, variances = [], [], []
    for group in groups:
        # Frames from anywhere make up the numbers, or a small group would be fitted exactly.
        wanted = _FRAMES_PER_WEIGHT * (columns * options.order + 1)
        group = np.append(group, rng.integers(len(x), size=max(wanted - len(group), 0)))
        now = x[group].astype(float)
        earlier = x[np.maximum(group[:, None] - lags, 0)].reshape(len(group), -1).astype(float)
        solved = np.linalg.lstsq(earlier - earlier.mean(0), now - now.mean(0))[0]
        solved = solved.astype(np.float32)  # the bias must suit the weights that EM is given
        errors = now - earlier @ solved
        weights.append(solved.reshape(options.order, columns, columns).swapaxes(1, 2))
        biases.append(errors.mean(0))
        variances.append(errors.var(0))
    arrays: Any = np.array(weights), np.array(biases), _covariances(np.array(variances), x, options)
    return kinds.Autoregressive(*arrays)


def _smoothed_means(x: NDArray[Any], groups: Groups) -> Any:
    """EM can never leave a probability of 0 or 1, so each mean leans a little towards a half."""
    overall = _overall(x)
    means = np.array([_mean(x[group], overall) for group in groups])
    return means + _LEAN * (0.5 - means.clip(0, 1))


def _poisson(
    rng: np.random.Generator, x: NDArray[Any], groups: Groups, part: Part, options: Options
) -> Emissions:
    return kinds.Poisson(_smoothed_means(x, groups))


def _bernoulli(
    rng: np.random.Generator, x: NDArray[Any], groups: Groups, part: Part, options: Options
) -> Emissions:
    return kinds.Bernoulli(_smoothed_means(x, groups))


def _categorical(
    rng: np.random.Generator, x: NDArray[Any], groups: Groups, part: Part, options: Options
) -> Emissions:
    def counted(values: NDArray[Any]) -> NDArray[Any]:
        symbols = values[(values >= 0) & (values < part.symbols)]  # others are refused later
        return np.bincount(symbols.astype(int), minlength=part.symbols)

    overall = counted(x) + _PSEUDOCOUNT
    imagined = min(part.symbols, _STRETCH) * overall / overall.sum()
    counts = np.array([counted(x[group]) + imagined for group in groups])
    counts *= rng.gamma(2, size=counts.shape)  # or states with like groups would never part
    return kinds.Categorical(counts / counts.sum(1, keepdims=True))


_ROUGH: dict[str, Callable[..., Emissions]] = {
    "gaussian": _gaussian,
    "autoregressive": _autoregressive,
    "poisson": _poisson,
    "bernoulli": _bernoulli,
    "categorical": _categorical,
}
