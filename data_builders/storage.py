"""How the file of each role is read, stored in a prepared dataset, and summarised."""

import zlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow_datasets as tfds

from sod_jax.data.depth.maps import DepthSettings
from sod_jax.data.modalities import MODALITIES
from sod_jax.errors import format_list
from sod_jax.io import images
from sod_jax.io.files import File
from sod_jax.io.masks import log_empty_masks, read_mask

if TYPE_CHECKING:
    from sod_jax.data.discovery.spec import DataSpec
    from sod_jax.data_builders.example_reader import ExampleMetadata
    from sod_jax.data_builders.schema import StoredRecord

type Features = dict[str, Any]


def make_map_feature(dtype: type, doc: str, *channels: int | None) -> tfds.features.Tensor:
    feature = tfds.features.Tensor(shape=(None, None, *channels), dtype=dtype, encoding="zlib", doc=doc)
    # Examples arrive encoded by `encode_map`. A subclass would be named in the stored dataset, and reading that
    # would then need this package.
    feature.encode_example = lambda encoded: encoded
    return feature


def encode_map(array: np.ndarray) -> dict[str, Any]:
    """Encodes like a TFDS zlib tensor, but on the caller's thread and at level 1, which is five times as fast."""
    return {"value": zlib.compress(array.tobytes(), level=1), "shape": array.shape}


class RoleStorage:
    """Stores the values that a modality's `read` returns. A map that the source lacks has no pixels."""

    def __init__(self, role: str) -> None:
        self.role = role

    def make_features(self) -> Features:
        doc = f"The values of the {self.role} file, at its own size."
        return {self.role: make_map_feature(np.float32, doc, None), f"{self.role}_dtype": tfds.features.Text()}

    def read_file(self, file: File | None, settings: DepthSettings, image_shape: tuple[int, ...]) -> Any:
        """Returns the checked content of `file`."""
        if file is None:
            return np.zeros((0, 0), np.uint8)
        values = MODALITIES[self.role].read_values(file)
        images.validate_orientation(values.shape, image_shape, str(file))
        return values

    def encode(self, content: Any) -> Features:
        """Returns the features of what `read_file` returned."""
        values = np.atleast_3d(content).astype(np.float32)
        return {self.role: encode_map(values), f"{self.role}_dtype": content.dtype.name}

    def decode(self, record: StoredRecord) -> Any:
        values = record.decode_feature(self.role).astype(record.fields[f"{self.role}_dtype"].decode())
        return values[..., 0] if values.shape[2] == 1 else values

    def get_digest_inputs(self, record: StoredRecord) -> tuple[np.ndarray, Any]:
        """Returns the array and the settings that identify a record's content. Workdirs store their digest."""
        return self.decode(record), None

    def make_thumbnail(self, record: StoredRecord) -> np.ndarray:
        """Returns the array that the contact sheet shows."""
        values = self.decode(record)
        return MODALITIES[self.role].make_preview(values) if values.size else values

    def measure(self, content: Any, contents: Mapping[str, Any]) -> Any:
        """Returns the statistics of one file, given the example's `contents` by role."""

    def summarize(self, examples: Sequence[ExampleMetadata]) -> dict[str, Any]:
        """Returns its entries of a split's metadata."""
        return {}

    def format_notes(self, split_metadata: Mapping[str, Any]) -> list[str]:
        """Returns its lines of `prepare`'s summary."""
        return []

    def report(self, split_metadata: Mapping[str, Any], names: Sequence[str], label: str, spec: DataSpec) -> None:
        """Logs what a user should know when the examples `names` are opened."""


class ByteMapStorage(RoleStorage):
    """Stores uint8 maps with `channels` as their last axes."""

    doc: str
    channels: tuple[int, ...]

    def read(self, file: File) -> np.ndarray:
        raise NotImplementedError

    def make_features(self) -> Features:
        return {self.role: make_map_feature(np.uint8, self.doc, *self.channels)}

    def read_file(self, file: File | None, settings: DepthSettings, image_shape: tuple[int, ...]) -> np.ndarray:
        if file is None:
            return np.zeros((0, 0, *self.channels), np.uint8)
        values = self.read(file)
        images.validate_orientation(values.shape, image_shape, str(file))
        return values

    def encode(self, content: np.ndarray) -> Features:
        return {self.role: encode_map(content)}

    def decode(self, record: StoredRecord) -> np.ndarray:
        return record.decode_feature(self.role)

    def make_thumbnail(self, record: StoredRecord) -> np.ndarray:
        return self.decode(record)


class MaskStorage(ByteMapStorage):
    doc = "255 on the salient object and 0 elsewhere, at the mask file's size."
    channels = ()

    def read(self, file: File) -> np.ndarray:
        return read_mask(file) * np.uint8(255)

    def measure(self, content: np.ndarray, contents: Mapping[str, Any]) -> bool:
        """Returns whether the mask is empty."""
        return not content.any()

    def summarize(self, examples: Sequence[ExampleMetadata]) -> dict[str, Any]:
        return {"empty_masks": [example.source.name for example in examples if example.statistics.get("mask")]}

    def format_notes(self, split_metadata: Mapping[str, Any]) -> list[str]:
        names, count = split_metadata["empty_masks"], split_metadata["roles"]["mask"]
        return [f"{len(names)} of {count} masks are empty: {format_list(names)}."] if names else []

    def report(self, split_metadata: Mapping[str, Any], names: Sequence[str], label: str, spec: DataSpec) -> None:
        log_empty_masks(sorted(set(split_metadata.get("empty_masks", ())).intersection(names)), len(names), label)
