"""Keeping the paths of a user's machine out of model files, which are shared."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sod_jax.errors import SodError
from sod_jax.models.base import init_variables, make_abstract_inputs
from sod_jax.models.registry import make_network

# The start of an absolute, home-relative or explicitly relative path, or of a bucket's.
PATH_PREFIX = re.compile(r"[/\\]|~[\w-]*[/\\]|\.\.?[/\\]|[A-Za-z]:[/\\]|(gs|s3|file)://")


def _has_local_path(value: Any) -> bool:
    """Returns whether a config value, or a `::key=value` setting in it, names a directory or a file within one.

    Any other text with a slash, such as "timm/resnet18.a1_in1k", is a path only if it exists.
    """
    parts = [part for leaf in jax.tree.leaves(value) if isinstance(leaf, str) for part in re.split("::|=|,", leaf)]
    return any(PATH_PREFIX.match(part) or ("/" in part and Path(part).exists()) for part in parts)


def redact_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Replaces each local path by its digest, so that configs that differ in a path still differ."""

    def redact(value: Any) -> Any:
        return f"<path {hashlib.sha256(value.encode()).hexdigest()[:8]}>" if _has_local_path(value) else value

    return jax.tree.map(redact, dict(config))


def omit_path_arguments(network_name: str, module_kwargs: Mapping[str, Any], size: int) -> dict[str, Any]:
    """Returns the network's arguments without those that hold local paths.

    Raises:
        SodError: The network computes something else without them.
    """
    kept_kwargs = {key: value for key, value in module_kwargs.items() if not _has_local_path(value)}
    if omitted_keys := sorted(module_kwargs.keys() - kept_kwargs.keys()):
        try:
            actual, expected = (_trace_inference(network_name, x, size) for x in (kept_kwargs, module_kwargs))
            np.testing.assert_equal(actual, expected)
        except AssertionError, SodError:
            raise SodError(
                f"config.model.{omitted_keys[0]}={module_kwargs[omitted_keys[0]]!r} is a local path, which model files "
                f"do not store, and the network '{network_name}' predicts differently with that argument's default. "
                "Read the file only in the initialiser of a parameter or variable, whose value the model file stores."
            ) from None
    return kept_kwargs


def _trace_inference(network_name: str, module_kwargs: Mapping[str, Any], size: int) -> tuple[str, list[np.ndarray]]:
    network = make_network(network_name, module_kwargs, size=size)
    variables = jax.eval_shape(lambda: init_variables(network, size))
    traced = jax.make_jaxpr(lambda *x: network.apply(*x).maps())(variables, *make_abstract_inputs(network, size))
    return str(traced), [np.asarray(constant) for constant in traced.consts]
