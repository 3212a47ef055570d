"""CA-Fuse in a segmenter of your own, for colour and thermal images. It needs only `sod_jax.nn`.

python examples/two_modality_segmenter.py
"""

from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax

from sod_jax.nn import CAFuse, CAFuseOutput


class Segmenter(nn.Module):
    @nn.compact
    def __call__(self, color: jax.Array, thermal: jax.Array) -> CAFuseOutput:
        color, thermal = nn.relu(nn.Conv(12, (3, 3))(color)), nn.relu(nn.Conv(4, (3, 3))(thermal))
        return CAFuse(features=16, adaptation=((8, 1),))(color, thermal)


def main() -> float:
    """Learns to find what is both red and hot. Returns the accuracy on new images."""
    rng, model, optimizer = np.random.default_rng(0), Segmenter(), optax.adam(1e-2)

    def make_batch() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        color, thermal = rng.normal(size=(8, 15, 21, 3)), rng.normal(size=(8, 15, 21, 1))
        return color, thermal, (color[..., :1] > 0) & (thermal > 0)

    def compute_loss(params: Any, color: jax.Array, thermal: jax.Array, mask: jax.Array) -> Any:
        _, *logits = model.apply(params, color, thermal)
        # Supervising each stream's head makes its residual learn what the other modality adds.
        return sum(optax.sigmoid_binary_cross_entropy(logit, mask).mean() for logit in logits)

    @jax.jit
    def train_step(params: Any, state: Any, batch: Any) -> Any:
        updates, state = optimizer.update(jax.grad(compute_loss)(params, *batch), state)
        return optax.apply_updates(params, updates), state

    params = jax.jit(model.init)(jax.random.key(0), *make_batch()[:2])
    state = optimizer.init(params)
    for _ in range(150):
        params, state = train_step(params, state, make_batch())
    *images, mask = make_batch()
    return float(np.mean((jax.jit(model.apply)(params, *images).joint_logit > 0) == mask))


if __name__ == "__main__":
    print(f"Accuracy: {main():.3f}")
