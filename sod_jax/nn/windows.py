"""Multi-head attention within the windows of a map."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from sod_jax.arithmetic import ceil_div
from sod_jax.nn.attention_ops import attend


def project_and_pad(dense: Callable[[jax.Array], jax.Array], x: jax.Array, window: Sequence[int]) -> jax.Array:
    """Returns `dense` of x [B, H, W, C], as if x were first padded with zeros to a multiple of `window`.

    Every pixel of padding has the value dense(0), which is computed once.
    """
    padding = ((0, 0), (0, -x.shape[1] % window[0]), (0, -x.shape[2] % window[1]), (0, 0))
    if not any(after for _, after in padding):
        return dense(x)
    is_inside = np.pad(np.ones((1, *x.shape[1:3], 1), bool), padding)
    return jnp.where(is_inside, jnp.pad(dense(x), padding), dense(jnp.zeros((1, x.shape[-1]), x.dtype)))


def attend_in_windows(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    heads: int,
    window: Sequence[int] | None = None,
    bias: jax.Array | None = None,
) -> jax.Array:
    """Computes softmax(query key^T / sqrt(d) + bias) value for each head and window.

    Args:
        query: [B, H', W', C]. It is divided into as many windows as `key`.
        key: [B, H, W, C].
        value: [B, H, W, C].
        heads: The number of heads, each of d = C / heads channels.
        window: The rows and columns of a window of `key`, which must divide H and W. None attends to the whole map.
        bias: [heads, N, M], or [windows, heads, N, M], for the N queries and M keys of a window.

    Returns:
        [B, H', W', C].
    """
    batch, height, width, channels = query.shape
    rows, columns = (ceil_div(side, size) for side, size in zip(key.shape[1:3], window or key.shape[1:3], strict=True))
    features = channels // heads

    def split(x: jax.Array) -> jax.Array:
        x = x.reshape(batch, rows, x.shape[1] // rows, columns, x.shape[2] // columns, heads, features)
        return x.transpose(0, 1, 3, 5, 2, 4, 6).reshape(batch * rows * columns * heads, -1, features)

    bias = None if bias is None else bias.reshape(-1, *bias.shape[-2:])
    y = attend(split(query) * features**-0.5, split(key), split(value), bias=bias)
    y = y.reshape(batch, rows, columns, heads, height // rows, width // columns, features)
    return y.transpose(0, 1, 4, 2, 5, 3, 6).reshape(query.shape)
