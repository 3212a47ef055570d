"""`pcanet` at an eighth of its width, for tests and quick experiments."""

from ml_collections import ConfigDict

from sod_jax.configs import base, pcanet


def get_config() -> ConfigDict:
    return base.apply_tiny_overrides(pcanet.get_config())
