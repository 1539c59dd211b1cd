"""Arithmetic on logs in which -inf is exact, with derivative 0 at every order."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from hybrid_jax.structures.arrays import with_rank

Axes = int | tuple[int, ...]
_CACHED_ENTRIES = 2**18  # in the tables of the examples that are taken together


@jax.custom_jvp
def freeze_forbidden(x: Array) -> Array:
    """The identity, except that no derivative passes through an entry of -inf."""
    return x


@freeze_forbidden.defjvp
def _freeze_forbidden_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (tangent,) = primals, tangents
    return freeze_forbidden(x), jnp.where(x == -jnp.inf, 0, tangent)


def zero_forbidden(x: Array) -> Array:
    """Replace -inf by 0, for terms that are only ever weighed by their own probability."""
    return jnp.where(x == -jnp.inf, 0, x)


def is_invalid(x: Array) -> Bool[Array, "..."]:
    """True for NaN and +inf, which no log-potential may be."""
    return ~(x < jnp.inf)


def valid(x: Array) -> Array:
    """Zeros for NaN and +inf. Such an example is spoiled at the end, so NaN reaches no other."""
    return jnp.where(is_invalid(x), 0, x)


def spoil(x: Array, invalid: Bool[Array, "..."]) -> Array:
    """NaN where `invalid`. A product, so that the derivative is NaN too and not a plausible 0."""
    return x * jnp.where(invalid, jnp.nan, jnp.ones((), x.dtype))


def clip_value(x: Array) -> Array:
    """max(x, 0) with the derivatives of x, for quantities that only rounding makes negative."""
    return x - jax.lax.stop_gradient(jnp.where(x < 0, x, 0))


def unless_forbidden(loss: Array, score: Array) -> Array:
    """The loss of something with this score: +inf with gradient 0 if forbidden, NaN if invalid."""
    return spoil(jnp.where(score == -jnp.inf, jnp.inf, loss), is_invalid(score))


def excess(whole: Array, part: Array, *, clip: bool = True) -> Array:
    """whole - part as the loss of `part`. With `clip`, only rounding could make it negative."""
    whole = with_rank(whole, part.ndim)
    difference = zero_forbidden(whole) - zero_forbidden(part)
    loss = unless_forbidden(clip_value(difference) if clip else difference, part)
    return spoil(loss, is_invalid(whole))


def peak(x: Array, axis: Axes) -> Array:
    """The maximum as a constant to subtract (0 where all is -inf), with `axis` kept."""
    return zero_forbidden(jax.lax.stop_gradient(x).max(axis, keepdims=True))


def common_offset(x: Array, axis: Axes) -> Array:
    """The most that can be taken from all finite entries without making any of them larger.

    Unlike the peak, it costs no entry its precision, even where the peak turns out to be forbidden.
    """
    x = jax.lax.stop_gradient(x)
    least = jnp.where(x == -jnp.inf, jnp.inf, x).min(axis, keepdims=True)
    return zero_forbidden(jnp.minimum(jnp.maximum(least, 0), x.max(axis, keepdims=True)))


def count(flags: Bool[Array, "..."], axis: Axes | None = None) -> Array:
    """How many are true; among floats, because a CPU reduces booleans one at a time."""
    return jnp.where(flags, 1.0, 0.0).sum(axis)


def logsumexp(x: Array, axis: Axes, *, keepdims: bool = False) -> Array:
    """log(sum(exp(x)))."""
    shift = peak(x, axis)
    result = log(jnp.exp(x - shift).sum(axis, keepdims=True)) + shift
    return result if keepdims else result.squeeze(axis)


def log(p: Array) -> Array:
    """The log of a probability: -inf at 0, with derivative 0 there and not NaN."""
    return jnp.where(p == 0, -jnp.inf, jnp.log(jnp.where(p == 0, 1, p)))


@jax.custom_jvp
def reciprocal(x: Array) -> Array:
    """1 / x."""
    return 1 / x


@reciprocal.defjvp
def _reciprocal_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # The built-in rule forms x**-2, which overflows long before the derivative does.
    result = reciprocal(*primals)
    return result, -(tangents[0] * result) * result


def _exponentials(terms: tuple[Array, ...]) -> tuple[list[Array], Array, Array]:
    shift = zero_forbidden(jax.lax.stop_gradient(functools.reduce(jnp.maximum, terms)))
    weights = [jnp.exp(x - shift) for x in terms]
    total = functools.reduce(jnp.add, weights)
    return weights, total, log(total) + shift


@jax.custom_jvp
def log_add(*terms: Array) -> Array:
    """log(exp(a) + exp(b) + ...), entry by entry. Its gradient keeps only each term's share."""
    return _exponentials(terms)[2]


@log_add.defjvp
def _log_add_jvp(terms: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    weights, total, result = _exponentials(terms)
    scale = 1 / jnp.where(total == 0, 1, total)
    changes = ((weight * scale) * change for weight, change in zip(weights, tangents, strict=True))
    return result, functools.reduce(jnp.add, changes)


def softmax(x: Array, axis: Axes) -> Array:
    """exp(x), normalised; all 0 where all of x is -inf."""
    weights = jnp.exp(x - peak(x, axis))
    total = weights.sum(axis, keepdims=True)
    return weights / jnp.where(total == 0, 1, total)


def log_matmul(
    vector: Float[Array, "batch from"], table: Float[Array, "#batch from to"]
) -> Float[Array, "batch to"]:
    """log(exp(vector) @ exp(table)), for any range of either."""
    return in_blocks(lambda v, t: logsumexp(v[..., None] + t, -2), vector, table)


def in_blocks(function: Callable[..., Array], *arrays: Array) -> Array:
    """`function(*arrays)`, a few examples at a time if a table for each would not stay in cache.

    Each array has a leading batch axis, of size 1 where it is shared. The last is the table.
    """
    batch = max(map(len, arrays))
    block = max(_CACHED_ENTRIES // math.prod(arrays[-1].shape[1:]), 1)
    if batch <= block:
        return function(*arrays)

    @jax.checkpoint
    def example(index: Array) -> Array:
        return function(*(x[index if len(x) > 1 else 0] for x in arrays))

    return jax.lax.map(example, jnp.arange(batch), batch_size=block)


@jax.custom_batching.custom_vmap
def everywhere(flags: Bool[Array, "..."]) -> Bool[Array, ""]:
    """`flags.all()`, taken over the axes of any enclosing `vmap` too.

    A `cond` on a mapped predicate would run both of its branches.
    """
    return flags.all()


@everywhere.def_vmap
def _everywhere_mapped(size: int, mapped: list[bool], flags: Array) -> tuple[Array, bool]:
    return everywhere(flags), False
