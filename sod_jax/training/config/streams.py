"""The keys of `config.data` that name datasets, the stream that a network trains on, and each stream's seed."""

import zlib
from collections.abc import Collection

from ml_collections import ConfigDict

from sod_jax.configs.base import STANDARD_STREAMS
from sod_jax.data.modalities import MODALITIES
from sod_jax.io.arguments import parse_strings

# Stored runs depend on these positions and on their number, so nothing may be added here.
INDEXED_STREAMS = ("rgb", "rgbd")
IMAGE_STREAM = str(MODALITIES["image"].stream)


def list_dataset_keys(config: ConfigDict) -> list[str]:
    """Returns the streams that `config.data` has, "val" and "test"."""
    keys = [key for key, value in config.get("data", {}).items() if isinstance(value, tuple | list)]
    return list(dict.fromkeys([*STANDARD_STREAMS, "val", "test", *keys]))


def get_sources(config: ConfigDict, key: str) -> list[str]:
    """Returns the `DATA` arguments of a stream, or of "val"."""
    return parse_strings(f"config.data.{key}", config.data.get(key) or ())


def select_stream(fields: Collection[str]) -> str:
    """Returns the stream of the last registered modality besides the image that supplies any of `fields`, or "rgb"."""
    others = set(fields) - {"image"}
    streams = [x.stream for x in MODALITIES.values() if x.stream and x.fields.keys() & others]
    return streams[-1] if streams else IMAGE_STREAM


def find_data_modality(config: ConfigDict) -> str | None:
    """Returns the modality whose stream has data, if no other has: "thermal" for `--rgbt` alone."""
    names = [name for name, x in MODALITIES.items() if x.stream and get_sources(config, x.stream)]
    return names[0] if len(names) == 1 else None


def merge_into_image_stream(config: ConfigDict) -> None:
    """Moves the datasets of all standard streams to that of plain images, for a network that reads nothing else."""
    sources = tuple(source for stream in STANDARD_STREAMS for source in get_sources(config, stream))
    with config.ignore_type():
        config.data.update(dict.fromkeys(STANDARD_STREAMS, ()) | {IMAGE_STREAM: sources})


def compute_stream_seed(seed: int, stream: str) -> int:
    """Returns the seed of a stream's order and augmentation. It does not depend on the other streams."""
    if stream in INDEXED_STREAMS:
        return seed * len(INDEXED_STREAMS) + INDEXED_STREAMS.index(stream)
    return zlib.crc32(f"{seed} {stream}".encode())
