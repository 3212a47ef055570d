"""The workdir's lock and `config.json`, which together ensure one trainer at a time and the same run as before."""

import contextlib
import json
from collections.abc import Iterator, Mapping, Set
from typing import Any

import filelock
from etils import epath
from flax import traverse_util

from sod_jax.errors import SodError
from sod_jax.inference.model_file import CONFIG_FILENAME, FILE_NAME
from sod_jax.io.storage import is_bucket_path, validate_format_version, write_atomically
from sod_jax.training.config.migration import migrate_config
from sod_jax.training.config.overrides import flatten_config

FORMAT = 1
LOCK_FILENAME, CHECKPOINT_DIRECTORY_NAME = ".lock", "checkpoints"


@contextlib.contextmanager
def lock_workdir(workdir: epath.Path) -> Iterator[None]:
    """Holds a workdir, or an empty or new directory, for this process. A bucket cannot be locked."""
    is_unmanaged = workdir.exists() and not (workdir / CONFIG_FILENAME).exists()
    if is_unmanaged and (not workdir.is_dir() or any(not path.name.startswith(".") for path in workdir.iterdir())):
        raise SodError(f"workdir={workdir} is neither empty nor a workdir of sod-jax. Choose another (--workdir).")
    workdir.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        if not is_bucket_path(workdir):
            try:
                stack.enter_context(filelock.FileLock(workdir / LOCK_FILENAME, blocking=False))
            except filelock.Timeout:
                raise SodError(f"Another trainer is running in {workdir}. Stop it, or use another workdir.") from None
            for partial_file in workdir.glob(".*.partial*"):
                partial_file.unlink()
        yield


def get_latest_checkpoint_step(workdir: epath.Path) -> int:
    """Returns the highest step among the checkpoints' names, or 0."""
    directory = workdir / CHECKPOINT_DIRECTORY_NAME
    names = [path.name.removesuffix(".tar") for path in directory.iterdir()] if directory.exists() else []
    return max((int(name) for name in names if name.isdecimal()), default=0)


def read_config(workdir: epath.Path) -> dict[str, Any]:
    """Returns, by dotted key, the config of the workdir's checkpoints or model. It is empty if there are none."""
    path = workdir / CONFIG_FILENAME
    if not path.exists():
        return {}
    try:
        stored = flatten_config(json.loads(path.read_text()))
        validate_format_version(stored.pop("format"), FORMAT, workdir)
    except ValueError, KeyError, TypeError:
        raise SodError(f"{path} is corrupt, or was not written by sod-jax. Choose another workdir.") from None
    return stored if (workdir / FILE_NAME).exists() or get_latest_checkpoint_step(workdir) else {}


def write_config(workdir: epath.Path, settings: Mapping[str, Any]) -> None:
    """Writes values by dotted key as nested JSON."""
    content = {"format": FORMAT, **traverse_util.unflatten_dict(dict(settings), sep=".")}
    write_atomically(workdir / CONFIG_FILENAME, json.dumps(content, indent=2).encode())


def validate_resume_config(workdir: epath.Path, settings: Mapping[str, Any], uncompared_keys: Set[str]) -> None:
    """Rejects `settings`, by dotted key, that differ from those that the workdir's checkpoints and model came from."""
    if not (stored := read_config(workdir)):
        return
    new = json.loads(json.dumps(settings))
    # A workdir that records no digests of its other files is compared by its images alone.
    old = migrate_config({key: new[key] for key in new if key.startswith("content_digests.")} | stored, new)
    if changed_keys := [key for key in sorted(old.keys() - uncompared_keys) if old[key] != new.get(key)]:
        changes = "".join(f"\n  {key}: {old[key]} -> {new.get(key)}" for key in changed_keys)
        raise SodError(
            f"{workdir} holds a run with another config or other data. Restore these values, or set another "
            f"workdir:{changes}"
        )
