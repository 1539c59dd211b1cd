"""Sums of logs that keep each term's share, for gradients that are written by hand in a CPU kernel.

`exp` and `log` are spelled out for float32. LLVM takes XLA's own for one instruction each, and so
writes a short loop over them out a number at a time, at five times the cost. Nothing here is
differentiated, or given NaN or +inf.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from hybrid_jax.structures.kernels import larger
from hybrid_jax.structures.logspace import zero_forbidden

_BIAS, _MANTISSA_BITS = 127, 23  # of a float32
_VANISHING = -88.0  # the nearest power of two to exp of this is 2**-127, whose bits are those of 0
_ROOT_HALF_BITS = np.float32(math.sqrt(0.5)).view(np.int32)


def _exp(x: Array) -> Array:
    """For x <= 0: a power of two, times the [3/3] Padé approximant of the rest."""
    if x.dtype != jnp.float32:
        return jnp.exp(x)
    x = jnp.where(x > _VANISHING, x, _VANISHING)
    power = (x * (1 / math.log(2)) - 0.5).astype(jnp.int32)
    rest = x - power.astype(x.dtype) * math.log(2)
    even, odd = 120 + 12 * rest * rest, rest * (60 + rest * rest)
    scale = jax.lax.bitcast_convert_type((power + _BIAS) << _MANTISSA_BITS, x.dtype)
    return scale * (even + odd) / (even - odd)


def _log(x: Array) -> Array:
    """For x >= 1: that of a power of two, plus the series of 2 artanh for the rest. Finite at 0."""
    if x.dtype != jnp.float32:
        return jnp.log(x)
    bits = jax.lax.bitcast_convert_type(x, jnp.int32)
    power = (bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS
    rest = jax.lax.bitcast_convert_type(bits - (power << _MANTISSA_BITS), x.dtype)
    ratio = (rest - 1) / (rest + 1)
    square = ratio * ratio
    series = 2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7)))
    return power.astype(x.dtype) * math.log(2) + ratio * series


def log_add(terms: Sequence[Array]) -> tuple[Array, list[Array]]:
    """log(exp(a) + exp(b) + ...), and weights in proportion to what each term adds.

    >>> total, weights = log_add([jnp.log(jnp.array([2.0])), jnp.log(jnp.array([6.0]))])
    >>> [round(x.item(), 4) for x in (jnp.exp(total), *shared_out(jnp.ones(1), weights))]
    [8.0, 0.25, 0.75]
    """
    top = functools.reduce(larger, terms)
    weights = [_exp(x - zero_forbidden(top)) for x in terms]
    return _log(functools.reduce(jnp.add, weights)) + top, weights


def shared_out(amount: Array, weights: Sequence[Array]) -> list[Array]:
    """The amount in parts that are in proportion to the weights; all 0 where those are."""
    total = functools.reduce(jnp.add, weights)
    unit = amount / jnp.where(total == 0, 1, total)
    return [unit * weight for weight in weights]
