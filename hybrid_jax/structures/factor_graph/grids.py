"""The edges of a grid, for images and volumes."""

import itertools
import math

import numpy as np
from jaxtyping import Int


def grid(*shape: int, diagonals: bool = False) -> Int[np.ndarray, "edges 2"]:
    """The scopes that join each cell of a grid to its neighbours.

    Cells are numbered as `reshape` numbers them, so scores of the shape [..., rows, columns, K]
    become a graph's `unary` by `scores.reshape(..., rows * columns, K)`.

    Args:
        *shape: the number of cells along each axis, such as rows and columns.
        diagonals: whether cells that touch only at a corner are neighbours too.

    Returns:
        Each pair once, with the lower number first. The pairs along the first axis come first,
        then those along each later axis, and then the diagonals.

    >>> hj.grid(2, 2).tolist()
    [[0, 2], [1, 3], [0, 1], [2, 3]]
    """
    if not shape or not all(isinstance(size, int | np.integer) and size > 0 for size in shape):
        raise ValueError(
            f"grid takes a positive size for each axis, as in grid(4, 6), not {shape}."
        )
    cells = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    moves = itertools.product((1, 0, -1), repeat=len(shape))
    forward = sorted((move for move in moves if move > (0,) * len(shape)), key=np.count_nonzero)
    can_move = {1: slice(None, -1), 0: slice(None), -1: slice(1, None)}
    edges = []
    for move in forward if diagonals else forward[: len(shape)]:
        sources = cells[tuple(can_move[step] for step in move)]
        targets = cells[tuple(can_move[-step] for step in move)]
        edges.append(np.stack([sources.ravel(), targets.ravel()], 1))
    return np.concatenate(edges)
