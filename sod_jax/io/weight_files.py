"""Reading the tensors of a PyTorch network from a safetensors or a PyTorch file."""

import importlib
import importlib.util
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from sod_jax.errors import SodError

PYTORCH_SUFFIXES = (".pth", ".pt", ".bin", ".ckpt", ".tar")
WRAPPER_KEYS = ("state_dict", "model")
WRAPPER_PREFIX = re.compile(r"^(module\.|_orig_mod\.)+")  # Those of DataParallel and torch.compile.


def read_state_dict(path: Path, skipped_pattern: str = "") -> dict[str, np.ndarray]:
    """Returns a file's tensors in float32, except for those whose name starts with a match of `skipped_pattern`."""

    def select_names(keys: Any) -> dict[str, str]:
        names = {key: WRAPPER_PREFIX.sub("", key) for key in keys}
        return {key: name for key, name in names.items() if not (skipped_pattern and re.match(skipped_pattern, name))}

    if path.suffix in PYTORCH_SUFFIXES:
        tensors = _load_with_pytorch(path)
        return {name: tensors[key].detach().float().numpy() for key, name in select_names(tensors).items()}
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return {
                name: np.asarray(file.get_tensor(key), np.float32) for key, name in select_names(file.keys()).items()
            }
    except safetensors.SafetensorError as error:
        raise SodError(f"{path} is not a valid safetensors file ({error}).") from None


def _load_with_pytorch(path: Path) -> dict[str, Any]:
    if not importlib.util.find_spec("torch"):
        raise SodError(f"Reading {path} needs PyTorch. Run `pip install torch`, or save the tensors as safetensors.")
    torch = importlib.import_module("torch")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # The unpickler raises many types.
        raise SodError(
            f"{path} is corrupt, or holds other objects than tensors, which could run code ({type(error).__name__}). "
            "Save only its state dict."
        ) from error
    while isinstance(content, Mapping) and (key := next((key for key in WRAPPER_KEYS if key in content), None)):
        content = content[key]
    tensors = {key: x for key, x in content.items() if torch.is_tensor(x)} if isinstance(content, Mapping) else {}
    if not tensors:
        raise SodError(f"{path} has no state dict at its top level, or under the key {' or '.join(WRAPPER_KEYS)}.")
    return tensors
