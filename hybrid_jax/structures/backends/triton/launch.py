"""Calling a kernel from JAX: on the GPU, or with TRITON_INTERPRET=1 in Triton's interpreter."""

import inspect
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import ModuleType
from typing import Any

import jax
import numpy as np
import triton
import triton.language as tl
from jax.interpreters import partial_eval
from jaxtyping import Array
from numpy.typing import NDArray

Output = jax.ShapeDtypeStruct

_MOST_WARPS = 16  # which leaves each thread 128 registers
_COMPILER_OPTIONS = {
    "num_stages": 1,  # the kernels fetch ahead by themselves
    "enable_fp_fusion": True,
    # That of CUDA 12.9. JAX assembles the code, and its CUDA may be older than Triton's own.
    "ptx_version": 88,
}
_INTERPRETER = threading.Lock()  # it keeps its state in globals, and devices call it in parallel


def padded(size: int) -> int:
    """The size of a block that holds so many entries. Triton's blocks are powers of two."""
    return max(triton.next_power_of_2(size), 2)


def warps_for(entries: int, per_thread: int) -> int:
    """How many warps, of 32 threads, share a block. Fewer warps wait less for each other."""
    return min(max(entries // (32 * per_thread), 1), _MOST_WARPS)


def launch(
    kernel: triton.JITFunction,
    inputs: Sequence[Array],
    outputs: Sequence[Output],
    *,
    grid: tuple[int, ...],
    warps: int,
    **sizes: int,
) -> tuple[Array, ...]:
    """Run a kernel whose parameters are the inputs, the outputs and then the named sizes.

    Arrays are in row-major order. Whatever the kernel does not write of an output is undefined.
    """
    if triton.knobs.runtime.interpret:
        call = partial(_interpret, partial(kernel[grid], **sizes), outputs)
        return jax.pure_callback(call, tuple(outputs), *inputs)
    return _jax_triton().triton_call(
        *inputs,
        kernel=kernel,
        out_type=tuple(outputs),
        grid=grid,
        name=kernel.fn.__name__,
        backend_options={"num_warps": warps, **_COMPILER_OPTIONS},
        **sizes,
    )


@cache
def _jax_triton() -> ModuleType:
    """The library, mended where JAX has moved on since its last release.

    jax 0.12.2 gives a rule that removes dead code one more argument than jax-triton 0.4.1 takes,
    so no call can be lowered. JAX's default rule is right for kernels that only write outputs.
    """
    import jax_triton

    rules, call = partial_eval.dce_rules, jax_triton.triton_lib.triton_kernel_call_p
    current = inspect.signature(partial_eval.dce_jaxpr_closed_call_rule)
    if call in rules and len(inspect.signature(rules[call]).parameters) < len(current.parameters):
        del rules[call]
    return jax_triton


def _interpret(
    kernel: Callable[..., None], outputs: Sequence[Output], *inputs: Array
) -> tuple[NDArray[Any], ...]:
    # Outputs start as rubbish, as they do on a GPU, so that any use of an unwritten entry shows.
    results = [np.full(x.shape, np.nan if x.dtype.kind == "f" else 99, x.dtype) for x in outputs]
    arrays = [*(np.array(x, order="C") for x in inputs), *results]
    with _INTERPRETER, np.errstate(all="ignore"):
        kernel(*pointers_to(arrays))
    return tuple(results)


def pointers_to(arrays: Sequence[NDArray[Any]]) -> list[tl.tensor]:
    """The interpreter's own form of a pointer. To make one itself, it would need PyTorch."""
    from triton.runtime.interpreter import TensorHandle

    kinds = [tl.pointer_type(getattr(tl, x.dtype.name)) for x in arrays]
    return [
        tl.tensor(TensorHandle(np.array([x.ctypes.data], np.uint64), kind), kind)
        for x, kind in zip(arrays, kinds, strict=True)
    ]
