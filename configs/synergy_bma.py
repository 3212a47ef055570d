"""B+M+A of section 4.4: all but the discriminators."""

from ml_collections import ConfigDict

from sod_jax.configs import synergy


def get_config() -> ConfigDict:
    config = synergy.get_config()
    config.loss.adversarial = False
    return config
