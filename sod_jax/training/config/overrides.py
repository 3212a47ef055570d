"""Reading and setting a config's values by dotted key."""

import ast
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from flax import traverse_util
from ml_collections import ConfigDict

from sod_jax.errors import SodError, make_unknown_name_error

BOOLEANS = {"true": True, "false": False, "1": True, "0": False}


def flatten_config(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """Returns the values by dotted key."""
    return traverse_util.flatten_dict(config.to_dict() if isinstance(config, ConfigDict) else dict(config), sep=".")


def add_missing_keys(config: ConfigDict, defaults: Mapping[str, Any]) -> None:
    """Adds each entry of the nested `defaults` that `config` lacks."""
    for key, default in defaults.items():
        if key not in config:
            config[key] = default
        elif isinstance(default, Mapping):
            add_missing_keys(config[key], default)


def apply_overrides(config: ConfigDict, overrides: Mapping[str, Any]) -> None:
    """Sets existing keys. Each value is converted to the key's type, and parsed first if it is a string."""
    current_values = flatten_config(config)
    for key, value in overrides.items():
        if key not in current_values:
            raise make_unknown_name_error("config key", str(key), current_values)
        try:
            converted = _convert_value(key, value, current_values[key])
        except KeyError, ValueError, TypeError:
            expected_type = type(current_values[key]).__name__
            raise SodError(f"config.{key} takes a value of type {expected_type}, not {value!r}.") from None
        with config.ignore_type():
            config.update_from_flattened_dict({key: converted})


def _convert_value(key: str, value: Any, default: Any) -> Any:
    if isinstance(value, os.PathLike):  # Unlike a string, a path is never split at commas.
        value = [os.fspath(value)] if isinstance(default, tuple | list) else os.fspath(value)
    value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    if isinstance(default, tuple | list):
        items = filter(None, value.split(",")) if isinstance(value, str) else value
        item_default = default[0] if default else None if key.startswith(("model.", "augment.")) else ""
        return tuple(_convert_value(key, item, item_default) for item in items)
    if isinstance(value, str):
        if default is None:
            return _parse_literal(value)
        return BOOLEANS[value.lower()] if isinstance(default, bool) else type(default)(value)
    if default is None or type(value) is type(default):
        return value
    if (type(default), type(value)) == (float, int):
        return float(value)
    raise TypeError


def _parse_literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except ValueError, SyntaxError:
        return text
