"""Timing rivals side by side on a noisy machine."""

import re
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from hybrid_jax.runs.tables import markdown


class Timing(NamedTuple):
    """Seconds for the first call, compilation included, and for a later one; and the answer."""

    first: float
    steady: float
    answer: Any
    rounds: tuple[float, ...]  # the steady time in each


Contest = tuple[dict[str, Timing], dict[str, bool]]  # the timings, and whose answer is right


def drawn(count: int, least: Sequence[int], most: Sequence[int]) -> list[tuple[int, ...]]:
    """Shapes that nothing was tuned to: each size is log-uniform between its bounds."""
    logs = np.random.default_rng(1).uniform(*np.log([least, most]), (count, len(least)))
    return [tuple(shape) for shape in np.exp(logs).round().astype(int).tolist()]


def _timed(call: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    answer = jax.block_until_ready(call())
    return time.perf_counter() - began, answer


def race(
    rivals: Mapping[str, Callable[[], Any]], rounds: int = 5, patience: float = 1
) -> dict[str, Timing]:
    """The median of each rival's medians over several rounds, in which they take turns.

    One whose calls add up to `patience` seconds is no close rival, and sits out the other rounds.
    """
    firsts = {name: _timed(call) for name, call in rivals.items()}
    medians: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, call in rivals.items():
            if sum(medians[name]) > patience:
                continue
            time.sleep(0.02)  # the last rival's threads may still be spinning
            times = [_timed(call)[0]]
            while sum(times) < 0.05:
                times.append(_timed(call)[0])
            medians[name].append(statistics.median(times))
    return {
        name: Timing(first, statistics.median(medians[name]), answer, tuple(medians[name]))
        for name, (first, answer) in firsts.items()
    }


def milliseconds(seconds: float) -> str:
    """Three significant figures."""
    return np.format_float_positional(1e3 * seconds, 3, fractional=False, trim="-")


def spread(a: Timing, b: Timing) -> str:
    """The range over the rounds of a's time over b's."""
    each = [x / y for x, y in zip(a.rounds, b.rounds, strict=False)]
    return f"{min(each):.1f} to {max(each):.1f}"


def against_peers(contest: Callable[[Any], Contest], shapes: Sequence[Any], axes: str) -> str:
    """A table of one contest on every shape. Stops if an answer of ours is wrong."""
    rows, ratios, results = [], [], [contest(shape) for shape in shapes]
    names = list(max((timings for timings, _ in results), key=len))  # a peer may sit a shape out
    for shape, (timings, right) in zip(shapes, results, strict=True):
        ours = [name for name in timings if name.startswith("ours")]
        if not all(right[name] for name in ours):
            raise AssertionError(f"Our answer is wrong on {shape}.")
        peer = min((x for name, x in timings.items() if name not in ours), key=lambda x: x.steady)
        ratios.append([peer.steady / timings[name].steady for name in ours])
        times = [
            milliseconds(timings[name].steady) + ("" if right[name] else " †")
            if name in timings
            else ""
            for name in names
        ]
        firsts = " / ".join(
            f"{timings[name].first:.1f}" for name in ("ours", list(timings)[len(ours)])
        )
        rows.append(
            [
                re.sub("[()']", "", str(shape)),
                *times,
                firsts,
                *ratios[-1],
                spread(peer, timings["ours"]),
            ]
        )
    means = map(statistics.geometric_mean, zip(*ratios, strict=True))
    rows.append(["geometric mean", *[""] * (len(names) + 1), *means, ""])
    speedups = [name.replace("ours", "speed-up") for name in ours]
    return markdown([axes, *names, "first call, s", *speedups, "range"], rows)
