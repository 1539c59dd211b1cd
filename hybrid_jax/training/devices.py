"""Data parallelism: a batch has one part for each device, and each device runs the same code."""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import jax
import numpy as np
from flax.errors import ScopeParamNotFoundError, ScopeParamShapeError
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from hybrid_jax.errors import UserError
from hybrid_jax.nn.layers import AXIS
from hybrid_jax.training import hosts

_SHARED, _SPLIT = PartitionSpec(), PartitionSpec(AXIS)


@cache
def _mesh() -> Mesh:
    return Mesh(np.array(jax.devices()), (AXIS,))


def count() -> int:
    """How many parts a batch has."""
    return _mesh().size


def _place(tree: Any, spec: PartitionSpec) -> Any:
    sharding = NamedSharding(_mesh(), spec)
    if hosts.alone():
        return jax.device_put(tree, sharding)

    def place(x: Any) -> jax.Array:
        if isinstance(x, jax.Array) and not x.is_fully_addressable:
            return x
        shape = np.shape(x) if spec == _SHARED else (count(), *np.shape(x)[1:])
        return jax.make_array_from_process_local_data(sharding, np.asarray(x), shape)

    return jax.tree.map(place, tree)


def replicate(tree: Any) -> Any:
    """A copy on every device."""
    return _place(tree, _SHARED)


def split(tree: Any) -> Any:
    """Each device's part of a batch, on that device. A host may give all parts, or its own."""
    return _place(tree, _SPLIT)


@cache
def _gather() -> Callable[[Any], Any]:
    return jax.jit(lambda tree: tree, out_shardings=NamedSharding(_mesh(), _SHARED))


def fetch(tree: Any) -> Any:
    """Every device's results, as NumPy arrays on every host."""
    return jax.device_get(tree if hosts.alone() else _gather()(split(tree)))


def spread(
    function: Callable[[Any, Any], Any], *, updates: bool = False
) -> Callable[[Any, Any], Any]:
    """Compile `function(shared, part)` to run on all the parts at once, and stack the results.

    With `updates`, the function combines the parts itself over `AXIS`: there is one result, and it
    takes over the memory of `shared`.
    """

    def on_device(shared: Any, parts: Any) -> Any:
        result = function(shared, jax.tree.map(lambda x: x[0], parts))
        return result if updates else jax.tree.map(lambda x: x[None], result)

    mapped = jax.shard_map(
        on_device,
        mesh=_mesh(),
        in_specs=(_SHARED, _SPLIT),
        out_specs=_SHARED if updates else _SPLIT,
        check_vma=False,
    )
    compiled = jax.jit(mapped, donate_argnums=(0,) if updates else ())
    return (
        compiled
        if hosts.alone()
        else lambda shared, parts: compiled(replicate(shared), split(parts))
    )


class Compiled:
    """Spreads functions on demand, and compiles once for each name."""

    def __init__(self) -> None:
        self._functions: dict[Hashable, Callable[[Any, Any], Any]] = {}

    def __call__(
        self, name: Hashable, function: Callable[..., Any], *parts: Any, shared: Any = None
    ) -> Any:
        """`function(shared, *part)` on every device."""
        if name not in self._functions:
            self._functions[name] = spread(lambda shared, part: function(shared, *part))
        try:
            return self._functions[name](shared, parts)
        except (ScopeParamNotFoundError, ScopeParamShapeError) as error:
            raise UserError(
                f"The run's weights do not fit its config.yaml, which may have been edited: "
                f"{str(error).split(' (http')[0]}"
            ) from None
