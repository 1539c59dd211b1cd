"""Viterbi's way back, for the chain and the state graph."""

import jax.numpy as jnp
import triton
import triton.language as tl
from jaxtyping import Array, Float, Int

from hybrid_jax.structures.backends.triton.launch import Output, launch


@triton.jit
def _follow_pointers(
    pointers: tl.tensor,
    lengths: tl.tensor,
    last: tl.tensor,
    path: tl.tensor,  # out
    positions: tl.tensor,
    labels: tl.tensor,
) -> None:
    example = tl.program_id(0).to(tl.int64)
    length, label = tl.load(lengths + example), tl.load(last + example)
    for i in range(length):
        row = example * positions + (length - 1 - i)
        tl.store(path + row, label)
        label = tl.load(pointers + row * labels + label).to(tl.int32)
        label = tl.minimum(label, labels - 1)  # where no arc arrives, a pointer may be larger


def best_path(
    pointers: Int[Array, "batch positions labels"],
    endings: Float[Array, "batch labels"],
    lengths: Int[Array, " batch"],
) -> Int[Array, "batch positions"]:
    """The path that leads to the best ending; -1 past its length, or if all endings are -inf.

    `pointers[t]` gives, for each label at t, the best label at t - 1.
    """
    batch, positions, labels = pointers.shape
    (path,) = launch(
        _follow_pointers,
        (pointers, lengths.astype(jnp.int32), endings.argmax(1).astype(jnp.int32)),
        [Output((batch, positions), jnp.int32)],
        grid=(batch,),
        warps=1,
        positions=positions,
        labels=labels,
    )
    solvable = endings.max(1, keepdims=True) > -jnp.inf
    return jnp.where((jnp.arange(positions)[None] < lengths[:, None]) & solvable, path, -1)
