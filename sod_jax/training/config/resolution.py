"""Resolving a config and its overrides into what a run trains with."""

import copy
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from sod_jax.configs import base
from sod_jax.errors import SodError, make_unknown_name_error
from sod_jax.training.config.overrides import add_missing_keys, apply_overrides
from sod_jax.training.config.validation import validate_config
from sod_jax.training.methods import get_method_class, make_method

# These select the classes that declare the other keys, so they are overridden first.
SELECTOR_KEYS = ("method", "network")


def resolve_config(
    config: ConfigDict, overrides: Mapping[str, Any] | None = None, *, is_final: bool = True, with_data: bool = True
) -> ConfigDict:
    """Returns a complete and locked copy of `config`. This is the only function that combines its sources.

    Each of these takes precedence over those before it:

    1. The defaults of the method, of each optimiser, and of `configs.base` and the modalities.
    2. `config`: a built-in one, a user's file, or the one that fine-tunes a model.
    3. `overrides`, by dotted key. One of `steps` or `epochs` replaces the other.
    4. The method's `resolve_config`, and with `with_data` its `adapt_config_to_data`.

    Only the last step, and validation, wait for `is_final`: until then a user may still edit the result.
    """
    if not isinstance(config, ConfigDict):
        raise SodError(f"config={config!r} must be a ConfigDict. Make one with sod_jax.load_config.")
    config, overrides = copy.deepcopy(config).unlock(), dict(overrides or {})
    apply_overrides(config, {key: overrides[key] for key in SELECTOR_KEYS if key in overrides})
    _add_defaults(config)

    new_streams = [key[5:] for key in map(str, overrides) if key.startswith("data.") and key[5:] not in config.data]
    config.data.update(dict.fromkeys(new_streams, ()))
    apply_overrides(config, ({"epochs": 0} if "steps" in overrides else {}) | overrides)
    if config.epochs and "steps" in overrides:
        raise SodError("Set config.steps or config.epochs, not both.")
    if new_streams:  # Only the built method knows whether these keys are misspelt.
        streams = make_method(resolve_config(config)).fields_by_stream
        if unknown_names := set(new_streams) - set(streams):
            choices = [f"data.{name}" for name in {*config.data, *streams} - unknown_names]
            raise make_unknown_name_error("config key", f"data.{min(unknown_names)}", choices)

    if is_final:
        validate_config(config)
        method_class = get_method_class(config.method)
        method_class.resolve_config(config)
        if with_data:
            method_class.adapt_config_to_data(config)
    return config.lock()


def _add_defaults(config: ConfigDict) -> None:
    if "method" not in config:
        raise SodError("The config has no key 'method'. Start from a built-in config's get_config().")
    add_missing_keys(config, base.get_base_config(config.method).to_dict())
    add_missing_keys(config, {"steps": 1} if config.epochs else {})  # Training sets it, once it has the data.
    optimizer_defaults = base.make_optimizer_config("adam", 1e-4).to_dict()
    add_missing_keys(config, {key: optimizer_defaults for key in config if key.endswith("optimizer")})
    add_missing_keys(config, get_method_class(config.method).get_config_defaults(config))
