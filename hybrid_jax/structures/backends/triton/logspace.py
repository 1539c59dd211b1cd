"""Arithmetic on logs inside a kernel, in which -inf is exact. Sums run over a block's first axis.

Triton spreads the last axis over a warp's threads, so such a sum stays mostly within a thread.
"""

import triton
import triton.language as tl

NEVER = tl.constexpr(float("-inf"))


@triton.jit
def zero_forbidden(x: tl.tensor) -> tl.tensor:
    """Replace -inf by 0."""
    return tl.where(x == NEVER, 0.0, x)


@triton.jit
def peak(x: tl.tensor) -> tl.tensor:
    """The maximum, as something to subtract: 0 where all is -inf."""
    return zero_forbidden(tl.max(x, 0))


@triton.jit
def logsumexp(terms: tl.tensor) -> tl.tensor:
    """log(sum(exp(terms))) of each column."""
    top = peak(terms)
    return top + tl.log(tl.sum(tl.exp(terms - top[None, :]), 0))


@triton.jit
def log_add(a: tl.tensor, b: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """log(exp(a) + exp(b)), and the share that each term has of that sum."""
    top = zero_forbidden(tl.maximum(a, b))
    first, second = tl.exp(a - top), tl.exp(b - top)
    total = first + second
    divisor = tl.where(total == 0, 1.0, total)
    return top + tl.log(total), first / divisor, second / divisor
