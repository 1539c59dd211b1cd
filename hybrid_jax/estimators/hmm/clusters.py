"""k-means, which finds the groups of frames that EM's states start from."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

_STEPS = 10  # EM carries on from here, so k-means need not converge
_LEAST_TRIALS = 4


def k_means(rng: np.random.Generator, points: NDArray[np.float64], count: int) -> NDArray[Any]:
    """The cluster of each point [points, features]. A cluster may be empty."""
    centres = _seeds(rng, points, count)
    labels = _distances(points, centres).argmin(0)
    for _ in range(_STEPS):
        members = (labels == np.arange(count)[:, None]).astype(float)
        sizes = members.sum(1, keepdims=True)
        centres = np.where(sizes > 0, members @ points / np.maximum(sizes, 1), centres)
        labels, before = _distances(points, centres).argmin(0), labels
        if (labels == before).all():
            break
    return labels


def _distances(points: NDArray[Any], centres: NDArray[Any]) -> NDArray[np.float64]:
    """Squared, [centres, points]."""
    lengths = np.einsum("ij,ij->i", points, points)
    return np.maximum(lengths - 2 * centres @ points.T + (centres**2).sum(1, keepdims=True), 0)


def _seeds(rng: np.random.Generator, points: NDArray[Any], count: int) -> NDArray[np.float64]:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007): the best of a few far points each time."""
    chosen = [rng.integers(len(points))]
    nearest = _distances(points, points[chosen])[0]
    for _ in range(1, count):
        cumulative = nearest.cumsum()
        draws = rng.random(_LEAST_TRIALS + int(math.log(count))) * cumulative[-1]
        trials = np.searchsorted(cumulative, draws)
        outcomes = np.minimum(nearest, _distances(points, points[trials]))
        winner = outcomes.sum(1).argmin()
        chosen.append(trials[winner])
        nearest = outcomes[winner]
    return points[chosen]
