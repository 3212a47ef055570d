"""The compact form of a model's parameters, which omits the frozen, published weights of its backbones."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from sod_jax.backbones.conversion import convert_checkpoint
from sod_jax.backbones.dinov2 import TRANSFORMER
from sod_jax.backbones.discovery import Backbones
from sod_jax.backbones.partition import merge_params, partition_frozen
from sod_jax.backbones.registry import get_backbone_spec
from sod_jax.backbones.weight_sources import FILE_NAME, compute_sha256, resolve_weights_path
from sod_jax.backbones.weights import list_pretrained_layers
from sod_jax.errors import SodError


def omit_pretrained_params(params: Mapping[str, Any], backbones: Backbones) -> tuple[dict[str, Any], list[Any]]:
    """Returns the parameters that a compact file stores, and its header's "pretrained", which pins the others."""
    stored, sources = flatten_dict(dict(params)), []
    for name in sorted({item.name for item in backbones.values() if get_backbone_spec(item.name).repository}):
        instances = {path: item for path, item in backbones.items() if item.name == name}
        frozen = flatten_dict(partition_frozen(params, instances)[1])
        if not frozen:
            continue
        spec = get_backbone_spec(name)
        file = _locate_weights(name, spec.revision, spec.sha256)
        layers = [layer for prefix in instances for layer in list_pretrained_layers(params, prefix)]
        published = flatten_dict(convert_checkpoint(name, file, layers))
        omitted = frozen.keys() & published.keys()
        if omitted and all(np.array_equal(frozen[path], published[path]) for path in omitted):
            stored = {path: value for path, value in stored.items() if path not in omitted}
            is_snapshot = re.fullmatch(r"[0-9a-f]{40}", file.parent.name)  # The hub's cache names it after its commit.
            revision = file.parent.name if is_snapshot else spec.revision
            sources.append({"name": name, "revision": revision, "sha256": compute_sha256(file), "layers": layers})
    if not sources:
        raise SodError(
            "Only a model with a frozen backbone, such as DINOv2 or one with '+loraN', on that backbone's published "
            "weights has a compact form. Export it as safetensors."
        )
    return unflatten_dict(stored), sources


def restore_omitted_params(
    params: Mapping[str, Any], header: Mapping[str, Any], backbone: str | os.PathLike[str] | None
) -> dict[str, Any]:
    """Returns a compact file's `params` with those that it omits, from `backbone`, `$SOD_JAX_BACKBONE` or the hub."""
    for source in header.get("pretrained") or _list_format1_sources(params, header):
        file = _locate_weights(source["name"], source["revision"], source["sha256"], backbone)
        params = merge_params(convert_checkpoint(source["name"], file, map(tuple, source["layers"])), params)
    return dict(params)


def _list_format1_sources(params: Mapping[str, Any], header: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Format 1 has backbones with pinned weights, by path. Up to 0.3.0 it has a built-in network on DINOv2."""
    names = header.get("backbones") or {
        path: header["fields"]["backbone"] for path, subtree in params.items() if TRANSFORMER in subtree
    }
    sources = []
    for path, name in names.items():
        spec, layers = get_backbone_spec(name), list_pretrained_layers(params, tuple(path.split("/")))
        sources.append({"name": name, "revision": spec.revision, "sha256": spec.sha256, "layers": layers})
    return sources


def _locate_weights(
    name: str, revision: str | None, sha256: str | None, local_path: str | os.PathLike[str] | None = None
) -> Path:
    """`local_path` is a file, its directory, or a directory with a subdirectory of each backbone's name."""
    repository, directory_name = str(get_backbone_spec(name).repository), name.partition("+")[0]
    source = os.fspath(local_path or os.environ.get("SOD_JAX_BACKBONE", ""))
    if source and (subdirectory := Path(source, directory_name).expanduser()).is_dir():
        source = str(subdirectory)
    try:
        return resolve_weights_path(source or repository, revision, sha256, is_local=bool(source))
    except SodError as error:
        raise SodError(
            f"{error} The model needs {FILE_NAME} of https://huggingface.co/{repository}. Download it to "
            f"DIR/{directory_name}/, and set backbone (--backbone DIR) or $SOD_JAX_BACKBONE to DIR."
        ) from error.__cause__
