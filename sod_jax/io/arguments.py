"""Type checks for the arguments of the public functions."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sod_jax.errors import SodError
from sod_jax.io.storage import is_bucket_path

type PathLike = str | os.PathLike[str]


def validate_type(name: str, value: object, expected_type: Any, description: str) -> None:
    """Raises `SodError` unless `value` is an `expected_type`. A bool does not count as a number."""
    if not isinstance(value, expected_type) or (isinstance(value, bool) and expected_type is not bool):
        raise SodError(f"{name} must be {description}, not {value!r:.80}.")


def validate_flags(**flags: object) -> None:
    for name, value in flags.items():
        validate_type(name, value, bool, "True or False")


def validate_optional_paths(**paths: object) -> None:
    for name, value in paths.items():
        validate_type(name, value, str | os.PathLike | None, "a path")


def parse_sources(sources: PathLike | Iterable[PathLike]) -> list[PathLike]:
    """Returns one path, or an iterable of paths, as a non-empty list."""
    paths = list(sources) if isinstance(sources, Iterable) and not isinstance(sources, str) else [sources]
    if not paths:
        raise SodError("sources is empty. Pass at least one file or directory.")
    for path in paths:
        validate_type("sources", path, str | os.PathLike, "a path or an iterable of paths")
    return paths


def parse_output_directory(output_directory: PathLike) -> Path:
    validate_type("output_directory", output_directory, str | os.PathLike, "a path")
    if is_bucket_path(output_directory):
        raise SodError(f"output_directory must be on a local disk, not {output_directory}.")
    return Path(output_directory).expanduser()
