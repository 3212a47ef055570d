"""The vision transformer of DINOv2 (Oquab et al., 2023), with low-rank adapters in its upper blocks."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from sod_jax.backbones.base import to_hwio
from sod_jax.nn import AdaptedDense, Layer, attend, resize_bicubic
from sod_jax.nn.activations import gelu
from sod_jax.nn.conv import make_uniform_initializer

PATCH, BLOCK_COUNT = 14, 12
PRETRAINED_GRID_SIZE = 37  # The position embeddings are those of a 518x518 image.
FIRST_LORA_BLOCK = 4  # Earlier blocks have no adapters, so the backward pass skips them.
OUTPUT_BLOCK_INDICES = (2, 5, 8, 11)
EPSILON = 1e-6


class Block(Layer):
    """Pre-norm attention and MLP, each with a learnt scale on its residual, on tokens [B, N, C]."""

    heads: int
    rank: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        batch, token_count, channels = x.shape
        qkv = self._make_dense(3 * channels, "qkv")(_make_norm("norm1", self)(x)).reshape(
            batch, token_count, 3, self.heads, -1
        )
        query, key, value = qkv.transpose(2, 0, 3, 1, 4).reshape(3, batch * self.heads, token_count, -1)
        y = attend(query * query.shape[-1] ** -0.5, key, value)
        y = y.reshape(batch, self.heads, token_count, -1).swapaxes(1, 2).reshape(x.shape)
        x += self._apply_layer_scale(self._make_dense(channels, "projection")(y), "scale1")
        y = gelu(self._make_dense(4 * channels, "fc1")(_make_norm("norm2", self)(x)))
        return x + self._apply_layer_scale(self._make_dense(channels, "fc2")(y), "scale2")

    @nn.nowrap
    def _make_dense(self, features: int, name: str) -> AdaptedDense:
        return AdaptedDense(features, self.rank, name=name, **self.dtypes)

    @nn.nowrap
    def _apply_layer_scale(self, y: jax.Array, name: str) -> jax.Array:
        # The product is float32, and so the residual stream is too, whatever the layers compute in.
        return y * self.param(name, nn.initializers.constant(0.1), y.shape[-1:], self.param_dtype)


class ViT(Layer):
    """Maps normalised images [B, 14 h, 14 w, 3] to the patch tokens [B, h, w, features] of `OUTPUT_BLOCK_INDICES`.

    All go through the final norm, so the last is the pretrained model's output without its class token.
    """

    features: int = 384
    heads: int = 6
    rank: int = 0

    @nn.compact
    def __call__(self, image: jax.Array) -> list[jax.Array]:
        batch, rows, columns = image.shape[0], image.shape[1] // PATCH, image.shape[2] // PATCH
        patches = image.reshape(batch, rows, PATCH, columns, -1).swapaxes(2, 3).reshape(batch, rows, columns, -1)
        shape = (1, PRETRAINED_GRID_SIZE, PRETRAINED_GRID_SIZE, self.features)
        positions = resize_bicubic(
            self.param("positions", make_uniform_initializer(1.0), shape, self.param_dtype), (rows, columns)
        )
        x = AdaptedDense(self.features, name="embedding", **self.dtypes)(patches) + positions
        token = self.param("class_token", nn.initializers.zeros, (1, 1, self.features), self.param_dtype)
        token = jnp.broadcast_to(token, (batch, 1, self.features))
        x = jnp.concatenate([token, x.reshape(batch, rows * columns, -1)], axis=1)
        norm, outputs = _make_norm("norm", self), []
        for i in range(BLOCK_COUNT):
            x = Block(self.heads, self.rank * (i >= FIRST_LORA_BLOCK), name=f"block{i}", **self.dtypes)(x)
            if i in OUTPUT_BLOCK_INDICES:
                outputs.append(norm(x[:, 1:]).reshape(batch, rows, columns, -1))
        return outputs


def _make_norm(name: str, parent: Layer) -> nn.LayerNorm:
    return nn.LayerNorm(EPSILON, name=name, **parent.dtypes)


def convert_weights(state_dict: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Converts the state dict of Transformers' `Dinov2Model` to `ViT`'s parameters, without adapters."""

    def convert_dense(*names: str) -> dict[str, np.ndarray]:
        weight, bias = (np.concatenate([state_dict[f"{name}.{part}"] for name in names]) for part in ("weight", "bias"))
        return {"kernel": weight.T, "bias": bias}

    def convert_norm(name: str) -> dict[str, np.ndarray]:
        return {"scale": state_dict[f"{name}.weight"], "bias": state_dict[f"{name}.bias"]}

    def convert_block(name: str) -> dict[str, Any]:
        return {
            "qkv": convert_dense(*(f"{name}.attention.attention.{part}" for part in ("query", "key", "value"))),
            "projection": convert_dense(f"{name}.attention.output.dense"),
            **{f"fc{i}": convert_dense(f"{name}.mlp.fc{i}") for i in (1, 2)},
            **{f"norm{i}": convert_norm(f"{name}.norm{i}") for i in (1, 2)},
            **{f"scale{i}": state_dict[f"{name}.layer_scale{i}.lambda1"] for i in (1, 2)},
        }

    positions, projection = state_dict["embeddings.position_embeddings"], "embeddings.patch_embeddings.projection"
    kernel = to_hwio(state_dict[f"{projection}.weight"]).reshape(3 * PATCH**2, -1)
    return {
        "embedding": {"kernel": kernel, "bias": state_dict[f"{projection}.bias"]},
        "positions": positions[:, 1:].reshape(1, PRETRAINED_GRID_SIZE, PRETRAINED_GRID_SIZE, -1),
        "class_token": state_dict["embeddings.cls_token"] + positions[:, :1],
        **{f"block{i}": convert_block(f"encoder.layer.{i}") for i in range(BLOCK_COUNT)},
        "norm": convert_norm("layernorm"),
    }
