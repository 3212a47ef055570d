"""A small RGB network in Flax NNX, and a loss of your own.

sod-jax --import examples/own_nnx_network.py train supervised --config.network=small_nnx --config.loss.focal=2 \
    --rgb DATA --workdir runs/nnx
"""

import jax
import optax
from flax import nnx

import sod_jax


@sod_jax.register_network("small_nnx")
class SmallNet(nnx.Module):
    def __init__(self, features: int = 16, *, rngs: nnx.Rngs) -> None:
        self.stem = nnx.Conv(3, features, (4, 4), strides=4, rngs=rngs)
        self.convs = nnx.List([nnx.Conv(features, features, (3, 3), kernel_dilation=d, rngs=rngs) for d in (1, 2, 4)])
        self.norms = nnx.List([nnx.BatchNorm(features, momentum=0.9, rngs=rngs) for _ in self.convs])
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.head = nnx.Conv(features, 1, (1, 1), rngs=rngs)

    def __call__(self, image: jax.Array) -> jax.Array:  # The trainer calls `train()` or `eval()` first.
        x = self.stem(image)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x += nnx.relu(norm(conv(x)))
        return self.head(self.dropout(x))


@sod_jax.register_loss("focal")
def focal_loss(logits: jax.Array, mask: jax.Array) -> jax.Array:
    return optax.sigmoid_focal_loss(logits, mask).mean()
