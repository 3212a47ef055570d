"""Directories in the cache that hold what was derived from a source, and the removal of stale ones."""

import hashlib
import os
import shutil
import time
from pathlib import Path

from sod_jax.io.storage import get_cache_directory, is_bucket_path, write_atomically

SOURCE_FILENAME = ".source"
SECONDS_PER_DAY = 24 * 3600
MAX_UNUSED_DAYS = 30


def open_cache_entry(category: str, source: str | os.PathLike[str], version: str, *, variant: str = "") -> Path:
    """Returns the directory for the files derived from one version of `source`, and creates it if necessary.

    Creating it removes the entry's other versions, and all stale entries of `category`.

    Args:
        category: The subdirectory of the cache.
        source: The absolute path or URL of the source.
        version: A file name that changes when the source does.
        variant: Distinguishes entries of one source that may exist at the same time.

    Raises:
        SodError: If the cache is not writable.
    """
    key = compute_cache_key(os.fspath(source), variant)
    entry = get_cache_directory(category, key)
    write_atomically(entry / SOURCE_FILENAME, os.fsencode(source))  # Its modification time is that of the last use.
    if not (entry / version).is_dir():
        other_versions = [path for path in entry.iterdir() if path.name != version and not path.name.startswith(".")]
        for path in (*other_versions, *filter(_is_stale, entry.parent.iterdir())):
            remove_path(path)
    return get_cache_directory(category, key, version)


def compute_cache_key(*values: object) -> str:
    """Returns 24 hex digits that identify `values` by their `repr`."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:24]


def remove_path(path: Path) -> None:
    """Removes a file or a directory, which another process may be removing too."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _is_stale(entry: Path) -> bool:
    """Returns whether the entry's source is gone, or the entry was not used for `MAX_UNUSED_DAYS`."""
    marker = entry / SOURCE_FILENAME
    try:
        if not marker.exists():  # An earlier release wrote it, or another process has just created it.
            return time.time() - entry.stat().st_mtime > SECONDS_PER_DAY
        source = os.fsdecode(marker.read_bytes())
        is_unused = time.time() - marker.stat().st_mtime > MAX_UNUSED_DAYS * SECONDS_PER_DAY
        return is_unused or not (is_bucket_path(source) or Path(source).exists())
    except OSError:  # Another process has removed it, or it belongs to another user.
        return False
