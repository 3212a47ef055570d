"""Low-rank adapters (Hu et al., 2021): a frozen matrix W is tuned as W + down @ up."""

from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
from flax.linen.dtypes import promote_dtype
from flax.traverse_util import flatten_dict, unflatten_dict

from sod_jax.nn.conv import Layer, make_uniform_initializer
from sod_jax.nn.matmul import multiply
from sod_jax.nn.module_discovery import find_modules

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
        y = multiply(x, kernel) + bias
        if self.rank and (self.is_initializing() or self.has_variable("params", "down")):
            down = self.param("down", make_uniform_initializer(1.0), (channels, self.rank), self.param_dtype)
            up = self.param("up", nn.initializers.zeros, (self.rank, self.features), self.param_dtype)
            y += x @ down.astype(x.dtype) @ up.astype(x.dtype)
        return y.reshape(*batch_shape, self.features)


def merge_lora_params(params: Mapping[str, Any], init: Callable[[], Any] | None = None) -> dict[str, Any]:
    """Returns equivalent parameters in which every adapter is added to its kernel.

    Args:
        params: A network's "params" collection.
        init: Returns that network's variables. It is traced, so that only `AdaptedDense` layers are merged. Without
            it, every layer with the parameters `kernel`, `down` and `up` is taken to be one.
    """
    merged = flatten_dict(dict(params))
    layers = {
        path[:-1] for path in merged if all((*path[:-1], name) in merged for name in ("kernel", *LORA_PARAM_NAMES))
    }
    if layers and init:
        layers &= find_modules(init, lambda module: isinstance(module, AdaptedDense) or None).keys()
    for layer in layers:
        merged[*layer, "kernel"] = merged[*layer, "kernel"] + merged.pop((*layer, "down")) @ merged.pop((*layer, "up"))
    return unflatten_dict(merged)
