"""The first of the three runs that make `rgb-small`: many small images, at a constant rate.

sod-jax train rgb_small_start --workdir runs/rgb_small_start
"""

from ml_collections import ConfigDict

from sod_jax.configs import rgb_small


def get_config() -> ConfigDict:
    config = rgb_small.get_config()
    config.size = 224
    config.steps = 1650
    config.seed = 0
    config.validate_every = config.steps  # At a constant rate the scores are noisy, so the last model is kept.
    config.optimizer.update(learning_rate=4e-4, schedule="constant", warmup_steps=30)
    return config
