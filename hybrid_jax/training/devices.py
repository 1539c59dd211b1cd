"""Data parallelism: a batch has one part for each device, and each device runs the same code."""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import ArrayLike, PyTree

from hybrid_jax.nn.layers import AXIS
from hybrid_jax.structures.calls import quick_to_compile
from hybrid_jax.training import hosts

_SHARED, _SPLIT = PartitionSpec(), PartitionSpec(AXIS)


@cache
def _mesh() -> Mesh:
    return Mesh(np.array(jax.devices()), (AXIS,))


def count() -> int:
    """How many parts a batch has."""
    return _mesh().size


def _place(tree: PyTree, spec: PartitionSpec) -> PyTree:
    sharding = NamedSharding(_mesh(), spec)
    if hosts.alone():
        return jax.device_put(tree, sharding)

    def place(x: ArrayLike) -> jax.Array:
        if isinstance(x, jax.Array) and not x.is_fully_addressable:
            return x
        shape = np.shape(x) if spec == _SHARED else (count(), *np.shape(x)[1:])
        return jax.make_array_from_process_local_data(sharding, np.asarray(x), shape)

    return jax.tree.map(place, tree)


def replicate(tree: PyTree) -> PyTree:
    """A copy on every device."""
    return _place(tree, _SHARED)


def split(tree: PyTree) -> PyTree:
    """Each device's part of a batch, on that device. A host may give all parts, or its own."""
    return _place(tree, _SPLIT)


@cache
def _gather() -> Callable[[PyTree], PyTree]:
    return jax.jit(lambda tree: tree, out_shardings=NamedSharding(_mesh(), _SHARED))


def fetch(tree: PyTree) -> PyTree:
    """Every device's results, as NumPy arrays on every host."""
    return jax.device_get(tree if hosts.alone() else _gather()(split(tree)))


def spread(
    function: Callable[..., PyTree], *, quickly: bool = False
) -> Callable[[PyTree, PyTree], PyTree]:
    """Compile `function(shared, part)` to run on all the parts at once, and stack the results.

    `quickly` halves the time to compile on a CPU. It slows a network, but not a decoder.
    """
    options = quick_to_compile() if quickly else None

    def on_device(shared: PyTree, parts: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x[None], function(shared, _own(parts)))

    return _compiled(on_device, (_SHARED, _SPLIT), _SPLIT, compiler_options=options)


def spread_update(
    update: Callable[..., PyTree], *, deterministic: bool, quickly: bool = False
) -> Callable[..., PyTree]:
    """Compile `update(state, part, rates)`, which combines the parts itself over `AXIS`.

    There is one result, and it takes over the memory of `state`. `quickly` is as for `spread`.
    """
    options = quick_to_compile() if quickly else {}
    if deterministic and jax.devices()[0].platform == "gpu":
        options["xla_gpu_deterministic_ops"] = True
    return _compiled(
        lambda state, parts, rates: update(state, _own(parts), rates),
        (_SHARED, _SPLIT, _SHARED),
        _SHARED,
        donate_argnums=0,
        compiler_options=options,
    )


def _own(parts: PyTree) -> PyTree:
    return jax.tree.map(lambda x: x[0], parts)


def _compiled(
    function: Callable[..., PyTree],
    inputs: tuple[PartitionSpec, ...],
    output: PartitionSpec,
    **options: Any,
) -> Callable[..., PyTree]:
    mapped = jax.shard_map(
        function, mesh=_mesh(), in_specs=inputs, out_specs=output, check_vma=False
    )
    compiled = jax.jit(mapped, **options)
    return compiled if hosts.alone() else lambda *trees: compiled(*map(_place, trees, inputs))


class Compiled:
    """Spreads functions on demand, and compiles once for each name."""

    def __init__(self) -> None:
        self._functions: dict[Hashable, Callable[[PyTree, PyTree], PyTree]] = {}
        self._latest: dict[Hashable, tuple[PyTree, PyTree]] = {}  # an argument, and its result

    def __call__(
        self,
        name: Hashable,
        function: Callable[..., PyTree],
        *parts: PyTree,
        shared: PyTree = None,
        quickly: bool = True,
    ) -> PyTree:
        """`function(*part)` on every device, with `shared` as a first argument if it is given.

        `quickly` is as for `spread`, so a network's caller turns it off.
        """

        def call(shared: PyTree, part: tuple[PyTree, ...]) -> PyTree:
            # An accelerator would otherwise multiply in TF32 or bfloat16.
            with jax.default_matmul_precision("float32"):
                return function(*part) if shared is None else function(shared, *part)

        if name not in self._functions:
            self._functions[name] = spread(call, quickly=quickly)
        return self._functions[name](shared, parts)

    def once(self, name: Hashable, function: Callable[[PyTree], PyTree], parts: PyTree) -> PyTree:
        """The same, computed only once while several callers in turn ask about one batch."""
        latest = self._latest.get(name)
        if latest is None or latest[0] is not parts:
            latest = self._latest[name] = parts, self(name, function, parts)
        return latest[1]
