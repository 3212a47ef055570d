"""Finds a weights file, locally or on the Hugging Face hub."""

import hashlib
import logging
from pathlib import Path

import huggingface_hub

from sod_jax.errors import SodError
from sod_jax.io.weight_files import PYTORCH_SUFFIXES

log = logging.getLogger(__name__)

FILE_NAME = "model.safetensors"


def resolve_weights_path(
    source: str, revision: str | None = None, sha256: str | None = None, *, is_local: bool = False
) -> Path:
    """Returns the local file for `source`, after downloading it if necessary and verifying `sha256`."""
    path = Path(source).expanduser()
    is_local = is_local or path.is_dir() or path.suffix in (".safetensors", *PYTORCH_SUFFIXES) or path.is_absolute()
    path = path / FILE_NAME if path.is_dir() else path
    if not path.is_file():
        if is_local:
            raise SodError(f"The weights file {path} does not exist.")
        path = _download_weights(source, revision)
    if sha256 and compute_sha256(path) != sha256:
        raise SodError(f"{path} is corrupt or contains other weights: its SHA-256 is not {sha256}.")
    return path


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _download_weights(repository: str, revision: str | None) -> Path:
    try:
        cached_path = huggingface_hub.try_to_load_from_cache(repository, FILE_NAME, revision=revision)
        if isinstance(cached_path, str):
            return Path(cached_path)
        log.info("Downloading the weights of %s to the Hugging Face cache.", repository)
        return Path(huggingface_hub.hf_hub_download(repository, FILE_NAME, revision=revision))
    except Exception as error:  # The hub client propagates the exceptions of its HTTP library.
        raise SodError(f"Could not download the weights '{repository}' ({type(error).__name__}).") from error
