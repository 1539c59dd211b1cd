"""Two ways of tracing that the recursions do not take as they are, and how each is taken away.

The recursions reshape, gather and loop freely, and choose their layout by the size of the batch.
Explicitly sharded arrays would need a sharding written on each of those operations, and
`jax.export` may give a batch no size at all.
"""

from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree

Function = Callable[[dict[str, PyTree]], PyTree]


def call(function: Function, arguments: dict[str, PyTree]) -> PyTree:
    """`function(arguments)`, which sees neither an explicit mesh axis nor a symbolic size."""
    types = [jax.typeof(x) for x in jax.tree.leaves(arguments)]
    for kind in types:
        if kind.sharding.mesh.explicit_axes:
            return _on_automatic_axes(function, arguments, kind.sharding.mesh)
    for size in (size for kind in types for size in kind.shape):
        if jax.export.is_symbolic_dim(size):
            return _example_by_example(function, arguments, size)
    return function(arguments)


def _unsharded(x: Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(x.shape, x.dtype)


def _on_automatic_axes(
    function: Function, arguments: dict[str, PyTree], mesh: jax.sharding.AbstractMesh
) -> PyTree:
    """Leave the sharding inside to XLA. A result is split like an argument's axis of its size."""
    splits: dict[int, Hashable] = {}
    for x in jax.tree.leaves(arguments):
        splits |= {n: axes for n, axes in zip(x.shape, jax.typeof(x).sharding.spec) if axes}  # noqa: B905

    def sharding(result: jax.ShapeDtypeStruct) -> NamedSharding:
        first = next((axis for axis, n in enumerate(result.shape) if n in splits), None)
        spec = (splits[n] if axis == first else None for axis, n in enumerate(result.shape))
        return NamedSharding(mesh, PartitionSpec(*spec))

    def inner(arguments: dict[str, PyTree]) -> PyTree:
        return call(function, arguments)

    automatic = mesh.update_axis_types(dict.fromkeys(mesh.explicit_axes, AxisType.Auto))
    with jax.sharding.use_abstract_mesh(automatic):
        results = jax.eval_shape(inner, jax.tree.map(_unsharded, arguments))
    with jax.sharding.use_abstract_mesh(mesh):
        shardings = jax.tree.map(sharding, results)
        relaxed = jax.sharding.auto_axes(inner, axes=mesh.explicit_axes, out_sharding=shardings)
        return relaxed(arguments)


def _example_by_example(function: Function, arguments: dict[str, PyTree], size: Any) -> PyTree:
    """Map over the batch axis of this symbolic size, so that the function sees a batch of one."""
    leaves, tree = jax.tree.flatten(arguments)
    axes = [x.shape.index(size) if size in x.shape else None for x in leaves]

    def on_copies(count: int, parts: list[Array], place: Array) -> PyTree:
        batched = (
            x if axis is None else jnp.stack([x] * count, axis)
            for x, axis in zip(parts, axes, strict=True)
        )
        given = jax.tree.unflatten(tree, batched)
        if "key" in given:  # or every example would draw the same random numbers
            given["key"] = jax.random.fold_in(given["key"], place)
        return call(function, given)

    def mapped(count: int) -> PyTree:
        each = jax.vmap(lambda parts, place: on_copies(count, parts, place), (axes, 0))
        return each(leaves, jnp.arange(size))

    def in_place(result: Array, doubled: jax.ShapeDtypeStruct) -> Array:
        """Put the mapped axis where the batch is: the axis that grows when the batch is doubled."""
        grown = [axis for axis, n in enumerate(doubled.shape) if n != result.shape[axis]]
        if len(grown) > 1 or (grown and result.shape[grown[0]] != 1):
            raise ValueError(f"Only a batch axis may have a symbolic size, and {size} is not one.")
        return result.swapaxes(0, grown[0])[0] if grown else result[0]

    return jax.tree.map(in_place, mapped(1), jax.eval_shape(lambda: mapped(2)))
