"""The form in which the chain's recursions take their input, and how they lay it out."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from hybrid_jax.structures import kernels
from hybrid_jax.structures.logspace import count, is_invalid


class Trellis(NamedTuple):
    """A chain with one batch axis, at least one position, and zeros under the mask.

    The mask may have holes. Table t - 1 belongs to the edge that enters kept position t.
    """

    unary: Float[Array, "batch positions labels"]
    pairwise: Float[Array, "#batch #edges labels labels"]
    start: Float[Array, "#batch labels"]
    end: Float[Array, "#batch labels"]
    mask: Bool[Array, "batch positions"] | None

    NEVER_COPIED = "pairwise"  # type: ignore[misc]  # to make a `vmap`'s axis part of the batch

    def kept(self) -> Bool[Array, "#batch positions"]:
        """The mask, also where none was given."""
        return jnp.ones((1, self.unary.shape[1]), bool) if self.mask is None else self.mask

    def ends(self) -> tuple[Bool[Array, "#batch positions"], Bool[Array, "#batch positions"]]:
        """Marks on the first and on the last kept position."""
        size = self.unary.shape[1]
        position = jnp.arange(size)[None]
        if self.mask is None:
            return position == 0, position == size - 1
        first, last = (x.argmax(1, keepdims=True) for x in (self.mask, self.mask[:, ::-1]))
        return self.mask & (position == first), self.mask & (position == size - 1 - last)

    def linked(self) -> Bool[Array, "#batch positions"]:
        """The positions that an edge enters."""
        return self.kept() & ~self.ends()[0]

    def boundary(self) -> Float[Array, "#batch positions labels"]:
        """`start` and `end` as a unary term."""
        first, last = self.ends()
        start = jnp.where(first[..., None], self.start[:, None], 0)
        return start + jnp.where(last[..., None], self.end[:, None], 0)

    def invalid(self) -> Bool[Array, " batch"]:
        """The examples with NaN or +inf in a kept potential."""
        return (count(is_invalid(self.unary), (1, 2)) > 0) | self.invalid_links()

    def invalid_links(self) -> Bool[Array, " #batch"]:
        """The same, leaving out `unary`."""
        ends = (is_invalid(self.start) | is_invalid(self.end)).any(1) & self.kept().any(1)
        edges = is_invalid(self.pairwise).any((2, 3)) & self.linked()[:, 1:]
        return ends | edges.any(1)


class Layout(NamedTuple):
    """How the `loops` take arrays: time-major, with the batch or the labels last, in SIMD lanes."""

    batch_last: bool = False
    loops: kernels.Loops = kernels.PLAIN
    one_by_one: bool = False  # a CPU's library is slow at a batch of matrix products

    @property
    def labels(self) -> int:
        """The label axis."""
        return -2 if self.batch_last else -1

    def arrange(self, x: Array) -> Array:
        """[batch, time, ...] in this layout. A mask gains a label axis."""
        return jnp.moveaxis(x[..., None] if x.ndim == 2 else x, 0, -1 if self.batch_last else 1)

    def restore(self, x: Array) -> Array:
        """Back to [batch, time, ...]."""
        return jnp.moveaxis(x, -1 if self.batch_last else 1, 0)

    def by_example(self, x: Array) -> Array:
        """As [..., batch, labels]."""
        return x.mT if self.batch_last else x

    def transpose(self, tables: Array) -> Array:
        """Swap `from` and `to`."""
        return tables.swapaxes(self.labels, self.labels - 1)

    def total(self, x: Array) -> Array:
        """The sum over labels."""
        return (
            kernels.total(x, self.labels) if self.loops.fused else x.sum(self.labels, keepdims=True)
        )

    def peak(self, x: Array) -> Array:
        """The maximum over labels, to subtract."""
        return self.loops.peak(x, self.labels)

    def product(self, x: Array, table: Array) -> Array:
        """The sum over `from` of x[from] * table[from, to]."""
        if self.loops.fused:
            return self._fold(jnp.add, jnp.multiply, x, table)
        if table.shape[-3] == 1:
            return jnp.matmul(x, table[..., 0, :, :], precision="highest")
        return (x[..., None] * table).sum(-2)

    def max_product(self, x: Array, table: Array) -> Array:
        """The maximum over `from` of x[from] + table[from, to]."""
        if self.loops.fused:
            return self._fold(kernels.larger, jnp.add, x, table)
        return (x[..., None] + table).max(-2)

    def outer_sum(self, a: Array, b: Array) -> Float[Array, "batch labels labels"]:
        """The sum over time of a[from] * b[to]."""
        if self.one_by_one:
            product = partial(jnp.einsum, "ti,tj->ij", precision="highest")
            return jax.lax.map(lambda i: product(a[:, i], b[:, i]), jnp.arange(a.shape[1]))
        if not self.loops.fused:
            return jnp.einsum("tbi,tbj->bij", a, b, precision="highest")

        def term(time: Array) -> Array:
            first, second = (kernels.entry(x, time, 0)[0] for x in (a, b))
            return jnp.expand_dims(first, self.labels) * jnp.expand_dims(second, self.labels - 1)

        total = kernels.as_one(lambda: kernels.fold(jnp.add, term, len(a), unroll=6))()
        return jnp.moveaxis(total, -1, 0) if self.batch_last else total

    def _fold(
        self, plus: Callable[..., Array], times: Callable[..., Array], x: Array, table: Array
    ) -> Array:
        def term(label: Array) -> Array:
            row = kernels.entry(table, label, self.labels - 1).squeeze(self.labels - 1)
            return times(kernels.entry(x, label, self.labels), row)

        return kernels.fold(plus, term, x.shape[self.labels])

    def scan_edges(
        self,
        step: Callable[[PyTree, Array, PyTree], tuple[PyTree, PyTree]],
        carry: PyTree,
        tables: Float[Array, "#edges ..."],
        inputs: PyTree,
        *,
        reverse: bool = False,
        leaving: bool = False,
    ) -> tuple[PyTree, PyTree]:
        """Scan `step(carry, table entering this position, inputs)`; a shared table is not copied.

        With `leaving`, it is the table entering the next. Where there is none, any is given.
        """
        scan = self.loops.scan
        if len(tables) == 1:
            table = tables[0]
            return scan(lambda c, x: step(c, table, x), carry, inputs, reverse=reverse)
        padded = jnp.pad(tables, [(0, 1) if leaving else (1, 0)] + [(0, 0)] * (tables.ndim - 1))
        return scan(lambda c, x: step(c, *x), carry, (padded, inputs), reverse=reverse)
