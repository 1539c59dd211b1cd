"""A network with numbers in place of its names, and the rules that a Bayesian one must obey."""

import graphlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
States = NDArray[np.int32]  # [rows, variables], with MISSING for what is not observed
Scope = tuple[int, ...]

MISSING = -1
_ROUNDING = 0.0101  # people write a third as 0.33, and so a row that sums to 0.99


class Factor(NamedTuple):
    """A table with an axis for each variable of its scope."""

    scope: Scope
    table: Floats


class Model(NamedTuple):
    """Tables of logs. In a directed model, factor v is over v's parents and then v itself."""

    sizes: tuple[int, ...]
    factors: Sequence[Factor]
    directed: bool
    max_table: int

    def bearing_on(self, variables: Iterable[int]) -> list[int]:
        """The variables on which the joint distribution of these depends.

        In a directed model they are these and their ancestors, since all others sum out to 1.
        """
        if not self.directed:
            return list(range(len(self.sizes)))
        found, waiting = set(), list(variables)
        while waiting:
            if (variable := waiting.pop()) not in found:
                found.add(variable)
                waiting.extend(self.factors[variable].scope[:-1])
        return sorted(found)


def log(probabilities: Floats) -> Floats:
    """The log, which is -inf at 0 without a warning."""
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def observed(evidence: States) -> list[int]:
    """The variables that some row observes."""
    return np.flatnonzero((evidence != MISSING).any(0)).tolist()


def unnormalised_row(probabilities: Floats) -> tuple[int, ...] | None:
    """The index of the first row that does not sum to 1, allowing for rounded figures."""
    wrong = ~(abs(probabilities.sum(-1) - 1) <= _ROUNDING)
    return tuple(np.argwhere(wrong)[0].tolist()) if wrong.any() else None


def normalised(logs: Floats) -> Floats:
    """Rows that summed to 1 but for rounding, made to do so exactly."""
    return logs - np.log(np.exp(logs).sum(-1, keepdims=True))


def cycle(parents: Mapping[Any, Sequence[Any]]) -> list[Any]:
    """A path of arrows that ends where it begins, or an empty list if there is none."""
    try:
        graphlib.TopologicalSorter(parents).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []
