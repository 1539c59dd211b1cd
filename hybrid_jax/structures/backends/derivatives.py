"""Derivatives of what a back end computes, which is itself never differentiated.

The tangent of log Z is its gradient, which a back end supplies, times the potentials' tangents.
Any further derivative is taken through the reference's plain loops.
"""

from collections.abc import Callable
from functools import partial

import jax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float, PyTree

from hybrid_jax.structures.backends import choice
from hybrid_jax.structures.backends.dispatch import run


def _reference_jvp(task: str, problem: PyTree, change: PyTree) -> tuple[PyTree, PyTree]:
    """The reference's derivative, along just those arrays that change."""
    (leaves, tree), changes = jax.tree.flatten(problem), jax.tree.leaves(change)
    moving = {i: x for i, x in enumerate(changes) if not isinstance(x, SymbolicZero)}

    def result(moved: dict[int, Array]) -> PyTree:
        problem = jax.tree.unflatten(tree, [moved.get(i, x) for i, x in enumerate(leaves)])
        return getattr(choice.module("reference"), task)(problem)

    return jax.jvp(result, ({i: leaves[i] for i in moving},), (moving,))


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def differentiable(task: str, backend: str, problem: PyTree) -> PyTree:
    """A task's result from a back end, with the derivatives of the reference."""
    return run(task, problem, backend=backend)


@partial(differentiable.defjvp, symbolic_zeros=True)
def _differentiable_jvp(
    task: str, _: str, primals: PyTree, tangents: PyTree
) -> tuple[PyTree, PyTree]:
    return _reference_jvp(task, *primals, *tangents)


def keeping_its_rule(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Protect a function's custom derivative, for second derivatives taken through a `scan`.

    Differentiating a `scan` inlines the functions in its body, and so drops their custom rules,
    unless they stand in a checkpoint. It also removes one level of checkpoints, so there are two.
    """
    checkpoint = partial(jax.checkpoint, prevent_cse=False)
    return checkpoint(checkpoint(function))


def log_partition(recursion: str, problem: PyTree) -> Float[Array, " batch"]:
    """log Z of the recursion "graph", "lattice" or "segments", differentiable to any order."""
    return _log_partition(recursion, choice.chosen(), problem)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _log_partition(recursion: str, backend: str, problem: PyTree) -> Float[Array, " batch"]:
    return run(f"{recursion}_log_partition", problem, backend=backend)


@partial(_log_partition.defjvp, symbolic_zeros=True)
def _log_partition_jvp(
    recursion: str, backend: str, primals: PyTree, tangents: PyTree
) -> tuple[Array, Array]:
    (problem,), (change,) = primals, tangents
    changing = {
        name: x
        for name, x in change._asdict().items()
        if not all(isinstance(leaf, SymbolicZero) for leaf in jax.tree.leaves(x))
    }
    if not changing.keys() <= set(problem.POTENTIALS):  # such as the weights of a graph's arcs
        return _reference_jvp(f"{recursion}_log_partition", problem, change)
    both = partial(differentiable, f"{recursion}_gradient", backend)
    total, gradient = keeping_its_rule(both)(problem)
    terms = [(gradient[name] * x).sum(range(1, x.ndim)) for name, x in changing.items()]
    return total, sum(terms[1:], terms[0])
