"""Fig. 3(b) with BPDC: concatenation in place of CA-Fuse."""

from ml_collections import ConfigDict

from sod_jax.configs import pcanet


def get_config() -> ConfigDict:
    config = pcanet.get_config()
    config.model.cross_modal = False
    return config
