"""Describing a config's network or a trained model."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import jax
from ml_collections import ConfigDict

from sod_jax.data.preprocess import Preprocessing
from sod_jax.errors import SodError
from sod_jax.inference.cost import count_flops, count_parameters
from sod_jax.inference.model_file import SavedModel, load_model
from sod_jax.models.base import init_variables
from sod_jax.training.config.loading import is_config_name, load_config
from sod_jax.training.config.overrides import flatten_config
from sod_jax.training.config.resolution import resolve_config
from sod_jax.training.methods import make_method


@dataclasses.dataclass(frozen=True)
class ModelInfo:
    """What `sod-jax info` prints.

    Attributes:
        network: The network's registered name.
        inputs: The names of its arguments.
        outputs: The names of its maps.
        size: The height and width of its inputs.
        parameter_count: The number of parameters, frozen ones included.
        flops: Twice the multiply-adds of the convolutions and matrix products that one image's saliency depends on.
        config: The resolved config by dotted key. For a model, the part of it that the file records.
    """

    network: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    size: int
    parameter_count: int
    flops: int
    config: dict[str, Any]

    def __str__(self) -> str:
        lines = [
            f"Network: {self.network}",
            f"Inputs: {', '.join(self.inputs)}, at {self.size}x{self.size}",
            f"Outputs: {', '.join(self.outputs)}",
            f"Parameters: {self.parameter_count:,}",
            f"FLOPs per image: {self.flops / 1e9:.4g} G ({self.flops / 2e9:.4g} G multiply-adds)",
            "Config:",
        ]
        return "\n".join([*lines, *(f"  {key}: {value!r}" for key, value in sorted(self.config.items()))])


def info(source: str | os.PathLike[str] | ConfigDict, overrides: Mapping[str, Any] | None = None) -> ModelInfo:
    """Describes a config or a model. Nothing is trained or compiled, and no dataset is read.

    Args:
        source: A config, a config's name or file, a shipped model's name, a workdir or a model file.
        overrides: Config values by dotted key, if `source` names a config.

    Raises:
        SodError: `source` is unknown or invalid.
    """
    if not isinstance(source, ConfigDict) and is_config_name(source):
        source, overrides = load_config(source, overrides), None
    if overrides:
        raise SodError("overrides (--config.KEY=VALUE) apply only to a config that is given by name.")
    if isinstance(source, ConfigDict):
        config = resolve_config(source)
        method, settings = make_method(config), config.to_dict()
        variables = jax.eval_shape(lambda: init_variables(method.module, config.size))
        params = variables.pop("params")
        model = SavedModel(method.network, settings["model"], params, Preprocessing(config.size), collections=variables)
    else:
        model = load_model(source)
        encodings = {f"{name}_input": encoding for name, encoding in list(model.preprocessing.encodings.items())[1:]}
        recorded = {"model": model.module_kwargs, "size": model.preprocessing.size, "saved_at_step": model.step}
        settings = {**model.config, **recorded, **encodings}
    network, size = model.module(), model.preprocessing.size
    costs = count_parameters(model), count_flops(model)
    return ModelInfo(model.network, network.inputs, network.outputs, size, *costs, flatten_config(settings))
