"""The keys of `config.data` that name datasets, and each stream's seed."""

import zlib

from ml_collections import ConfigDict

from sod_jax.configs.base import STANDARD_STREAMS
from sod_jax.io.arguments import parse_strings

# Stored runs depend on these positions and on their number, so nothing may be added here.
INDEXED_STREAMS = ("rgb", "rgbd")


def list_dataset_keys(config: ConfigDict) -> list[str]:
    """Returns the streams that `config.data` has, "val" and "test"."""
    keys = [key for key, value in config.get("data", {}).items() if isinstance(value, tuple | list)]
    return list(dict.fromkeys([*STANDARD_STREAMS, "val", "test", *keys]))


def get_sources(config: ConfigDict, key: str) -> list[str]:
    """Returns the `DATA` arguments of a stream, or of "val"."""
    return parse_strings(f"config.data.{key}", config.data.get(key) or ())


def compute_stream_seed(seed: int, stream: str) -> int:
    """Returns the seed of a stream's order and augmentation. It does not depend on the other streams."""
    if stream in INDEXED_STREAMS:
        return seed * len(INDEXED_STREAMS) + INDEXED_STREAMS.index(stream)
    return zlib.crc32(f"{seed} {stream}".encode())
