"""Importing the user's Python files, which register networks, losses and backbones."""

import importlib
import importlib.util
import sys
from pathlib import Path

from sod_jax.errors import SodError


def import_user_module(source: str) -> None:
    """Imports a `.py` file or a module by name. As in `python FILE`, the file's directory becomes importable."""
    if not source.endswith(".py"):
        sys.path.append(str(Path.cwd()))
        if not source.replace(".", "_").isidentifier() or not importlib.util.find_spec(source.partition(".")[0]):
            raise SodError(f"--import {source} is neither a .py file nor an importable module.")
        importlib.import_module(source)
        return
    path = Path(source).expanduser().resolve()
    spec = importlib.util.spec_from_file_location(path.stem, path)
    if not (path.is_file() and spec and spec.loader):
        raise SodError(f"--import {source}: the file does not exist.")
    sys.path.append(str(path.parent))
    # A file that has the name of another module, such as `json.py`, must not replace it.
    existing = importlib.util.find_spec(path.stem) if path.stem.isidentifier() else None
    if not existing or existing.origin != str(path):
        spec.name = spec.loader.name = f"sod_jax_user_{path.stem}"  # type: ignore[attr-defined]
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
