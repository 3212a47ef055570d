"""PCANet with the paper's own solver, which was set for Caffe's 0..255 inputs and weights. Prefer `pcanet`."""

from ml_collections import ConfigDict

from sod_jax.configs import base, pcanet


def get_config() -> ConfigDict:
    config = pcanet.get_config()
    config.depth_input = "hha"
    config.batch_size, config.accumulate = 8, 2
    config.optimizer = base.make_optimizer_config("sgd", 1e-8, schedule="constant", weight_decay=5e-4)
    config.loss.sum_over_pixels = True
    return config
