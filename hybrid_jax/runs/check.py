"""`hybrid-jax check`: does every back end agree with the reference here, and how fast is it?"""

import contextlib
import logging
import statistics
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from hybrid_jax.runs.tables import markdown
from hybrid_jax.runs.trials import Trial
from hybrid_jax.structures import backends
from hybrid_jax.structures.backends.choice import obstacle
from hybrid_jax.structures.backends.dispatch import has_own

TOLERANCE = 2e-4  # rounding in float32, over hundreds of steps, stays well within it
_SECONDS = 0.05  # for which a computation is repeated, to time it

_log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    """One trial on one back end. If that raised an error, `failure` is its message."""

    trial: str
    device: str
    backend: str
    seconds: float = np.nan
    difference: float = np.nan
    failure: str | None = None

    @property
    def agrees(self) -> bool:
        """Whether the results are the reference's, to rounding."""
        return self.difference <= TOLERANCE


def difference(found: PyTree, expected: PyTree) -> float:
    """The largest error in any array, as a share of that array's largest entry if that is over 1.

    It is infinite unless labels, NaN and infinities match exactly.

    >>> difference([np.array([2.0, 3.0, np.nan])], [np.array([2.0, 4.0, np.nan])])
    0.25
    """
    worst = 0.0
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        rounded = np.isfinite(b) & (b.dtype.kind == "f")
        if a.shape != b.shape or not np.array_equal(a[~rounded], b[~rounded], equal_nan=True):
            return np.inf
        errors = np.where(np.isnan(a[rounded]), np.inf, abs(a[rounded] - b[rounded]))
        worst = max(worst, float(errors.max(initial=0) / abs(b[rounded]).max(initial=1)))
    return worst


def devices() -> list[jax.Device]:
    """One device of each kind on this host, with the CPU first."""
    found = jax.local_devices()
    with contextlib.suppress(RuntimeError):  # JAX_PLATFORMS may leave the CPU out
        found = jax.local_devices(backend="cpu") + found
    return list({device.device_kind: device for device in found}.values())


def _run(trial: Trial, backend: str, device: jax.Device) -> tuple[PyTree, float]:
    """The results, and the median time of a call that need not compile."""
    arrays, function = jax.device_put(trial.arrays, device), jax.jit(trial.function)
    times: list[float] = []
    with backends.use(backend), jax.default_matmul_precision("float32"):
        results = jax.device_get(function(*arrays))
        while sum(times) < _SECONDS:
            began = time.perf_counter()
            jax.block_until_ready(function(*arrays))
            times.append(time.perf_counter() - began)
    return results, statistics.median(times)


def check(trials: Sequence[Trial]) -> Iterator[Outcome]:
    """Run each trial on each kind of device and back end, against the reference on the first."""
    for trial in trials:
        _log.info("Checking %s", trial.name)
        expected = None
        for device in devices():
            for backend in backends.NAMES:
                if obstacle(backend, device.platform):
                    continue
                if backend != "reference" and not has_own(trial.task, backend):
                    continue
                outcome = Outcome(trial.name, device.device_kind, backend)
                try:
                    results, seconds = _run(trial, backend, device)
                except Exception as error:  # a kernel that fails to compile should hide no other
                    yield outcome._replace(failure=f"{type(error).__name__}: {error}")
                    continue
                expected = results if expected is None else expected
                yield outcome._replace(seconds=seconds, difference=difference(results, expected))


def report(outcomes: Sequence[Outcome]) -> str:
    """A table, the back ends that could not be tried, any errors, and the verdict."""
    plain = {(x.trial, x.device): x.seconds for x in outcomes if x.backend == "reference"}

    def row(x: Outcome) -> list[str | float]:
        if x.failure:
            return [*x[:3], "", "", "", "FAILS"]
        speed = 1e3 * x.seconds, plain[x.trial, x.device] / x.seconds
        return [*x[:3], *speed, f"{x.difference:.0e}", "agrees" if x.agrees else "DIFFERS"]

    header = ["computation", "device", "back end", "ms", "speed-up", "difference", "result"]
    lines = [markdown(header, [row(x) for x in outcomes])]
    for backend in backends.NAMES:
        reasons = [obstacle(backend, device.platform) for device in devices()]
        if all(reasons):
            lines.append(f"{backend} was not tried: {reasons[-1]}.")
    lines += [f"{x.backend} failed on {x.trial}. {x.failure}" for x in outcomes if x.failure]
    wrong = dict.fromkeys(f"{x.backend} on {x.device}" for x in outcomes if not x.agrees)
    if wrong:
        lines.append(f"Do not rely on: {', '.join(wrong)}.")
    else:
        lines.append("Every back end that was tried agrees with the reference.")
    return "\n".join([*lines, ""])
