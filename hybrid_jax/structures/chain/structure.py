"""`Chain`: validation, scoring, and the bridge to the recursions."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from hybrid_jax.schemes import TagSet
from hybrid_jax.structures import backends, checks, traceback
from hybrid_jax.structures.arrays import (
    flatten,
    label_rows,
    nonempty,
    pick,
    unflatten,
    with_rank,
    with_ranks,
)
from hybrid_jax.structures.backends.derivatives import differentiable
from hybrid_jax.structures.calls import public
from hybrid_jax.structures.chain import derivatives, exact, spans
from hybrid_jax.structures.chain.trellis import Trellis
from hybrid_jax.structures.logspace import (
    common_offset,
    freeze_forbidden,
    logsumexp,
    spoil,
    zero_forbidden,
)
from hybrid_jax.structures.protocol import Structure


class Chain(Structure):
    """A linear-chain distribution, given by log-potentials (Lafferty et al. 2001).

    score(y) = start[y_1] + sum_t unary[t, y_t] + sum_t pairwise[t - 1, y_{t-1}, y_t] + end[y_T]

    Args:
        unary: [..., T, K].
        pairwise: indexed [from, to]; broadcasts to [..., T - 1, K, K]. One table for everything is
            [K, K], and a table per example is [B, 1, K, K].
        start: broadcasts to [..., K].
        end: broadcasts to [..., K].
        mask: bool [..., T]. The chain is that of the kept positions alone.
        lengths: int [...], in place of `mask`.
        algorithm: the name of a back end for this chain alone, such as "parallel". "auto" takes
            the one in use (see `backends.use`), as does "sequential" unless that is "parallel".

    A potential of -inf forbids exactly, as does False in a boolean one. Batch axes broadcast
    across the arguments.

    >>> Chain(jnp.zeros((4, 10, 3)), jnp.zeros((3, 3))).shape
    (4, 10, 3)
    """

    potential_fields = ("unary", "pairwise", "start", "end")
    data_fields = ("mask",)
    static_fields = ("algorithm",)
    padded_axes: ClassVar = {
        "unary": "positions labels",
        "pairwise": "edges labels labels",
        "mask": "positions",
    }
    has_fallback = True

    def __init__(
        self,
        unary: ArrayLike,
        pairwise: ArrayLike,
        start: ArrayLike | None = None,
        end: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
        *,
        algorithm: str = "auto",
    ) -> None:
        if algorithm not in (known := ("auto", "sequential", *backends.NAMES)):
            raise ValueError(f"algorithm must be one of {known}, not {algorithm!r}.")
        self.algorithm = algorithm
        unary, pairwise, start, end = checks.as_floats(
            unary, pairwise, checks.or_zero(start), checks.or_zero(end)
        )
        if unary.ndim < 2 or unary.shape[-1] == 0:
            raise ValueError(f"unary has shape {unary.shape}, which does not fit (..., T, K).")
        if mask is not None and lengths is not None:
            raise ValueError("Give mask or lengths, not both.")
        batch, (positions, labels) = unary.shape[:-2], unary.shape[-2:]
        edges = (max(positions - 1, 0), labels, labels)
        batch = checks.batch_shape("pairwise", pairwise.shape, batch, edges)
        batch = checks.batch_shape("start", start.shape, batch, (labels,))
        batch = checks.batch_shape("end", end.shape, batch, (labels,))
        if mask is not None:
            mask = checks.as_mask("mask", mask)
            batch = checks.batch_shape("mask", mask.shape, batch, (positions,), exact=True)
        if lengths is not None:
            batch, unary, mask = checks.apply_lengths(lengths, batch, unary, 2, pairwise)

        # Every array has all the batch axes, so that `vmap(Chain)` stacks them in step.
        rank = len(batch)
        self.unary, self.pairwise, self.start, self.end = with_ranks(
            (unary, rank + 2), (pairwise, rank + 3), (start, rank + 1), (end, rank + 1)
        )
        self.mask = None if mask is None else with_rank(mask, rank + 1)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self._broadcast_batch(self.unary.ndim - 2), *self.unary.shape[-2:])

    def add_unary(self, term: Float[Array, "*#batch #positions labels"]) -> Self:
        return self.replace(unary=checks.plus(self.unary, term))

    def factor_shapes(self) -> Sequence[tuple[int, ...]]:
        *batch, positions, labels = self.shape
        return [(*batch, max(positions - 1, 0), labels, labels)]

    def add_factors(self, terms: Sequence[Array]) -> Self:
        (term,) = terms
        return self.replace(pairwise=checks.plus(self.pairwise, term))

    def span_marginals(self, tags: TagSet, max_length: int) -> Array:
        marginals = nonempty(flatten(self.marginals(), self.shape[:-2], self.shape[-2:]))
        result = spans.span_marginals(self._trellis(), marginals, tags, max_length)
        return result[:, : self.shape[-2]].reshape(*self.shape[:-1], *result.shape[2:])

    def log_marginals(self, labels: Int[Array, "*batch positions"]) -> Array:
        trellis = self._trellis()
        joint = exact.forward(trellis).values + exact.backward(trellis).values
        joint -= zero_forbidden(logsumexp(joint, -1, keepdims=True))
        example, rows = label_rows(self.shape[:-2], labels)
        picked = pick(joint, example[:, None], jnp.arange(rows.shape[1])[None], rows)
        return unflatten(picked, labels.shape)

    def score(self, labels: Int[Array, "*batch positions"]) -> Float[Array, "*batch"]:
        example, rows = label_rows(self.shape[:-2], labels)
        return _score(self._trellis(), example, rows).reshape(labels.shape[:-1])

    def log_partition(self) -> Float[Array, "*batch"]:
        return derivatives.log_partition(self._backend, self._trellis()).reshape(self.shape[:-2])

    def argmax(self) -> Int[Array, "*batch positions"]:
        labels = backends.run("chain_argmax", self._for_ranking(), backend=self._backend)
        return unflatten(labels, self.shape[:-1])

    def top_k(self, k: int) -> Int[Array, "k *batch positions"]:
        labels = backends.run("chain_top_k", self._for_ranking(), backend=self._backend, k=k)
        return unflatten(labels.swapaxes(0, 1), self.shape[:-1])

    def sample(self, key: PRNGKeyArray, n: int) -> Int[Array, "n *batch positions"]:
        trellis = jax.lax.stop_gradient(self._trellis())
        batch, positions, _ = trellis.unary.shape
        uniforms = traceback.uniforms(key, n, positions, batch).transpose(2, 0, 1)
        labels = backends.run("chain_sample", trellis, uniforms, backend=self._backend)
        return unflatten(labels.swapaxes(0, 1), self.shape[:-1])

    @property
    def _backend(self) -> str:
        if self.algorithm == "auto":
            return backends.chosen()
        if self.algorithm == "sequential":
            return "auto" if backends.chosen() == "parallel" else backends.chosen()
        return self.algorithm

    def _for_ranking(self) -> Trellis:
        """Without any offset on a whole table, which would drown the other scores."""
        trellis = jax.lax.stop_gradient(self._trellis())
        return trellis._replace(pairwise=trellis.pairwise - common_offset(trellis.pairwise, (2, 3)))

    def _trellis(self) -> Trellis:
        *batch, positions, size = self.shape
        edges = self.pairwise.shape[-3]
        unary = flatten(self.unary, batch, (positions, size))
        pairwise = flatten(self.pairwise, batch, (edges, size, size), shared=True)
        start = flatten(self.start, batch, (size,), shared=True)
        end = flatten(self.end, batch, (size,), shared=True)
        mask = None
        if self.mask is not None or positions == 0:
            mask = nonempty(flatten(self.kept(), batch, (positions,)))
            unary = jnp.where(mask[..., None], nonempty(unary), 0)
        potentials = unary, nonempty(pairwise), start, end
        trellis = Trellis(*map(freeze_forbidden, potentials), mask)  # type: ignore[call-arg]
        if mask is None and positions > 1:
            return trellis
        linked = nonempty(trellis.linked()[:, 1:])
        unused = tuple(axis for axis in (0, 1) if trellis.pairwise.shape[axis] == 1)
        used = linked.any(unused, keepdims=True)[..., None, None]
        return trellis._replace(pairwise=jnp.where(used, trellis.pairwise, 0))


def _score(
    trellis: Trellis, example: Int[Array, " rows"], labels: Int[Array, "rows positions"]
) -> Float[Array, " rows"]:
    """The score of each row of labels under the example that it belongs to."""
    _, positions, size = trellis.unary.shape
    row, position = example[:, None], jnp.arange(positions)[None]

    def rows(x: Array) -> Array:
        return x[example] if len(x) > 1 else x

    kept, linked = rows(trellis.kept()), rows(trellis.linked())
    outside = (labels < 0) | (labels >= size)
    labels = jnp.where(outside, 0, labels)
    if trellis.mask is None:
        previous = labels[:, :-1]
    else:
        last_kept = jax.lax.cummax(jnp.where(kept, position, 0), axis=1)
        previous = jnp.take_along_axis(labels, last_kept[:, :-1], 1, mode="promise_in_bounds")

    first, last = map(rows, trellis.ends())
    nodes = pick(trellis.unary, row, position, labels)
    nodes += jnp.where(first, pick(trellis.start, row, labels), 0)
    nodes += jnp.where(last, pick(trellis.end, row, labels), 0)
    edges = pick(trellis.pairwise, row, position[:, :-1], previous, labels[:, 1:])
    total = nodes.sum(1) + jnp.where(linked[:, 1:], edges, 0).sum(1)
    return spoil(freeze_forbidden(total), trellis.invalid()[example] | (outside & kept).any(1))


class ForwardBackward(NamedTuple):
    """At every kept position, log_alpha + log_beta = log(marginals) + log_partition."""

    log_alpha: Float[Array, "*batch positions labels"]
    log_beta: Float[Array, "*batch positions labels"]
    marginals: Float[Array, "*batch positions labels"]
    log_partition: Float[Array, "*batch"]


@public("batch positions labels, " * 3 + "batch")
def forward_backward(chain: Chain) -> ForwardBackward:
    """The textbook's forward and backward messages. For the marginals alone, `marginals` is faster.

    Args:
        chain: A `Chain` of T positions and K labels.

    Returns:
        `log_alpha`, `log_beta` and `marginals`, each [*batch, T, K] and 0 under the mask, and
        `log_partition` [*batch]. `log_alpha[t]` sums over everything up to and including
        `unary[t]`, and `log_beta[t]` over the rest, `end` included.

    >>> round(forward_backward(Chain(np.zeros((2, 2)), 0.0)).log_alpha.item(1, 0), 3)
    0.693
    """
    if not isinstance(chain, Chain):
        raise TypeError(f"forward_backward takes a Chain, not a {type(chain).__name__}.")
    trellis = chain._trellis()
    # Both passes fold `end` into the last position; here it belongs to beta alone.
    open_ended = exact.forward(trellis._replace(end=jnp.zeros_like(trellis.end)))
    beta = exact.backward(trellis)
    end = jnp.where(trellis.ends()[1][..., None], trellis.end[:, None], 0)
    beta = beta._replace(values=beta.values + end)
    after = jax.lax.cumsum(jnp.pad(beta.shifts[:, 1:], ((0, 0), (0, 1))), 1, reverse=True)

    def finish(x: Array) -> Array:
        x = spoil(freeze_forbidden(x), trellis.invalid()[:, None, None])
        x = jnp.where(trellis.kept()[..., None], x, 0)
        return x[:, : chain.shape[-2]].reshape(chain.shape)

    return ForwardBackward(
        finish(open_ended.values + open_ended.shifts.cumsum(1)[..., None]),
        finish(beta.values + after[..., None]),
        finish(exact.marginals(trellis, open_ended, beta)),
        chain.log_partition(),
    )


@public("batch positions labels")
def filtered(chain: Chain) -> Float[Array, "*batch positions labels"]:
    """The probability of each label given only the potentials up to its position.

    Args:
        chain: A `Chain` of T positions and K labels. Its `end` is left out.

    Returns:
        The probabilities, [*batch, T, K], which are 0 under the mask.

    >>> round(filtered(Chain(np.log([[1.0, 3.0], [9.0, 1.0]]), np.eye(2))).item(0, 1), 3)
    0.75
    """
    trellis = chain._trellis()
    trellis = trellis._replace(end=jnp.zeros_like(trellis.end))
    result = differentiable("chain_filtered", chain._backend, trellis)
    result = jnp.where(trellis.kept()[..., None], result, 0)
    return result[:, : chain.shape[-2]].reshape(chain.shape)
