"""A graph's groups of factors, and its topology: all of it that is known before any potential."""

from collections import defaultdict
from collections.abc import Iterable, Sequence, Sized
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike
from numpy.typing import NDArray


def _static(name: str, values: Any) -> NDArray[np.int32]:
    """A read-only copy of integers that are known while tracing."""
    try:
        array = np.array(values)
    except jax.errors.TracerArrayConversionError:
        raise TypeError(f"{name} is static: give a list or a NumPy array, not a tracer.") from None
    if array.size and not np.issubdtype(array.dtype, np.integer):
        raise TypeError(f"{name} must hold integers, not {array.dtype}.")
    if array.size and not np.can_cast(array.dtype, np.int32):  # a huge one would wrap into range
        array = array.astype(float).clip(-(2**31), 2**31 - 1)
    array = array.astype(np.int32)
    array.flags.writeable = False
    return array


def _ragged(scopes: object) -> bool:
    """Whether this is a list of scopes that differ in their lengths."""
    if not isinstance(scopes, list | tuple) or not all(isinstance(x, Sized) for x in scopes):
        return False
    return len(set(map(len, scopes))) > 1 and all(map(len, scopes))


@jax.tree_util.register_pytree_node_class
class Factors:
    """F factors, each a table of scores over some variables. A pytree of its potentials alone.

    Args:
        scopes: the variables of each factor, as int [F, arity] or a list of F lists of any lengths.
        log_potentials: an array that broadcasts to [..., F, K_1, ..., K_arity], so one table may
            serve them all; or a list with a table [..., K_1, ..., K_arity] for each factor. The
            tables of a list may differ in shape, and the graph then makes a group of each shape.

    >>> edges = hj.Factors([[0, 1], [1, 2]], [np.zeros((2, 2)), np.zeros((2, 3))])
    >>> hj.FactorGraph([2, 2, 3], edges).factors
    [Factors(1 of arity 2, [1, 2, 2]), Factors(1 of arity 2, [1, 2, 3])]
    """

    scopes: Any  # int [F, arity], or a tuple of tuples where the arities differ
    log_potentials: Any

    def __init__(
        self,
        scopes: ArrayLike | Sequence[Sequence[int]],
        log_potentials: ArrayLike | Sequence[ArrayLike],
    ) -> None:
        self.log_potentials = log_potentials
        if isinstance(scopes, Sequence) and _ragged(scopes):
            self.scopes = tuple(tuple(_static("scopes", scope).tolist()) for scope in scopes)
            return
        self.scopes = _static("scopes", scopes)
        if self.scopes.ndim != 2 or self.scopes.shape[1] == 0:
            raise ValueError(
                f"scopes has shape {self.scopes.shape}, which does not fit (F, arity)."
            )

    def tree_flatten(self) -> tuple[tuple[Any], tuple[Any, int | None]]:
        if isinstance(self.scopes, tuple):
            return (self.log_potentials,), (self.scopes, None)
        return (self.log_potentials,), (self.scopes.tobytes(), self.scopes.shape[1])

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, int | None], children: Any) -> "Factors":
        scopes, arity = static
        if arity is not None:
            scopes = np.frombuffer(scopes, np.int32).reshape(-1, arity)
        return cls(scopes, *children)

    def __repr__(self) -> str:
        if isinstance(self.scopes, tuple) or isinstance(self.log_potentials, list | tuple):
            return f"Factors(a list of {len(self.scopes)})"
        count, arity = self.scopes.shape
        return f"Factors({count} of arity {arity}, {list(np.shape(self.log_potentials))})"


def grouped(num_states: Any, factors: Iterable[Factors]) -> list[Factors]:
    """The same factors, with each plain list split into a group for each shape of table."""
    states = _state_counts(num_states)
    return [group for number, x in enumerate(factors) for group in _split(states, number, x)]


def _state_counts(num_states: Any) -> NDArray[np.int32]:
    states = _static("num_states", num_states)
    if states.ndim != 1 or not states.size or states.min() < 1:
        raise ValueError("num_states must hold one positive number for each variable.")
    return states


def _split(states: NDArray[np.int32], number: int, factors: Factors) -> list[Factors]:
    """Groups in the order of their first factors. One array for them all is a group already."""
    if not isinstance(factors, Factors):
        kind = type(factors).__name__
        raise TypeError(f"factors holds a {kind}. Give hj.Factors(scopes, log_potentials).")
    scopes, tables = factors.scopes, factors.log_potentials
    if not len(scopes):
        return [factors]
    listed = isinstance(tables, list | tuple) and len(tables) == len(scopes)
    if listed:
        tables = [_as_array(table) for table in tables]
        listed = tables[0].ndim >= len(scopes[0])  # or they are the rows of one shared table
    if not listed and (isinstance(tables, list | tuple) or np.ndim(tables)):
        if isinstance(scopes, tuple) or _differ(tables):
            raise ValueError(
                f"The factors of group {number} differ in size, so log_potentials must be a list "
                f"with one table for each of the {len(scopes)}."
            )
        return [factors]

    members = defaultdict(list)
    for factor, scope in enumerate(scopes if isinstance(scopes, tuple) else scopes.tolist()):
        named = f"Factor {factor} of group {number} has the scope {list(scope)}"
        if min(scope) < 0 or max(scope) >= len(states):
            raise ValueError(f"{named}, which names a variable outside 0..{len(states) - 1}.")
        if len(set(scope)) < len(scope):
            raise ValueError(f"{named}, which names a variable twice.")
        shape = tuple(states[list(scope)].tolist())
        if listed and tables[factor].shape[-len(shape) :] != shape:
            found = tables[factor].shape
            raise ValueError(f"{named}, which needs a table of shape {shape}, not {found}.")
        # Stacked with numbers, a table of booleans would no longer be a constraint.
        members[shape, listed and tables[factor].dtype == bool].append(factor)
    return [
        Factors(
            [scopes[factor] for factor in group],
            _stack([tables[factor] for factor in group], len(shape)) if listed else tables,
        )
        for (shape, _), group in members.items()
    ]


def _as_array(table: Any) -> Any:
    """The table as an array, which stays on the host if it is there."""
    traced = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(table))
    return jnp.asarray(table) if traced else np.asarray(table)


def _differ(tables: Any) -> bool:
    """Whether this is a list of tables that differ in shape."""
    return isinstance(tables, list | tuple) and len({_as_array(x).shape for x in tables}) > 1


def _stack(tables: list[Any], arity: int) -> ArrayLike:
    """[..., F, K_1, ..., K_arity], from tables whose batch axes broadcast."""
    library: Any = np if all(isinstance(table, np.ndarray) for table in tables) else jnp
    return library.stack(library.broadcast_arrays(*tables), -arity - 1)


class Topology:
    """State counts and scopes, checked and hashable, so that plans and compilations are reused."""

    def __init__(self, num_states: Any, groups: Sequence[Factors]) -> None:
        self.num_states = _state_counts(num_states)
        self.scopes = tuple(group.scopes for group in groups)
        self.shapes = tuple(self._shape(*pair) for pair in enumerate(groups))
        parts = [(x.shape, x.tobytes()) for x in (self.num_states, *self.scopes)]
        self._key = *parts, self.shapes
        self._hash = hash(self._key)

    def _shape(self, number: int, group: Factors) -> tuple[int, ...]:
        """The shape of one of the group's tables."""
        scopes = group.scopes

        def refuse(wrong: NDArray[np.bool_], problem: str) -> None:
            if wrong.any():
                factor = wrong.any(1).argmax()
                raise ValueError(
                    f"Factor {factor} of group {number} has the scope {scopes[factor].tolist()}, "
                    f"which {problem}."
                )

        if not len(scopes):
            return ((1,) * scopes.shape[1] + np.shape(group.log_potentials))[-scopes.shape[1] :]
        last = len(self.num_states) - 1
        refuse((scopes < 0) | (scopes > last), f"names a variable outside 0..{last}")
        refuse(np.diff(np.sort(scopes)) == 0, "names a variable twice")
        sizes = self.num_states[scopes]
        shape = tuple(sizes[0].tolist())
        refuse(
            sizes != sizes[0],
            f"has other state counts than the group's first, {shape}. Give log_potentials as a "
            "list with one table for each factor",
        )
        return shape

    @property
    def padding(self) -> NDArray[np.bool_]:
        """[variables, max K]: the states that a variable does not have."""
        return np.arange(self.num_states.max()) >= self.num_states[:, None]

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Topology) and self._key == other._key)

    def __repr__(self) -> str:
        least, most = self.num_states.min(), self.num_states.max()
        states = f"{least}" if least == most else f"{least} to {most}"
        factors = sum(map(len, self.scopes))
        return f"{len(self.num_states)} variables of {states} states, {factors} factors"
