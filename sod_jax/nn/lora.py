"""Low-rank adapters (Hu et al., 2021): a frozen matrix W is tuned as W + down @ up."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
from flax.linen.dtypes import promote_dtype

from sod_jax.nn.conv import Layer, make_uniform_initializer

LORA_PARAM_NAMES = ("down", "up")


class AdaptedDense(Layer):
    """y = x (kernel + down @ up) + bias, over the last axis of x. `up` starts at zero; `rank` 0 means no adapter.

    It also accepts the result of `merge_lora_params`, and then costs as much as a dense layer.

    >>> layer, x = AdaptedDense(features=6, rank=2), jax.numpy.ones((3, 4))
    >>> params = layer.init(jax.random.key(0), x)["params"]
    >>> sorted(merge_lora_params(params)), layer.apply({"params": merge_lora_params(params)}, x).shape
    (['bias', 'kernel'], (3, 6))
    """

    features: int
    rank: int = 0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        batch_shape, channels = x.shape[:-1], x.shape[-1]
        kernel = self.param("kernel", make_uniform_initializer(1.0), (channels, self.features), self.param_dtype)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), self.param_dtype)
        x, kernel, bias = promote_dtype(x.reshape(-1, channels), kernel, bias, dtype=self.dtype)
        y = x @ kernel + bias
        if self.rank and (self.is_initializing() or self.has_variable("params", "down")):
            down = self.param("down", make_uniform_initializer(1.0), (channels, self.rank), self.param_dtype)
            up = self.param("up", nn.initializers.zeros, (self.rank, self.features), self.param_dtype)
            y += x @ down.astype(x.dtype) @ up.astype(x.dtype)
        return y.reshape(*batch_shape, self.features)


def merge_lora_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Returns equivalent parameters in which every adapter is added to its kernel."""
    if set(params) == {"kernel", "bias", *LORA_PARAM_NAMES}:
        return {"kernel": params["kernel"] + params["down"] @ params["up"], "bias": params["bias"]}
    return {name: merge_lora_params(value) if isinstance(value, Mapping) else value for name, value in params.items()}
