"""B of section 4.4: multi-level fusion without attention or FAM."""

from ml_collections import ConfigDict

from sod_jax.configs import synergy_bm


def get_config() -> ConfigDict:
    config = synergy_bm.get_config()
    config.model.attention = False
    return config
