"""Several models' distributions over the same labellings, merged into one."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from hybrid_jax.structures.arrays import with_rank
from hybrid_jax.structures.protocol import Structure

Kind = TypeVar("Kind", bound=Structure)


def combine(structures: Iterable[Kind], weights: ArrayLike | Sequence[float] | None = None) -> Kind:
    """The structure whose log-potentials are the weighted mean of those of `structures`.

    Its distribution is the renormalised geometric mean of theirs: an ensemble that is still decoded
    exactly. What any of them forbids stays forbidden, even if its weight is 0.

    Args:
        structures: alike in everything but the values of their potentials. Under `jit`, an example
            whose masks or graphs differ becomes NaN; otherwise that is an error.
        weights: one for each structure, none negative. They are divided by their sum, and are equal
            by default.

    Returns:
        A structure of the same type and shape.

    >>> p, q = (hj.Chain(jnp.array([[0.0, x]]), jnp.zeros((2, 2))) for x in (1.0, 5.0))
    >>> combine([p, q], weights=[3, 1]).unary
    Array([[0., 2.]], dtype=float32)
    """
    members = list(structures)
    if not members:
        raise ValueError("structures is empty: there is nothing to combine.")
    for number, member in enumerate(members):
        _check_alike(members[0], member, f"structures[{number}]")
    result = _mean(members, _shares(weights, len(members)))
    for number, member in enumerate(members[1:], 1):
        for field in member.data_fields:
            differs = differs_in(members[0], member, field)
            if isinstance(differs, jax.core.Tracer):
                result = result.spoiled(differs)
            elif differs.any():
                raise ValueError(f"structures[{number}] and structures[0] differ in their {field}.")
    return result


def _check_alike(first: Structure, other: Structure, name: str) -> None:
    if not isinstance(other, Structure):
        raise TypeError(f"{name} is a {type(other).__name__}, which is not a structure.")
    if type(other) is not type(first):
        kinds = type(other).__name__, type(first).__name__
        raise TypeError(f"{name} is a {kinds[0]}, but structures[0] is a {kinds[1]}.")
    if other.shape != first.shape:
        raise ValueError(f"{name} has shape {other.shape}, which does not fit {first.shape}.")
    for field in first.static_fields:
        if getattr(other, field) != getattr(first, field):
            raise ValueError(f"{name} and structures[0] differ in their {field}.")


def differs_in(first: Structure, other: Structure, field: str) -> Bool[Array, "*#batch"] | np.bool_:
    """For each example, whether the two have different arrays in one of their data fields."""
    rank = len(first.shape) - 2
    ours, theirs = (
        [s.kept()] if field == "mask" else jax.tree.leaves(getattr(s, field))
        for s in (first, other)
    )
    if [x.shape[rank:] for x in ours] != [x.shape[rank:] for x in theirs]:
        return np.True_
    unequal = [(x != y).any(tuple(range(rank, x.ndim))) for x, y in zip(ours, theirs, strict=True)]
    return functools.reduce(operator.or_, unequal, np.False_)


def _shares(weights: ArrayLike | Sequence[float] | None, count: int) -> Float[Array, " count"]:
    weights = jnp.ones(count) if weights is None else jnp.asarray(weights, float)
    if weights.shape != (count,):
        raise ValueError(f"weights has shape {weights.shape}, which does not fit {(count,)}.")
    usable = (weights >= 0).all() & (weights.sum() > 0) & (weights.sum() < jnp.inf)
    if not isinstance(usable, jax.core.Tracer) and not usable:
        raise ValueError(f"weights must be finite, not negative and not all 0, but are {weights}.")
    return weights / jnp.where(usable, weights.sum(), jnp.nan)


@jax.jit
def _mean(members: list[Kind], shares: Float[Array, " members"]) -> Kind:
    def mean(*potentials: Array) -> Array:
        dtype, rank = jnp.result_type(*potentials), max(x.ndim for x in potentials)
        terms = []
        for x, share in zip(potentials, shares.astype(dtype), strict=True):
            # Only finite entries meet the weight, since 0 * -inf is NaN, in a gradient too.
            x = with_rank(x.astype(dtype), rank)
            finite = jnp.isfinite(x)
            terms.append(
                jnp.where(finite, share * jnp.where(finite, x, 0), jax.lax.stop_gradient(x))
            )
        return functools.reduce(jnp.add, terms)

    return members[0].map(mean, *members[1:])
