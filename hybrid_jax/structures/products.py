"""The product of two matrices of logs: a real matrix product wherever that is provably exact."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from hybrid_jax.structures.arrays import unrolled
from hybrid_jax.structures.logspace import (
    count,
    everywhere,
    log,
    logsumexp,
    peak,
    reciprocal,
    zero_forbidden,
)

_FEW_TERMS = 4096  # below which a matrix product and its check cost more than a sum on logs
_SHORT_AXIS = 8  # below which a sum is faster when it is written out
_MILD_POWER = 0.6  # a mild weight is above the smallest normal float to this power


class Scaled(NamedTuple):
    """Logs, and the same as exp(shift) * weights. Make it outside a loop that reuses it."""

    logs: Array
    weights: Array
    shift: Array

    @classmethod
    def of(cls, logs: Array, axis: int) -> "Scaled":
        """Ready to be summed along `axis`."""
        shift = peak(logs, axis)
        return cls(logs, jnp.exp(logs - shift), shift)

    def mild(self) -> Array:
        """Whether no weight is near underflow. Then neither is any product with it."""
        return _nowhere(~(self.weights > jnp.finfo(self.weights.dtype).tiny ** _MILD_POWER))


@jax.custom_jvp
def _log(x: Array) -> Array:
    return jnp.log(x)


_log.defjvps(lambda tangent, _, x: tangent * reciprocal(x))


def _contract(a: Array, b: Array, axis: int) -> Array:
    """(a * b).sum(axis) as a matrix product."""
    shape = np.broadcast_shapes(a.shape, b.shape)
    own = [[i for i, size in enumerate(x.shape) if size != 1] for x in (a, b)]
    kept = [i for i, size in enumerate(shape) if size != 1 and i != axis]
    result = jnp.einsum(a.squeeze(), own[0], b.squeeze(), own[1], kept, precision="highest")
    return result.reshape(shape[:axis] + shape[axis + 1 :])


def _term_by_term(a: Array, b: Array, axis: int) -> Array:
    """The exact sum. It never holds all the terms at once, nor does its derivative."""
    shift = zero_forbidden(jax.lax.stop_gradient(a + b).max(axis))

    @jax.checkpoint
    def add(total: Array, pair: tuple[Array, Array]) -> tuple[Array, None]:
        return total + jnp.exp(pair[0] + pair[1] - shift), None

    pairs = jnp.moveaxis(a, axis, 0), jnp.moveaxis(b, axis, 0)
    return log(jax.lax.scan(add, jnp.zeros_like(shift), pairs)[0]) + shift


def log_product(a: Array, b: Array | Scaled, axis: int) -> Array:
    """logsumexp(a + b, axis), for arrays of one rank that broadcast along the other axes.

    Underflow can take at most `tiny` from each term of the product of the exponentials. So an
    entry that is far above that is right, as is one whose terms are all forbidden. If any other
    turns up, the sum is taken again on logs.
    """
    logs = b.logs if isinstance(b, Scaled) else b
    terms, size = math.prod(np.broadcast_shapes(a.shape, logs.shape)), a.shape[axis]
    exponentials = a.size + (0 if isinstance(b, Scaled) else logs.size) + terms // max(size, 1)
    if terms < _FEW_TERMS or terms < 2 * exponentials:
        return logsumexp(a + logs, axis)
    left, right = Scaled.of(a, axis), b if isinstance(b, Scaled) else Scaled.of(b, axis)
    product, limits = _contract(left.weights, right.weights, axis), jnp.finfo(a.dtype)
    safe = product > size * float(limits.tiny) / float(limits.eps)
    fast = jnp.where(safe, _log(jnp.where(safe, product, 1)), -jnp.inf)
    fast += (left.shift + right.shift).squeeze(axis)

    def only_forbidden_were_lost() -> Array:
        one, other = (jnp.where(x > -jnp.inf, 1.0, 0.0) for x in (a, logs))
        return _nowhere(~safe & (_contract(one, other, axis) > 0))

    certified = jax.lax.cond(_nowhere(~safe), lambda: True, only_forbidden_were_lost)
    exact = jax.checkpoint(lambda a, b: _term_by_term(a, b, axis))
    return jax.lax.cond(certified, lambda: fast, lambda: exact(a, logs))


def mild_log_product(a: Array, b: Scaled) -> Array:
    """`log_product` of a [..., from] and a mild b [..., from, to], up to a constant in each row.

    Each row of `a` must have a finite entry.
    """
    if a.ndim > 2 and math.prod(b.weights.shape[:-2]) == 1:  # XLA is faster on plain matrices
        shared = jax.tree.map(lambda x: x.reshape(1, *x.shape[-2:]), b)
        result = mild_log_product(jax.lax.collapse(a, 0, -1), shared)
        return result.reshape(*a.shape[:-1], result.shape[-1])
    if a.shape[-1] < _SHORT_AXIS:
        weights = jnp.exp(a - unrolled(jnp.maximum, a, -1)[..., None])
        product = unrolled(jnp.add, weights[..., None] * b.weights, -2)
    else:
        product = _contract(jnp.exp(a - a.max(-1, keepdims=True))[..., None], b.weights, a.ndim - 1)
    return _log(product) + (b.shift - peak(b.shift, -1))[..., 0, :]


def _nowhere(flags: Array) -> Array:
    return everywhere(count(flags) == 0)
