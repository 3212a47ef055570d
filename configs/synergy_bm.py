"""B+M of section 4.4: the saliency branch's first stage, trained on the RGB set alone."""

from ml_collections import ConfigDict

from sod_jax.configs import synergy_bma


def get_config() -> ConfigDict:
    config = synergy_bma.get_config()
    config.model.depth_branch = False
    config.batch_size //= 2  # As many labelled images a step as the full method sees.
    return config
