"""Fig. 3(a): concatenation, with only the last prediction's loss."""

from ml_collections import ConfigDict

from sod_jax.configs import pcanet_3b


def get_config() -> ConfigDict:
    config = pcanet_3b.get_config()
    config.loss.level_wise = False
    return config
