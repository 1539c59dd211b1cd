"""Decoding a recording that is too long to hold as one structure, a block of rows at a time.

The network sees each block in a window with a margin on both sides. A chain is then decoded exactly
as if it were whole: all that lies before a block is summed, or maximised, into its `start`, and all
that lies after it into its `end`. A segment model is decoded on each window by itself.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import NDArray

from hybrid_jax.structures.chain import Chain
from hybrid_jax.structures.protocol import Structure

_WINDOW_BY_MARGIN = 16
Message = Float[Array, " labels"]


class Block(NamedTuple):
    """The rows from `first` up to `last` of the window that begins at row `offset`."""

    offset: int
    first: int
    last: int


class Recording(NamedTuple):
    """A sequence of more than `width` rows. It stands in for the structure that is never made."""

    rows: int
    width: int
    window: Callable[[slice], Structure]  # the structure of `width` rows, in a batch of one

    def _blocks(self) -> list[Block]:
        margin = self.width // _WINDOW_BY_MARGIN
        step, blocks = self.width - 2 * margin, []
        for first in range(0, self.rows, step):
            offset = min(max(first - margin, 0), self.rows - self.width)
            blocks.append(Block(offset, first - offset, min(first + step, self.rows) - offset))
        return blocks

    def _structure(self, block: Block) -> Any:
        return self.window(slice(block.offset, block.offset + self.width))

    def _backwards(self, *, best: bool) -> Iterator[tuple[Block, Any]]:
        """From the last block to the first, its window. A chain is that of the block's own rows,
        with the rows before them in its `start`.
        """
        blocks, starts = self._blocks(), []
        if not isinstance(window := self._structure(blocks[0]), Chain):
            yield from ((block, self._structure(block)) for block in reversed(blocks))
            return
        starts.append(window.start[0])
        for block in blocks[:-1]:
            starts.append(_forward(self._structure(block), starts[-1], block, best))
            starts[-1].block_until_ready()  # or every window would be queued at once
        for block, start in zip(reversed(blocks), reversed(starts), strict=True):
            own = np.zeros((1, self.width), bool)
            own[:, block.first : block.last] = True
            yield block, self._structure(block).replace(start=start[None], mask=own)

    def best(self) -> NDArray[np.int32]:
        """The most probable labelling."""
        labels, end = np.empty(self.rows, np.int32), None
        for block, window in self._backwards(best=True):
            found = np.asarray(_argmax(window if end is None else window.replace(end=end)))[0]
            labels[block.offset :][block.first : block.last] = found[block.first : block.last]
            if isinstance(window, Chain) and block.first:
                end = _edge(window, block.first - 1)[None, :, found[block.first]]
        return labels

    def each_row(self, query: Callable[[Structure], Array]) -> NDArray[Any]:
        """What a compiled function of the marginals gives for each row."""
        result, end = None, None
        for block, window in self._backwards(best=False):
            window = window if end is None else window.replace(end=end)
            found = np.asarray(query(window))[0]
            if result is None:
                result = np.empty((self.rows, *found.shape[1:]), found.dtype)
            result[block.offset :][block.first : block.last] = found[block.first : block.last]
            if isinstance(window, Chain) and block.first:
                end = _backward(window, block)[None]
        assert result is not None
        return result

    def log_likelihood(self) -> float:
        """An HMM's: the sum over the blocks of log p(block | the rows before it)."""
        return sum(float(_log_partition(x)[0]) for _, x in self._backwards(best=False))


@jax.jit
def _argmax(structure: Structure) -> Array:
    return structure.argmax()


@jax.jit
def _log_partition(structure: Structure) -> Array:
    return structure.log_partition()


def _edge(chain: Chain, row: Any) -> Float[Array, "labels labels"]:
    """The table from this row to the next."""
    size = chain.unary.shape[-1]
    table = chain.pairwise[0, jnp.minimum(row, chain.pairwise.shape[1] - 1)]
    return jnp.broadcast_to(table, (size, size))


def _passed(message: Message, unary: Message, table: Array, best: bool) -> Message:
    """The message through one row and the edge that leaves it, normalised."""
    combine: Any = jnp.max if best else jax.nn.logsumexp
    scores = message + (unary - unary.max())  # the large terms cancel first
    onward = combine(scores[:, None] + table, 0)
    return onward - combine(onward)


@partial(jax.jit, static_argnums=3)
def _forward(chain: Chain, start: Message, block: Block, best: bool) -> Message:
    """The `start` of the next block."""

    def step(row: Array, message: Message) -> Message:
        return _passed(message, chain.unary[0, row], _edge(chain, row), best)

    start = jnp.broadcast_to(start, chain.unary.shape[-1:])
    return jax.lax.fori_loop(block.first, block.last, step, start)


@jax.jit
def _backward(chain: Chain, block: Block) -> Message:
    """The `end` of the block before."""

    def step(done: Array, message: Message) -> Message:
        row = block.last - 1 - done
        return _passed(message, chain.unary[0, row], _edge(chain, row - 1).T, False)

    end = jnp.broadcast_to(chain.end[0], chain.unary.shape[-1:])
    return jax.lax.fori_loop(0, block.last - block.first, step, end)
