"""JAX's persistent compilation cache, kept bounded and free of truncated entries."""

import contextlib
import json
import os
import time
from pathlib import Path

import jax
from jax._src.compilation_cache import decompress_executable  # The codec depends on how Python was built.

from sod_jax.io.storage import get_cache_directory, write_atomically

MAX_CACHE_BYTES = 2**30
MAX_IDLE_SECONDS = 30 * 24 * 3600
MANIFEST_FILENAME = "verified.json"


def enable_compilation_cache() -> None:
    """Caches compiled programs below the sod-jax cache directory, unless JAX already has a cache directory."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        directory = get_cache_directory("compiled")
        prune_cache(directory)
        jax.config.update("jax_compilation_cache_dir", os.fspath(directory))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)


def prune_cache(directory: Path, max_bytes: int = MAX_CACHE_BYTES) -> None:
    """Deletes truncated entries, those unused for `MAX_IDLE_SECONDS`, and the least recently used beyond `max_bytes`.

    JAX writes entries non-atomically and never replaces one, so a truncated entry would be a cache miss forever. Its
    own size limit is not used because it reads the whole directory on every write. A manifest records the size and
    modification time of verified entries, so that each is decompressed only once.
    """
    manifest_path = directory / MANIFEST_FILENAME
    previous_manifest, manifest = _read_manifest(manifest_path), {}
    statuses = {}
    for path in directory.glob("*-cache"):
        with contextlib.suppress(FileNotFoundError):  # Another process may be pruning too.
            statuses[path] = path.stat()

    total_bytes = 0
    for path, status in sorted(statuses.items(), key=lambda item: _get_idle_seconds(item[1])):
        total_bytes += status.st_size
        signature = [status.st_size, status.st_mtime_ns]
        is_stale = total_bytes > max_bytes or _get_idle_seconds(status) > MAX_IDLE_SECONDS
        if not is_stale and (previous_manifest.get(path.name) == signature or _is_complete(path)):
            manifest[path.name] = signature
        else:
            path.unlink(missing_ok=True)
    if manifest != previous_manifest:
        write_atomically(manifest_path, json.dumps(manifest).encode())


def _read_manifest(path: Path) -> dict[str, list[int]]:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError, ValueError, TypeError:
        return {}


def _get_idle_seconds(status: os.stat_result) -> float:
    return time.time() - max(status.st_atime, status.st_mtime)


def _is_complete(path: Path) -> bool:
    try:
        return bool(decompress_executable(path.read_bytes()))
    except Exception:  # Each codec has its own exception type.
        return False
