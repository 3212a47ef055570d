"""The last of the three runs that make `rgb-small`. See `scripts/train-shipped`.

sod-jax train rgb_small_final --init runs/rgb_small --workdir runs/rgb_small_final
"""

from ml_collections import ConfigDict

from sod_jax.configs import rgb_small


def get_config() -> ConfigDict:
    config = rgb_small.get_config()
    config.steps = config.validate_every = 600  # Validation cannot resolve the differences between late checkpoints.
    config.seed = 4
    config.optimizer.warmup_steps = 30
    config.loss.absolute = 3.0
    config.rgbd_masks = True
    config.data.rgbd = ("nlpr_consistent:train",)
    return config
