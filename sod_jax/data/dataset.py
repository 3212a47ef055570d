"""Random access to one split of a prepared dataset, decoding only the requested fields."""

import dataclasses
import hashlib
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from sod_jax.data.cache_entries import compute_cache_key, open_cache_entry
from sod_jax.data.depth.maps import Depth
from sod_jax.data.fields import FIELDS
from sod_jax.data.preprocess import Preprocessing
from sod_jax.data.row_cache import DEPTH_CACHE_VERSION, load_or_compute_rows
from sod_jax.errors import SodError, format_list
from sod_jax.io.images import compute_digest


class Record(Protocol):
    """One stored example, whose fields are decoded on demand."""

    def image(self) -> np.ndarray: ...
    def image_shape(self) -> tuple[int, int]: ...
    def mask(self) -> np.ndarray: ...
    def hha(self) -> np.ndarray: ...
    def depth(self) -> Depth: ...


class RecordSource(Protocol):
    """The records of a whole split.

    Attributes:
        directory: Where the dataset is stored.
        version: Changes when the dataset in `directory` does.
        variant: Identifies the split, and the settings that it is decoded with.
    """

    directory: str
    version: str
    variant: str

    def __getitem__(self, index: int) -> Record: ...


@dataclasses.dataclass(frozen=True)
class Dataset:
    """A sequence of `Record`s, and their metadata.

    Attributes:
        label: The dataset's name in messages and reports.
        records: The whole split.
        indices: The indices of this dataset's examples in `records`.
        names: Each example's name.
        digests: Each image's digest.
        roles: The requested file roles that every example has.
    """

    label: str
    records: RecordSource
    indices: range
    names: Sequence[str]
    digests: Sequence[str]
    roles: frozenset[str]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Record:
        return self.records[self.indices[index]]

    def list_digests_and_names(self) -> list[tuple[str, str]]:
        """Returns each image's digest and its name for messages."""
        return [(digest, f"{self.label}/{name}") for digest, name in zip(self.digests, self.names, strict=True)]

    def has_field(self, field: str) -> bool:
        """Returns whether every example supplies the batch field `field`, a key of `FIELDS`."""
        return FIELDS[field].is_available({"image", *self.roles})

    def get_content_digest(self, role: str) -> str:
        """Returns 16 hex digits that identify the content of `role`: "mask", "depth" or "hha".

        The digest covers the decoded values of every row, and for depth their kind, scale and intrinsics. It does not
        depend on paths, file formats or modification times. It is computed once and cached.
        """
        if role not in self.roles - {"image"}:
            raise SodError(f"role={role!r} is not among those of {self.label}: {format_list(sorted(self.roles))}.")
        return compute_digest(self._map_records(f"{role}-digests", lambda record: _compute_record_digest(record, role)))

    def precompute_field(self, field: str, preprocessing: Preprocessing) -> np.ndarray:
        """Returns a precomputed batch field of every example, memory-mapped from the cache."""
        return {"depth": self.get_depth_inputs, "depth_target": self.get_depth_targets}[field](preprocessing)

    def get_depth_inputs(self, preprocessing: Preprocessing) -> np.ndarray:
        """Returns every example's depth input, as memory-mapped uint8 [N, size, size, 3]."""
        # Depth maps are the better source, except for a model that was trained on Gupta's HHA.
        uses_hha = "hha" in self.roles and ("depth" not in self.roles or preprocessing.depth == "hha")

        def compute_input(record: Record) -> np.ndarray:
            return preprocessing.encode_depth(record.hha() if uses_hha else record.depth(), record.image_shape())

        name = f"{preprocessing.depth}-{preprocessing.size}{'-precomputed' if uses_hha else ''}"
        return self._map_records(name, compute_input)

    def get_depth_targets(self, preprocessing: Preprocessing) -> np.ndarray:
        """Returns every example's relative depth, as memory-mapped float16 [N, size, size]."""
        return self._map_records(
            f"targets-{preprocessing.size}",
            lambda record: preprocessing.depth_target(record.depth()).astype(np.float16),
        )

    def _map_records(self, name: str, function: Callable[[Record], np.ndarray]) -> np.ndarray:
        """Returns `function` of every record, stacked. The result is cached under `name`."""
        directory = open_cache_entry("depth", self.records.directory, f"{self.records.version}-{DEPTH_CACHE_VERSION}")
        path = directory / f"{compute_cache_key(self.records.variant, self.indices)}-{name}.npy"
        return load_or_compute_rows(path, len(self), lambda index: function(self[index]), f"{self.label}: {name}")


def _compute_record_digest(record: Record, role: str) -> np.ndarray:
    """Returns the SHA-256 of one example's `role`, as uint8 [32]."""
    if role == "depth":
        depth = record.depth()
        values, settings = np.nan_to_num(depth.values, nan=-np.inf), (depth.kind, depth.scale, depth.intrinsics)
    else:
        values, settings = record.mask() if role == "mask" else record.hha(), None
    digest = hashlib.sha256(repr((values.shape, settings)).encode())
    digest.update(np.ascontiguousarray(values).data)
    return np.frombuffer(digest.digest(), np.uint8)
