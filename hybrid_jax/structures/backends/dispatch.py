"""Running a task on the chosen back end, under `vmap` too."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from hybrid_jax.structures.backends import choice


def run(
    task: str, problem: PyTree, *arrays: Array, backend: str | None = None, **options: int
) -> PyTree:
    """The result of a task, which has no derivative.

    Args:
        task: one of those that the package's docstring lists.
        problem: what the task takes.
        arrays: whatever else it takes, with the batch first.
        backend: by default the one in use.
        options: the task's static arguments.

    Returns:
        What the package's docstring lists for that task.

    >>> from hybrid_jax.structures.chain.trellis import Trellis
    >>> edges, ends = jnp.zeros((1, 1, 2, 2)), jnp.zeros((1, 2))
    >>> trellis = Trellis(jnp.eye(2)[None], edges, ends, ends, None)
    >>> jax.jit(lambda x: run("chain_argmax", x, backend="reference"))(trellis).tolist()
    [[0, 1]]
    """
    name = backend or choice.chosen()

    @jax.custom_batching.custom_vmap
    def call(*inputs: PyTree) -> PyTree:
        return _on_platform(task, name, options, False, *inputs)

    @call.def_vmap
    def mapped(size: int, varies: list[PyTree], *inputs: PyTree) -> tuple[PyTree, PyTree]:
        if _can_join(size, varies[0], inputs[0]):
            result = call(*_joined(size, tuple(varies), inputs))
            result = jax.tree.map(lambda x: x.reshape(size, len(x) // size, *x.shape[1:]), result)
        else:
            axes = jax.tree.map(lambda x: 0 if x else None, tuple(varies))
            result = jax.vmap(partial(_on_platform, task, name, options, True), axes)(*inputs)
        return result, jax.tree.map(lambda _: True, result)

    return call(problem, *arrays)


def has_own(name: str, backend: str) -> bool:
    """Whether a back end has a function of this name; for "auto", on any platform."""
    backends = choice.AUTOMATIC.values() if backend == "auto" else [backend]
    return any(hasattr(choice.module(x), name) for x in backends)


def own_or(plain: Callable[..., PyTree], name: str, backend: str) -> Callable[..., PyTree]:
    """A back end's own version of a function, with `plain` for whatever that does not take."""
    if not has_own(name, backend):
        return plain

    def on(backend: str, *inputs: PyTree) -> PyTree:
        own = getattr(choice.module(backend), name, None)
        result = own(*inputs) if own else None
        return plain(*inputs) if result is None else result

    return partial(_chosen, on, backend)


def _on_platform(
    task: str, name: str, options: dict[str, int], mapped: bool, *inputs: PyTree
) -> PyTree:
    def on(name: str, *inputs: PyTree) -> PyTree:
        backend, result = choice.module(name), None
        if hasattr(backend, task) and (not mapped or getattr(backend, "MAPPABLE", False)):
            result = getattr(backend, task)(*inputs, **options)
        return on("reference", *inputs) if result is None else result

    return _chosen(on, name, *inputs)


def _chosen(on: Callable[..., PyTree], name: str, *inputs: PyTree) -> PyTree:
    """`on(name, *inputs)`, where "auto" gives way to the platform's back end."""
    if name != "auto":
        return on(name, *inputs)
    own = {platform: partial(on, name) for platform, name in choice.AUTOMATIC.items()}
    return jax.lax.platform_dependent(*inputs, default=partial(on, "reference"), **own)


def _can_join(size: int, varies: PyTree, problem: PyTree) -> bool:
    """Whether the mapped axis can become part of the batch without a large array being copied."""
    if jax.export.is_symbolic_dim(size) or size == 0:
        return False
    name = getattr(problem, "NEVER_COPIED", None)
    return name is None or not (getattr(varies, name) or len(getattr(problem, name)) > 1)


def _joined(
    size: int, varies: tuple[PyTree, ...], inputs: tuple[PyTree, ...]
) -> tuple[PyTree, ...]:
    """The inputs with a batch that is `size` times as large, so that loops are as fast as ever."""
    batch = jax.tree.leaves(inputs)[0].shape[int(jax.tree.leaves(varies)[0])]
    shared = jax.tree_util.GetAttrKey(getattr(inputs[0], "NEVER_COPIED", ""))

    def join(path: jax.tree_util.KeyPath, x: Array, varies: bool) -> Array:
        if path[-1] == shared:
            return x
        x = x if varies else x[None]
        return jax.lax.collapse(jnp.broadcast_to(x, (size, batch, *x.shape[2:])), 0, 2)

    return jax.tree.map_with_path(join, inputs, varies)
