"""Local and bucket paths, the cache directory, atomic writes and format versions."""

import contextlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import platformdirs
from etils import epath

from sod_jax.errors import SodError

PARTIAL_FILE_PATTERN = "." + "[0-9a-f]" * 32 + ".partial*"  # The temporary files of `open_atomic_output`, and locks.


def get_cache_directory(*parts: str) -> Path:
    """Returns a writable directory for derived files, which it creates if necessary.

    Args:
        *parts: Path components below the cache root, which is `$SOD_JAX_CACHE` or the user's cache directory.

    Raises:
        SodError: If the directory cannot be created or is not writable.
    """
    directory = Path(os.environ.get("SOD_JAX_CACHE") or platformdirs.user_cache_dir("sod-jax"), *parts).expanduser()
    hint = "Set the environment variable SOD_JAX_CACHE to a writable directory."
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SodError(f"Cannot create the cache directory {directory} ({error.strerror}). {hint}") from None
    if not os.access(directory, os.W_OK | os.X_OK):
        raise SodError(f"The cache directory {directory} is read-only. {hint}")
    return directory


def is_bucket_path(path: epath.PathLike) -> bool:
    """Returns whether `path` is a URL such as gs://bucket/name."""
    return "://" in os.fspath(path)


@contextlib.contextmanager
def open_atomic_output(path: epath.PathLike) -> Iterator[Path]:
    """Yields a local temporary path, and moves the file or directory that the block creates there to `path`.

    Readers never see partial output, and `path` is unchanged if the block raises. An existing file is replaced in
    one rename. An existing directory is replaced by a directory in two, between which `path` does not exist.

    Args:
        path: The destination, in an existing directory. A bucket URL is supported for files only.

    Yields:
        A path that does not exist yet. Its name ends in ".partial", so give writers the file format explicitly.
    """
    destination = as_path(path)
    if is_bucket_path(path):  # An object becomes visible only when its upload is complete.
        with tempfile.TemporaryDirectory() as directory:
            temporary_path = Path(directory, ".partial")
            yield temporary_path
            epath.Path(temporary_path).copy(destination, overwrite=True)
        return
    temporary_path, backup_path = (destination.parent / f".{uuid.uuid4().hex}.partial" for _ in range(2))
    with _lock_partial_file(temporary_path):
        try:
            yield temporary_path
            if temporary_path.is_dir() and destination.is_dir():
                destination.rename(backup_path)
            temporary_path.replace(destination)
        finally:
            for partial_path in (temporary_path, backup_path):
                if partial_path.is_dir():
                    shutil.rmtree(partial_path)
                elif partial_path.exists():
                    partial_path.unlink()


def remove_abandoned_partial_files(directory: Path) -> None:
    """Removes the temporary files that killed processes left in `directory`. Those of running processes are kept."""
    for path in {directory / path.name.removesuffix(".lock") for path in directory.glob(PARTIAL_FILE_PATTERN)}:
        # The file is locked, or belongs to another user.
        with contextlib.suppress(OSError), _lock_partial_file(path, blocking=False):
            path.unlink()


@contextlib.contextmanager
def _lock_partial_file(path: Path, *, blocking: bool = True) -> Iterator[None]:
    """Marks `path` as in use. The operating system releases the lock if the process is killed."""
    lock_path = Path(f"{path}.lock")
    lock = filelock.FileLock(lock_path).acquire(blocking=blocking)
    try:
        with lock:
            yield
    finally:
        lock_path.unlink(missing_ok=True)


@contextlib.contextmanager
def wrap_write_errors(path: epath.PathLike) -> Iterator[None]:
    """Converts an `OSError` to a `SodError` that names the output `path`, not its temporary file."""
    try:
        yield
    except OSError as error:
        raise SodError(
            f"{path} cannot be written ({error.strerror or error}). Correct that, or choose another path (--out)."
        ) from None


def write_atomically(path: epath.PathLike, content: bytes) -> None:
    """Writes `content` to `path`, so that readers see either the previous file or the complete new one."""
    with open_atomic_output(path) as temporary_path:
        temporary_path.write_bytes(content)


def validate_format_version(actual: object, supported: int, path: epath.PathLike) -> None:
    """Checks that this release can read a stored file.

    Args:
        actual: The format version that the file declares.
        supported: The newest format version that this release reads.
        path: The file or directory, for the error message.

    Raises:
        SodError: If `actual` is not an integer, or is greater than `supported`.
    """
    if not isinstance(actual, int):
        raise SodError(f"{path} is corrupt: its format version is {actual!r}, not an integer.")
    if actual > supported:
        raise SodError(
            f"{path} was written by a newer sod-jax: its format version is {actual}, and this release reads "
            f"versions up to {supported}. Upgrade sod-jax."
        )


@contextlib.contextmanager
def open_local_copy(path: epath.PathLike) -> Iterator[str]:
    """Yields a local path of a file. A file in a bucket is downloaded, and the copy is deleted on exit."""
    if not is_bucket_path(path):
        yield os.fspath(path)
        return
    with tempfile.TemporaryDirectory() as directory:
        yield os.fspath(epath.Path(path).copy(Path(directory) / "file"))


def as_path(path: str | os.PathLike[str]) -> Any:
    """Returns a `pathlib.Path` for a local path, with `~` expanded, or an `epath.Path` for a bucket URL."""
    return epath.Path(path) if is_bucket_path(path) else Path(path).expanduser()


def resolve_path(path: str | os.PathLike[str]) -> Any:
    """Returns `as_path(path)`, made absolute if it is local. Resolving a bucket URL would make it a local path."""
    return as_path(path) if is_bucket_path(path) else as_path(path).resolve()
