"""The `DATA` argument: `DIR`, `NAME:split` or `NAME:split[a:b]`, followed by optional `::key=value` settings."""

import dataclasses
import os
import re
from collections.abc import Mapping

from sod_jax.data.depth.maps import DepthSettings
from sod_jax.data.discovery.roles import get_roles
from sod_jax.errors import SodError, make_unknown_name_error
from sod_jax.io.storage import as_path

DEPTH_KEYS = ("kind", "scale", "intrinsics")
DEFAULT_DEPTH_SETTINGS = DepthSettings()


@dataclasses.dataclass(frozen=True)
class DataSpec:
    """A parsed `DATA` argument.

    Attributes:
        location: A directory, a zip or the name of a prepared dataset.
        split: The split, if one is named.
        rows: The slice of the split's examples.
        depth: This dataset's own depth settings.
        directories: The explicitly named subdirectories, by role.
        is_name: Whether it was written as `NAME:split`, which prefers a prepared dataset to a directory of that name.
    """

    location: str
    split: str | None = None
    rows: slice = dataclasses.field(default_factory=lambda: slice(None))
    depth: DepthSettings = DEFAULT_DEPTH_SETTINGS
    directories: Mapping[str, str] = dataclasses.field(default_factory=dict)
    is_name: bool = False

    @classmethod
    def parse(cls, data: str | os.PathLike[str]) -> DataSpec:
        """Parses a `DATA` argument, or raises `SodError`."""
        if not isinstance(data, str | os.PathLike):
            raise SodError(f"A dataset must be given as a path or as 'NAME:split', not as {data!r}.")
        location, *settings = os.fspath(data).split("::")
        options, role_options = {}, {name: role.option for name, role in get_roles().items()}
        for setting in settings:
            key, has_value, value = setting.partition("=")
            if not has_value:
                raise SodError(f"In '{data}', '{setting}' is not of the form key=value.")
            if key not in (keys := [*DEPTH_KEYS, *role_options.values(), "split"]):
                raise make_unknown_name_error("dataset setting", key, keys)
            options[key] = value
        split = options.get("split", "")
        is_name = bool(re.fullmatch(r"[\w-]+:[^/\\]*", location)) and not as_path(location).exists()
        if is_name:
            location, split = location.split(":", 1)
        match = re.fullmatch(r"(\w*)(?:\[(-?\d+)?:(-?\d+)?\])?", split)
        if not match or not location:
            raise SodError(f"'{data}' is not a directory, NAME:split or NAME:split[START:STOP].")
        rows = slice(*(int(bound) if bound else None for bound in match.groups()[1:]))
        depth = DepthSettings.parse(*(options.get(key) for key in DEPTH_KEYS))
        directories = {role: options[key].rstrip("/") for role, key in role_options.items() if key in options}
        names = [name.casefold() for name in directories.values() if name]
        if len(set(names)) < len(names):
            raise SodError(f"'{data}' names one directory for two roles. Give each role its own.")
        return cls(location, match[1] or None, rows, depth, directories, is_name)
