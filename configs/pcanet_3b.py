"""Fig. 3(b): concatenation, with a loss at every level."""

from ml_collections import ConfigDict

from sod_jax.configs import pcanet_3b_bpdc


def get_config() -> ConfigDict:
    config = pcanet_3b_bpdc.get_config()
    config.model.bpdc = False
    return config
