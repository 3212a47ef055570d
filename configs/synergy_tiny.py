"""`synergy` at an eighth of its width, for tests and quick experiments."""

from ml_collections import ConfigDict

from sod_jax.configs import base, synergy


def get_config() -> ConfigDict:
    return base.apply_tiny_overrides(synergy.get_config())
