"""The second of the two runs that make `rgbd-small`: all trainable parameters, at full size.

sod-jax train rgbd_small --init runs/rgbd_small_start --workdir runs/rgbd_small
"""

from ml_collections import ConfigDict

from sod_jax.configs import base, rgb_small


def get_config() -> ConfigDict:
    config = rgb_small.get_config()
    config.model.depth = "input"
    del config.rgb_per_rgbd
    config.depth_input = "unsigned"
    config.steps = 180
    config.seed = 3
    config.optimizer.learning_rate = 1.5e-4
    config.loss = {"saliency": 1.0, "coarse": 0.4, "absolute": 0.0, "sides": 0.5}
    config.augment.update(darken=0.5, blur=0.05)
    config.augment.update(depth_swap=0.1, depth_noise=0.3, depth_holes=0.25, depth_invert=0.1, depth_drop=0.05)
    config.data = base.get_base_config("lean").data
    config.data.rgbd = ("duts_depth:train", *["nlpr_consistent:train"] * 4)
    config.data.val = ("nlpr_labelled:train[630:]",)
    return config
