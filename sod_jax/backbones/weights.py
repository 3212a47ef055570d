"""Pretrained backbone weights, from the Hugging Face hub or a local safetensors file."""

import functools
import hashlib
import logging
import operator
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import safetensors
from flax.traverse_util import flatten_dict, unflatten_dict

from sod_jax.backbones.base import STEM_NAME, Backbone
from sod_jax.backbones.discovery import BackboneInstance, Backbones
from sod_jax.backbones.partition import merge_params
from sod_jax.backbones.registry import get_backbone_spec, make_backbone
from sod_jax.errors import SodError, format_list, make_unknown_name_error
from sod_jax.nn.module_discovery import ParamPath

log = logging.getLogger(__name__)

FILE_NAME = "model.safetensors"
CLASSIFIER_PREFIXES = ("pre_logits", "classifier")  # Tensors that no backbone uses; 470 MB in VGG.
ERROR_HINT = 'Set config.weights (--config.weights) to a .safetensors file, or to "random" for random initialisation.'


class _StateDict(dict[str, np.ndarray]):
    """A file's tensors by name. `read_names` are those that have been looked up."""

    def __init__(self, tensors: Mapping[str, np.ndarray]) -> None:
        super().__init__(tensors)
        self.read_names: set[str] = set()

    def __getitem__(self, name: str) -> np.ndarray:
        self.read_names.add(name)
        return super().__getitem__(name)


def load_pretrained_backbones(
    params: Mapping[str, Any], backbones: Backbones, source: str, paths: Collection[ParamPath] | None = None
) -> dict[str, Any]:
    """Loads pretrained weights into every backbone of a network.

    Args:
        params: The network's "params" collection.
        backbones: The result of `find_backbones` for that network.
        source: "imagenet" for each backbone's `BackboneSpec.repository`, "random", a hub repository, a safetensors
            file, or a directory with a `model.safetensors`. `KEY=SOURCE,KEY=SOURCE` gives a source by a backbone's
            path in the network or by its name, and "imagenet" to the others.
        paths: The backbones to load, by default all.

    Returns:
        A copy of `params` with the pretrained values.

    Raises:
        SodError: If the weights are unavailable or corrupt, or do not match a backbone.
    """
    loaded = dict(params)
    try:
        for (name, location), instances in _group_by_source(backbones, source, paths).items():
            spec = get_backbone_spec(name)
            pin = (spec.revision, spec.sha256) if location == spec.repository else ()
            path = _resolve_weights_path(location, *pin)
            converted = _convert_checkpoint(params, instances, name, path)
            _validate_converted(converted, params, name, location)
            loaded = merge_params(loaded, converted)
    except SodError as error:
        raise SodError(f"{error} {ERROR_HINT}") from error.__cause__
    return loaded


def _group_by_source(
    backbones: Backbones, source: str, paths: Collection[ParamPath] | None
) -> dict[tuple[str, str], Backbones]:
    """Returns the backbones that get pretrained weights, by their name and the location of those weights."""
    is_list = re.fullmatch(r"[\w/.-]+=[^,]+(,[\w/.-]+=[^,]+)*", source) and not Path(source).exists()
    sources = dict(item.split("=", 1) for item in source.split(",")) if is_list else {}
    keys = {*map("/".join, backbones), *_list_names(backbones)}
    if unknown_keys := sources.keys() - keys:
        raise make_unknown_name_error("backbone in config.weights", min(unknown_keys), keys)
    groups: dict[tuple[str, str], dict[ParamPath, BackboneInstance]] = {}
    for path in backbones if paths is None else paths:
        backbone = backbones[path]
        choice = sources.get("/".join(path), sources.get(backbone.name, "imagenet")) if sources else source
        location = get_backbone_spec(backbone.name).repository if choice == "imagenet" else choice
        if location is None:
            raise SodError(f"The backbone '{backbone.name}' has no pretrained weights.")
        if location != "random":
            groups.setdefault((backbone.name, location), {})[path] = backbone
    return dict(groups)


def load_frozen_weights(
    params: Mapping[str, Any], backbones: Backbones, local_weights_path: str = ""
) -> dict[str, Any]:
    """Loads the pinned pretrained weights that a compact model file omits.

    Args:
        params: The network's parameters. Only the names of the backbones' submodules are read.
        backbones: The backbones to load. Each must have a `BackboneSpec.repository`.
        local_weights_path: A file, its directory, or a directory with a subdirectory of each backbone's
            name. By default they come from the hub.

    Returns:
        A tree of the pretrained parameters, to merge with `params`.

    Raises:
        SodError: If the weights are unavailable, or their checksum differs from `BackboneSpec.sha256`.
    """
    loaded: dict[str, Any] = {}
    for name in _list_names(backbones):
        spec = get_backbone_spec(name)
        source = _find_local_copy(local_weights_path, name) if local_weights_path else str(spec.repository)
        try:
            path = _resolve_weights_path(source, spec.revision, spec.sha256, is_local=bool(local_weights_path))
            loaded = merge_params(loaded, _convert_checkpoint(params, backbones, name, path))
        except SodError as error:
            raise SodError(
                f"{error} The model needs {FILE_NAME} of https://huggingface.co/{spec.repository}. Download it to "
                f"DIR/{name}/, and set backbone (--backbone DIR) or $SOD_JAX_BACKBONE to DIR."
            ) from error.__cause__
    return loaded


def _find_local_copy(local_weights_path: str, backbone_name: str) -> str:
    """Returns the subdirectory `backbone_name` of `local_weights_path` if it exists, and otherwise that path."""
    subdirectory = Path(local_weights_path, backbone_name).expanduser()
    return str(subdirectory) if subdirectory.is_dir() else local_weights_path


def _list_names(backbones: Backbones) -> list[str]:
    return sorted({backbone.name for backbone in backbones.values()})


def _convert_checkpoint(params: Mapping[str, Any], backbones: Backbones, name: str, path: Path) -> dict[str, Any]:
    """Converts the PyTorch weights in `path` for every instance of the backbone `name`."""
    module = make_backbone(name)
    layer_paths = [
        (*prefix, layer)
        for prefix, backbone in backbones.items()
        if backbone.name == name
        for layer in functools.reduce(operator.getitem, prefix, params)
        if layer != STEM_NAME
    ]
    try:
        with safetensors.safe_open(path, "numpy") as file:
            keys = [key for key in file.keys() if not key.startswith(CLASSIFIER_PREFIXES)]  # noqa: SIM118
            state_dict = _StateDict({key: np.asarray(file.get_tensor(key), np.float32) for key in keys})
        converted = unflatten_dict({layer: module.convert_weights(layer[-1], state_dict) for layer in layer_paths})
    except safetensors.SafetensorError as error:
        raise SodError(f"{path} is not a valid safetensors file ({error}).") from None
    except KeyError as error:
        raise SodError(f"{path} does not contain {name} weights: it has no tensor {error}.") from None
    except ValueError:
        raise SodError(f"The weights in {path} have other shapes than {name}.") from None
    _validate_all_read(module, state_dict, path)
    return converted


def _validate_all_read(module: Backbone, state_dict: _StateDict, path: Path) -> None:
    """Rejects unread tensors of the levels in use, such as the further blocks of a deeper variant."""
    name, read_names = module.registry_name, state_dict.read_names
    unread_names = sorted(key for key in state_dict.keys() - read_names if not key.endswith("num_batches_tracked"))
    levels = set(map(module.get_tensor_level, read_names))
    if extra_names := [key for key in unread_names if module.get_tensor_level(key) in levels - {None}]:
        raise SodError(f"{path} has tensors that {name} does not: {format_list(extra_names, 4)}.")
    # Without `get_tensor_level`, a further block cannot be told from a level that the network does not use.
    patterns = {re.sub(r"\d+", "0", key) for key in read_names if None in levels}
    if similar_names := [key for key in unread_names if re.sub(r"\d+", "0", key) in patterns]:
        log.warning("The backbone %s does not read these tensors of %s: %s.", name, path, format_list(similar_names, 4))


def _validate_converted(converted: Mapping[str, Any], params: Mapping[str, Any], name: str, location: str) -> None:
    expected = flatten_dict(dict(params), sep="/")
    for key, value in flatten_dict(dict(converted), sep="/").items():
        if key not in expected:
            siblings = [other for other in expected if other.startswith(key.rpartition("/")[0])]
            raise SodError(f"convert_weights of {name} returns {key}, but the network has {format_list(siblings)}.")
        if np.shape(value) != np.shape(expected[key]):
            raise SodError(
                f"The weights in {location} have other shapes than {name} at this width: {key} is {np.shape(value)}, "
                f"not {np.shape(expected[key])}."
            )


def _resolve_weights_path(
    source: str, revision: str | None = None, sha256: str | None = None, *, is_local: bool = False
) -> Path:
    """Returns the local file for `source`, after downloading it if necessary and verifying `sha256`."""
    path = Path(source).expanduser()
    is_local = is_local or path.is_dir() or path.suffix == ".safetensors" or path.is_absolute()
    path = path / FILE_NAME if path.is_dir() else path
    if not path.is_file():
        if is_local:
            raise SodError(f"The weights file {path} does not exist.")
        path = _download_weights(source, revision)
    if sha256:
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != sha256:
                raise SodError(f"{path} is corrupt or contains other weights: its SHA-256 is not {sha256}.")
    return path


def _download_weights(repository: str, revision: str | None) -> Path:
    try:
        cached_path = huggingface_hub.try_to_load_from_cache(repository, FILE_NAME, revision=revision)
        if isinstance(cached_path, str):
            return Path(cached_path)
        log.info("Downloading the weights of %s to the Hugging Face cache.", repository)
        return Path(huggingface_hub.hf_hub_download(repository, FILE_NAME, revision=revision))
    except Exception as error:  # The hub client propagates the exceptions of its HTTP library.
        raise SodError(f"Could not download the weights '{repository}' ({type(error).__name__}).") from error
