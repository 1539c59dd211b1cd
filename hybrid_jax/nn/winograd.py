"""3 x 3 convolutions with a quarter of the multiplications (Lavin and Gray 2016).

A tile of the image and the kernel are evaluated as polynomials at a few points, multiplied there,
and interpolated back. Each of these is a matrix product, and so is its derivative.
"""

from functools import partial

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 0.5, -2)}  # and infinity; these lose least to rounding
_MANY_CELLS = 512  # in a batch; fewer do not repay transforming the kernel for the larger tile
_product = partial(jnp.matmul, precision="highest")


def _transforms(tile: int, dtype: np.dtype) -> list[np.ndarray]:
    """For a flattened tile of the input, the kernel, and a tile of the output."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[tile], terms, increasing=True), np.eye(terms)[-1]])

    lines = np.linalg.inv(evaluation(tile + 2)).T, evaluation(3), evaluation(tile).T
    return [np.kron(line, line).astype(dtype) for line in lines]


def convolve(
    x: Float[Array, "batch height width before"], kernel: Float[Array, "3 3 before after"]
) -> Float[Array, "batch height width after"]:
    """With stride 1 and a border of zeros."""
    (batch, height, width, before), after = x.shape, kernel.shape[-1]
    tile = 4 if batch * height * width >= _MANY_CELLS else 2
    rows, columns, points = -(-height // tile), -(-width // tile), (tile + 2) ** 2
    dtype = jnp.result_type(x, kernel)
    into, spread, back = _transforms(tile, jnp.promote_types(dtype, jnp.float32))

    padding = [(1, (n + 1) * tile - size - 1) for n, size in ((rows, height), (columns, width))]
    x = jnp.pad(x, [(0, 0), *padding, (0, 0)])
    x = x.reshape(batch, rows + 1, tile, columns + 1, tile, before).transpose(2, 4, 0, 1, 3, 5)
    # Each tile takes two more rows and columns from the next.
    x = jnp.concatenate([x[:, :, :, :-1], x[:2, :, :, 1:]], 0)
    x = jnp.concatenate([x[:, :, :, :, :-1], x[:, :2, :, :, 1:]], 1)

    x = _product(into, x.reshape(points, -1)).reshape(points, -1, before)
    x = _product(x, _product(spread, kernel.reshape(9, -1)).reshape(points, before, after))
    x = _product(back, x.reshape(points, -1)).reshape(tile, tile, batch, rows, columns, after)
    x = x.transpose(2, 3, 0, 4, 1, 5).reshape(batch, rows * tile, columns * tile, after)
    return x[:, :height, :width].astype(dtype)
