"""3x3 convolution by Winograd's minimal filtering F(4x4, 3x3) (Lavin and Gray, 2016), with a quarter of the products.

For each 6x6 tile d of the input, the 4x4 tile of the output is A^T [(G g G^T) * (B^T d B)] A. Over all tiles and
channels, the elementwise product is 36 matrix products. In float32 the result is within 1e-5 of direct convolution.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from sod_jax.arithmetic import ceil_div
from sod_jax.nn.matmul import multiply_transposed

TILE, SPAN = 4, 6  # The side of an output tile, and of an input tile.
POINTS = (0, 1, -1, 2, -0.5)  # And infinity. These keep the transforms well conditioned.


def _make_evaluation_matrix(coefficients: int) -> np.ndarray:
    return np.vstack([np.vander(POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])


A, G = (
    np.kron(matrix, matrix).astype(np.float32) for matrix in (_make_evaluation_matrix(TILE), _make_evaluation_matrix(3))
)
A_TRANSPOSED = _make_evaluation_matrix(TILE).T
B_TRANSPOSED = np.linalg.inv(_make_evaluation_matrix(SPAN)).T.round(12)


def transform_kernel(kernel: jax.Array) -> jax.Array:
    """Returns G g G^T of a kernel [3, 3, C, D], as [36, D, C]."""
    return (G @ kernel.mT.reshape(9, -1)).reshape(SPAN**2, *kernel.mT.shape[2:])


def conv3x3(x: jax.Array, transformed_kernel: jax.Array) -> jax.Array:
    """Correlates x [B, H, W, C] with a transformed kernel, after padding every side with one zero."""
    batch, height, width, _ = x.shape
    rows, columns = _count_tiles(height), _count_tiles(width)
    products = lax.optimization_barrier(multiply_transposed(_transform_input(x), transformed_kernel))
    products = products.reshape(SPAN, SPAN, batch, rows, columns, -1)
    y = _combine_taps(A_TRANSPOSED, [products[:, i] for i in range(SPAN)], axis=4)
    y = _combine_taps(A_TRANSPOSED, [y[i] for i in range(SPAN)], axis=2)
    return y.reshape(batch, rows * TILE, columns * TILE, -1)[:, :height, :width]


def compute_kernel_gradient(x: jax.Array, dy: jax.Array) -> jax.Array:
    """Returns the gradient of `conv3x3` for its kernel: G^T [(B^T d B) * (A dy A^T)] G, summed over the tiles."""
    batch, height, width, features = dy.shape
    dy = jnp.pad(dy, ((0, 0), (0, -height % TILE), (0, -width % TILE), (0, 0)))
    dy = dy.reshape(batch, _count_tiles(height), TILE, _count_tiles(width), TILE, features).transpose(2, 4, 0, 1, 3, 5)
    transformed_dy = (A @ dy.reshape(TILE**2, -1)).reshape(SPAN**2, -1, features)
    products = jnp.einsum("ktc,ktd->kcd", _transform_input(x), transformed_dy)
    return (G.T @ products.reshape(SPAN**2, -1)).reshape(3, 3, -1, features)


def _count_tiles(side: int) -> int:
    return ceil_div(side, TILE)


def _transform_input(x: jax.Array) -> jax.Array:
    """Returns B^T d B of every tile, as [36, tiles, C]."""
    _, height, width, channels = x.shape
    x = jnp.pad(x, ((0, 0), (1, 1 + -height % TILE), (1, 1 + -width % TILE), (0, 0)))
    x = _combine_taps(B_TRANSPOSED, _slice_taps(x, axis=1), axis=0)
    return _combine_taps(B_TRANSPOSED, _slice_taps(x, axis=3), axis=1).reshape(SPAN**2, -1, channels)


def _slice_taps(x: jax.Array, axis: int) -> list[jax.Array]:
    """Returns, for each position in an input tile along `axis`, that position of every tile."""
    return [lax.slice_in_dim(x, i, x.shape[axis] - SPAN + i + 1, TILE, axis) for i in range(SPAN)]


def _combine_taps(matrix: np.ndarray, taps: Sequence[jax.Array], axis: int) -> jax.Array:
    """Returns y, with y[i] = sum over k of matrix[i, k] taps[k] along a new `axis`.

    Broadcasting makes this one vectorised loop. The barrier keeps XLA from fusing it into the next pass, which would
    compute it several times.
    """
    columns = matrix.T.astype(np.float32).reshape(SPAN, -1, *[1] * (taps[0].ndim - axis))
    terms = [column * jnp.expand_dims(tap, axis) for column, tap in zip(columns, taps, strict=True)]
    return lax.optimization_barrier(sum(terms[1:], terms[0]))
