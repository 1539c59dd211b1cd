"""Loops that a CPU runs as one kernel.

XLA launches each operation of a loop's body by itself, often on another thread, and for a small
step that takes many times as long as the arithmetic. It compiles the very smallest loops whole.
`scan` asks for the same, by the attribute with which XLA marks those.

Such a loop cannot call a library. So its body must be free of matrix products, scatters, sorts and
JAX's own reductions, in whose place this module has others; and its derivative, which would
bring those back, is a plain loop.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
from jax.extend import core
from jaxtyping import Array, PyTree

from hybrid_jax.structures import backends, logspace

Function = TypeVar("Function", bound=Callable[..., PyTree])

# The attribute is not a documented one, so it is used only with releases of XLA that passed
# tests/structures/test_kernels.py.
TESTED_RELEASES = ("0.10.2", "0.12.2")

_LANES = 8  # the float32 numbers in one of XLA's SIMD vectors
_SHORTEST_LOOP = 32  # entries; LLVM does not vectorise a shorter loop

# What a kernel is known to be able to hold. A loop with anything else stays a plain one.
_OPERATIONS = frozenset(
    """abs add and argmax bitcast_convert_type broadcast_in_dim clamp concatenate
    convert_element_type copy div dynamic_slice dynamic_update_slice eq exp gather ge gt iota
    is_finite le log lt max min mul ne neg not optimization_barrier or pad reduce reduce_and
    reduce_or rem reshape rev select_n shift_left shift_right_arithmetic sign slice squeeze
    stop_gradient sub transpose unstack xor as_one_kernel custom_jvp_call jit scan while""".split()
)


def is_tested_release() -> bool:
    """Whether the installed XLA is one whose undocumented attributes and options were tested."""
    return jaxlib.__version__ in TESTED_RELEASES


def available(arrays: PyTree) -> bool:
    """Whether to take a kernel, for a recursion that does not go through `backends.run`."""
    wanted = jax.default_backend() == "cpu" and backends.chosen() != "reference"
    return wanted and possible(arrays)


def possible(arrays: PyTree) -> bool:
    """Whether a kernel could take these.

    It cannot exchange their parts between devices, nor pass `shard_map`'s check of what varies.
    """
    if not is_tested_release():
        return False
    types = map(jax.typeof, jax.tree.leaves(arrays))
    return all(
        (x.sharding.mesh.empty or x.sharding.mesh.are_all_axes_manual)
        and not x.manual_axis_type.varying
        for x in types
    )


@cache
def _marker() -> Callable[[Array], Array]:
    """Puts the attribute on the call that made an array, if this XLA will run it whole on a CPU.

    That is known only in lowering: `jit`'s own shardings do not show in the arrays' types, and an
    exported program may meet any release.
    """
    from jax.experimental.xla_metadata import set_xla_metadata
    from jax.interpreters import ad, batching, mlir

    def lower(context: Any, x: Any) -> Any:
        module = context.module_context
        partitioned = getattr(module.axis_context, "num_devices", 1) > 1
        if partitioned or module.lowering_parameters.for_export or "cpu" not in module.platforms:
            return [x]
        mark = partial(set_xla_metadata, xla_cpu_small_call="true", inlineable="false")
        return mlir.lower_fun(mark, multiple_results=False)(context, x)

    primitive = core.Primitive("as_one_kernel")
    primitive.def_impl(lambda x: x)
    primitive.def_abstract_eval(lambda x: x)
    batching.defvectorized(primitive)
    ad.primitive_jvps[primitive] = lambda x, change: (*x, *change)  # a derivative is no kernel
    mlir.register_lowering(primitive, lower, cacheable=False)
    return primitive.bind


def operations(jaxpr: core.Jaxpr) -> set[str]:
    """The names of the primitives in a program, at any depth."""
    names = {equation.primitive.name for equation in jaxpr.eqns}
    return names.union(*map(operations, core.subjaxprs(jaxpr)))


def as_one(function: Function) -> Function:
    """The function, as one kernel where that is `possible` and safe."""

    def call(*arguments: PyTree) -> PyTree:
        if not possible(arguments):
            return function(*arguments)
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        if not operations(traced.jaxpr) <= _OPERATIONS:
            return function(*arguments)

        @jax.jit
        def kernel(*operands: PyTree) -> PyTree:
            # XLA aborts on an operand that it finds no use for, so all of them are handed back.
            constants, arrays = operands = jax.lax.optimization_barrier(operands)
            return jax.core.eval_jaxpr(traced.jaxpr, constants, *arrays), operands

        # Nor may one be a constant, which XLA would copy into the kernel and so leave unused.
        results = kernel(*jax.lax.optimization_barrier((traced.consts, jax.tree.leaves(arguments))))
        results, _ = jax.lax.optimization_barrier(jax.tree.map(_marker(), results))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return cast(Function, call)


def scan(
    step: Callable[[PyTree, PyTree], PyTree],
    carry: PyTree,
    inputs: PyTree,
    *,
    reverse: bool = False,
) -> PyTree:
    """`jax.lax.scan`, as one kernel."""
    return as_one(partial(jax.lax.scan, step, reverse=reverse))(carry, inputs)


def in_turn(function: Callable[..., PyTree], *batches: PyTree) -> PyTree:
    """`function` of one example after another, as one kernel."""
    return as_one(partial(jax.lax.map, lambda example: function(*example)))(batches)


def fold(
    plus: Callable[[Array, Array], Array],
    term: Callable[..., Array],
    count: int,
    unroll: int = 12,
) -> Array:
    """term(0) + ... + term(count - 1), with the terms' entries side by side in the SIMD lanes.

    `unroll` terms should fit in the registers. XLA computes a short sum again for each use, unless
    it is what a loop carries to its next step.
    """
    unroll = unroll if count > 2 * unroll else True
    return jax.lax.fori_loop(1, count, lambda i, x: plus(x, term(i)), term(0), unroll=unroll)


def entry(x: Array, index: int | Array, axis: int) -> Array:
    """x at one index along an axis, which is kept."""
    return jax.lax.dynamic_index_in_dim(x, index, axis % x.ndim, allow_negative_indices=False)


def written(x: Array, part: Array, index: int | Array) -> Array:
    """x with a part of it replaced, from this index of its last axis on."""
    return jax.lax.dynamic_update_slice_in_dim(
        x, part, index, x.ndim - 1, allow_negative_indices=False
    )


def in_whole_vectors(size: int) -> int:
    """The next size whose loop is all SIMD. LLVM writes a short one out, a number at a time."""
    return max(size + -size % _LANES, _SHORTEST_LOOP)


def add_at(values: Array, indices: Array, size: int) -> Array:
    """`zeros((..., size)).at[..., indices].add(values)`, for a vector of indices in range."""

    def add(i: Array, sums: Array) -> Array:
        index = entry(indices, i, 0)[0]
        return written(sums, entry(sums, index, -1) + entry(values, i, -1), index)

    zeros = jnp.zeros_like(values, shape=(*values.shape[:-1], size))
    return jax.lax.fori_loop(0, len(indices), add, zeros)


def larger(a: Array, b: Array) -> Array:
    """The maximum in one instruction, which may lose a NaN."""
    return jax.lax.select(jax.lax.gt(a, b), a, b)


def total(x: Array, axis: int) -> Array:
    """The sum along an axis, which is kept."""
    return fold(jax.lax.add, lambda i: entry(x, i, axis), x.shape[axis])


def peak(x: Array, axis: int) -> Array:
    """As `logspace.peak`, but it may lose a NaN."""
    axis %= x.ndim
    # In a reduction along the lanes each comparison waits for the last, so they are halved first.
    while axis == x.ndim - 1 and (size := x.shape[-1]) > 2 * _LANES:
        half = -(-size // 2)
        x = larger(x[..., :half], x[..., size - half :])
    top = jax.lax.reduce(x, np.array(-np.inf, x.dtype), larger, (axis,))
    return jnp.expand_dims(jnp.where(top == -jnp.inf, 0, top), axis)


def argmax(x: Array, axis: int) -> Array:
    """The first index of the maximum; any index if there is a NaN."""

    def better(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        stays = jax.lax.ge(a[0], b[0])
        return jax.lax.select(stays, a[0], b[0]), jax.lax.select(stays, a[1], b[1])

    indices = jax.lax.broadcasted_iota(jnp.int32, x.shape, axis)
    worst = np.array(-np.inf, x.dtype), np.int32(0)
    return jax.lax.reduce((x, indices), worst, better, (axis,))[1]


class Loops(NamedTuple):
    """How a recursion's loop is run, with the reductions that a step of that loop may use."""

    fused: bool

    def scan(
        self,
        step: Callable[[PyTree, PyTree], PyTree],
        carry: PyTree,
        inputs: PyTree,
        *,
        reverse: bool = False,
    ) -> PyTree:
        """As `jax.lax.scan`."""
        return (scan if self.fused else cast(Any, jax.lax.scan))(
            step, carry, inputs, reverse=reverse
        )

    def peak(self, x: Array, axis: int) -> Array:
        """The maximum as a constant to subtract (0 where all is -inf), with `axis` kept."""
        return (peak if self.fused else logspace.peak)(x, axis)

    def argmax(self, x: Array, axis: int) -> Array:
        """The first index of the maximum."""
        return argmax(x, axis) if self.fused else jax.lax.argmax(x, axis, jnp.int32)

    def maximum(self, x: Array, axis: int) -> Array:
        """The maximum along an axis."""
        if not self.fused:
            return x.max(axis)
        return fold(larger, lambda i: entry(x, i, axis), x.shape[axis]).squeeze(axis)

    def logsumexp(self, x: Array, axis: int) -> Array:
        """log(sum(exp(x))) along an axis."""
        if not self.fused:
            return logspace.logsumexp(x, axis)
        shift = logspace.zero_forbidden(jnp.expand_dims(self.maximum(x, axis), axis))
        return (jnp.log(total(jnp.exp(x - shift), axis)) + shift).squeeze(axis)


PLAIN, FUSED = Loops(fused=False), Loops(fused=True)
