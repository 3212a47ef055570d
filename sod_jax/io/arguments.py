"""Type checks for the arguments of the public functions."""

import os
from collections.abc import Iterable, Mapping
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


def as_list(value: Any) -> list[Any]:
    """Returns the items of a collection, no items for None, and anything else as a single item."""
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        return list(value)
    return [] if value is None else [value]


def parse_string(name: str, value: Any) -> str:
    """Returns a string or a path as a non-empty string."""
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise SodError(f"{name} must be a non-empty string or a path, not {value!r:.80}.")
    return os.fsdecode(value)


def parse_optional_string(name: str, value: Any) -> str | None:
    return None if value is None else parse_string(name, value)


def parse_strings(name: str, value: Any) -> list[str]:
    """Returns one or several strings or paths as a list of strings."""
    return [parse_string(f"Each item of {name}", item) for item in as_list(value)]


def parse_sources(sources: PathLike | Iterable[PathLike]) -> list[str]:
    """Returns one path, or an iterable of paths, as a non-empty list."""
    if not (paths := parse_strings("sources", sources)):
        raise SodError("sources is empty. Pass at least one file or directory.")
    return paths


def parse_output_path(name: str, value: Any) -> Path:
    if is_bucket_path(path := parse_string(name, value)):
        raise SodError(f"{name} must be a local path, not {path}.")
    return Path(path).expanduser()
