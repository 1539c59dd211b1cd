"""Belief propagation with every message updated at once (Kschischang et al. 2001).

Arrays here are [factors or variables, batch, *states], and messages are logs that peak near 0.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import NDArray

from hybrid_jax.structures.factor_graph.sums import add_rows
from hybrid_jax.structures.factor_graph.tables import Tables
from hybrid_jax.structures.logspace import everywhere, logsumexp, peak, softmax, zero_forbidden
from hybrid_jax.structures.products import Scaled, log_product, mild_log_product

Messages = list[list[Array]]  # for each group, one array for each place in its scopes

_LEAST = -1e24  # for a message that does not forbid; sums of many still fit in float32


class Group(NamedTuple):
    """Factors over at least two variables."""

    scopes: NDArray[np.int32]
    table: Array


def _along(message: Array, place: int, arity: int) -> Array:
    """A message, shaped to meet a table on one of its axes."""
    return jnp.expand_dims(message, [2 + axis for axis in range(arity) if axis != place])


def _joint(messages: list[Array], skipped: int | None = None) -> Array:
    shaped = (_along(x, i, len(messages)) for i, x in enumerate(messages) if i != skipped)
    return functools.reduce(jnp.add, shaped)


def _widened(x: Array, labels: int) -> Array:
    return jnp.pad(x, [(0, 0), (0, 0), (0, labels - x.shape[2])])


class Propagation:
    """A graph ready for messages. Factors over one variable are folded into the unary."""

    def __init__(self, tables: Tables, *, maximise: bool = False) -> None:
        self.unary, self._maximise = tables.unary.swapaxes(0, 1), maximise
        self.groups: dict[int, Group] = {}
        for number, (scopes, table) in enumerate(
            zip(tables.topology.scopes, tables.groups, strict=True)
        ):
            table = table.swapaxes(0, 1)
            if scopes.size and scopes.shape[1] == 1:
                terms = jnp.broadcast_to(table, (len(scopes), *table.shape[1:]))
                terms = _widened(terms, self.unary.shape[2])
                self.unary = add_rows(self.unary, scopes[:, 0], terms)
            elif scopes.size:
                self.groups[number] = Group(scopes, table)
        # For each place, the table as a matrix from all the other places' states to its own.
        self._matrices = [
            [self._matrix(table, place) for place in range(scopes.shape[1])]
            for scopes, table in self.groups.values()
        ]

    @staticmethod
    def _matrix(table: Array, place: int) -> Scaled:
        table = jnp.moveaxis(table, 2 + place, -1)
        return Scaled.of(jax.lax.collapse(table, 2, table.ndim - 1), 2)

    def uniform(self) -> Messages:
        """Messages from factors that say nothing."""
        batch, dtype = self.unary.shape[1], self.unary.dtype
        return [
            [jnp.zeros((len(scopes), batch, size), dtype) for size in table.shape[2:]]
            for scopes, table in self.groups.values()
        ]

    def _received(self, messages: Messages, start: Array) -> Array:
        for (scopes, _), group in zip(self.groups.values(), messages, strict=True):
            for variables, message in zip(scopes.T, group, strict=True):
                start = add_rows(start, variables, _widened(message, start.shape[2]))
        return start

    def beliefs(self, messages: Messages) -> Float[Array, "variables batch labels"]:
        """Each variable's unary and all that it receives; not normalised."""
        return self._received(messages, self.unary)

    def to_factors(
        self, messages: Messages, unary: Array | None = None, *, mild: bool = False
    ) -> Messages:
        """Each variable's belief without what the factor itself sent.

        Where that was -inf it cannot be taken out again, and -inf is sent back. This changes no
        belief: every entry of the factor with that state was ruled out already.
        """
        beliefs = self._received(messages, self.unary if unary is None else unary)
        return [
            [
                beliefs.at[variables, :, : x.shape[2]].get(mode="promise_in_bounds")
                - (x if mild else zero_forbidden(x))
                for variables, x in zip(scopes.T, group, strict=True)
            ]
            for (scopes, _), group in zip(self.groups.values(), messages, strict=True)
        ]

    def to_variables(self, incoming: Messages, *, mild: bool = False) -> Messages:
        """Each factor, summed or maximised over its other variables."""

        def send(others: Array, matrix: Scaled) -> Array:
            if mild:
                return mild_log_product(jax.lax.collapse(others, 2), matrix)
            others = jax.lax.collapse(others, 2)[..., None]
            message = (
                (others + matrix.logs).max(2) if self._maximise else log_product(others, matrix, 2)
            )
            # The peak is differentiated too, or the tangents would grow round every cycle.
            message -= zero_forbidden(message.max(2, keepdims=True))
            # Hard constraints on cycles sharpen messages without end, but must not forbid.
            return jnp.where((message < _LEAST) & (message > -jnp.inf), _LEAST, message)

        return [
            [send(_joint(group, place), matrix) for place, matrix in enumerate(matrices)]
            for group, matrices in zip(incoming, self._matrices, strict=True)
        ]

    def step(self, messages: Messages, damping: float, *, mild: bool = False) -> Messages:
        """One iteration. Damping takes a weighted mean of the old and the new logs."""
        new = self.to_variables(self.to_factors(messages, mild=mild), mild=mild)
        if not damping:
            return new
        return jax.tree.map(lambda x, y: damping * x + (1 - damping) * y, messages, new)

    def run(self, iterations: int, damping: float) -> Messages:
        """The messages from factors after so many iterations."""

        def loop(mild: bool) -> Messages:
            step = jax.checkpoint(lambda x, _: (self.step(x, damping, mild=mild), None))
            return jax.lax.scan(step, self.uniform(), length=iterations)[0]

        if self._maximise or not self.groups:
            return loop(False)
        # Tables of a moderate range need none of the checks, which take half of an iteration.
        mild = jnp.array([x.mild() for matrices in self._matrices for x in matrices]).all()
        mild &= everywhere(self.unary.max(2) > -jnp.inf)
        return jax.lax.cond(mild, lambda: loop(True), lambda: loop(False))

    def bethe(self, messages: Messages) -> Float[Array, " batch"]:
        """The Bethe log-partition in its dual form, which is stationary in the messages."""
        # A constant in a message to a factor cancels. At a hub it is huge, so it is taken out, and
        # each factor's terms are cancelled against each other before they join the total.
        incoming = jax.tree.map(lambda x: x - peak(x, 2), self.to_factors(messages))
        parts = [logsumexp(self.beliefs(messages), 2)]
        for sent, received, matrices in zip(messages, incoming, self._matrices, strict=True):
            others = _joint(received, 0)
            rest = log_product(jax.lax.collapse(others, 2)[..., None], matrices[0], 2)
            overlaps = (logsumexp(x + y, 2) for x, y in zip(sent, received, strict=True))
            parts.append(logsumexp(rest + received[0], 2) - sum(map(zero_forbidden, overlaps)))
        return jnp.concatenate(parts).sum(0)

    def factor_beliefs(self, messages: Messages) -> dict[int, Array]:
        """The normalised beliefs of each group's factors."""
        pairs = zip(self.groups.items(), self.to_factors(messages), strict=True)
        return {
            number: softmax(table + _joint(received), tuple(range(2, table.ndim)))
            for (number, (_, table)), received in pairs
        }
