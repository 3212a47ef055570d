"""JAX's persistent compilation cache."""

import os

import jax

from sod_jax.io.storage import get_cache_directory

MAX_CACHE_BYTES = 2**30


def enable_compilation_cache() -> None:
    """Caches compiled programs below the sod-jax cache directory, unless JAX already has a cache directory."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", os.fspath(get_cache_directory("compiled")))
        jax.config.update("jax_compilation_cache_max_size", MAX_CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
