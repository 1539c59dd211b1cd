"""Padding the arguments of a call to one of a few sizes, and cutting its results back.

A mask makes padding exact. Arrays are described by the names of their last axes, as in
"batch positions labels", of which those in `Sizes` are padded. The work is done on the host, since
on a device it would itself be compiled for every length.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PyTree

from hybrid_jax.structures.protocol import Structure

Sizes = dict[str, int]  # of "batch", "positions" and "transcript", where a call has them

_SHORTEST = 16  # a length is padded to at least this
_SMALL = 2**16  # up to this many numbers in an array, compiling costs far more than padding
_ONE_MORE = {"edges": ("positions", -1), "places": ("transcript", 1)}  # axes that follow another


class Misfit(Exception):
    """The arguments do not have the shapes described, which the function itself will explain."""


class Firsts:
    """The sizes with which each kind of argument first came. A script may never bring others."""

    def __init__(self) -> None:
        self._sizes: dict[Any, Sizes] = {}

    def is_first(self, argument: Any, sizes: Sizes) -> bool:
        """Whether these are the first sizes seen for this type, rank and number of labels."""
        shape = np.shape(argument)
        return self._sizes.setdefault((type(argument), len(shape), shape[-1]), sizes) == sizes


def rounded(sizes: Sizes, entries: int) -> Sizes:
    """Powers of two for a call on this few entries, and otherwise four sizes for each doubling."""

    def up(size: int) -> int:
        leading_bits = 0 if entries <= _SMALL else 3  # of the size, which are not rounded away
        step = 1 << max((size - 1).bit_length() - leading_bits, 0)
        return -(-size // step) * step

    return {name: up(n if name == "batch" else max(n, _SHORTEST)) for name, n in sizes.items()}


def sizes_of(arguments: Mapping[str, Any], axes: Mapping[str, str]) -> Sizes:
    """The sizes that can be padded. A batch is padded only if it has one axis, of two or more."""
    sizes: Sizes = {}
    structures = [x for x in arguments.values() if isinstance(x, Structure)]
    if structures:
        if any("padded_axes" not in vars(type(x)) for x in structures):
            raise Misfit
        *batch, sizes["positions"], _ = structures[0].shape
        sizes["batch"] = batch[0] if len(batch) == 1 else 1
    for name, described in axes.items():
        if name in arguments and not structures:
            shape = np.shape(arguments[name])
            if len(shape) != len(described.split()):
                raise Misfit
            sizes = dict(zip(described.split(), shape, strict=True)) | sizes
    if 0 in sizes.values():
        raise Misfit
    padded = ("positions", "transcript", *(["batch"] if sizes.get("batch", 1) > 1 else []))
    return {name: sizes[name] for name in padded if name in sizes}


def _size(sizes: Sizes, axis: str) -> int | None:
    name, more = _ONE_MORE.get(axis, (axis, 0))
    return sizes[name] + more if name in sizes else None


def _padded(x: Any, described: str, sizes: Sizes, wanted: Sizes, shared: bool) -> Array:
    """With zeros. If the array may be `shared`, an axis of size 1 is taken as broadcast."""
    traced = isinstance(x, jax.core.Tracer)
    x = x if traced else np.asarray(x)
    shape = list(x.shape)
    for axis, name in zip(range(x.ndim - 1, -1, -1), reversed(described.split()), strict=False):
        if (size := _size(sizes, name)) is None:
            continue
        if shared and shape[axis] == 1 and name in ("batch", "edges"):
            continue
        if shape[axis] != size:
            raise Misfit
        shape[axis] = _size(wanted, name)
    if traced:
        return jnp.pad(x, [(0, new - old) for old, new in zip(x.shape, shape, strict=True)])
    result = np.zeros(shape, x.dtype)
    result[tuple(map(slice, x.shape))] = x
    return result  # type: ignore[return-value]


def _padded_structure(structure: Structure, sizes: Sizes, wanted: Sizes) -> Structure:
    rank, events = len(structure.shape) - 2, type(structure).padded_axes  # type: ignore[attr-defined]
    if "batch" in sizes and rank != 1:
        raise Misfit
    if structure.mask is None:
        structure = structure.replace(mask=np.ones((1,) * rank + structure.shape[-2:-1], bool))
    fields = {}
    for name in structure.potential_fields + structure.data_fields:
        if (x := getattr(structure, name)) is not None:
            event = events.get(name, "_ " * (x.ndim - rank))
            fields[name] = _padded(x, f"batch {event}", sizes, wanted, shared=True)
    return structure.replace(**fields)


def pad(
    arguments: Mapping[str, Any], axes: Mapping[str, str], sizes: Sizes, wanted: Sizes
) -> dict[str, Any]:
    """The arguments at the `wanted` sizes. Padded examples are empty."""
    padded = dict(arguments)
    shared = any(isinstance(x, Structure) for x in arguments.values())
    for name, x in arguments.items():
        if isinstance(x, Structure):
            padded[name] = _padded_structure(x, sizes, wanted)
        elif name in axes:
            padded[name] = _padded(x, axes[name], sizes, wanted, shared)
    return padded


def keep_out_of_range(lengths: ArrayLike, size: int) -> Array:
    """Lengths past `size` would be in range after padding, so they are made negative."""
    lengths = np.asarray(lengths)
    if not np.issubdtype(lengths.dtype, np.integer):
        raise Misfit
    return np.where(lengths > size, -1, lengths.astype(np.int64))  # type: ignore[return-value]


def cut(results: PyTree, described: str, sizes: Sizes, device: Any) -> PyTree:
    """The results without their padding. Commas separate the descriptions of different ones."""

    def one(x: Array, names: str) -> Array:
        own = names.split()[::-1][: x.ndim][::-1]  # an unbatched result lacks the first
        index = (..., *(slice(_size(sizes, name)) for name in own))
        if isinstance(x, jax.core.Tracer):
            return x[index]
        return jax.device_put(np.asarray(x)[index].copy(), device)

    leaves, tree = jax.tree.flatten(results)
    descriptions = described.split(",") if "," in described else [described] * len(leaves)
    return jax.tree.unflatten(tree, map(one, leaves, descriptions))
