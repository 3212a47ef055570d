"""Random access to one split of a prepared dataset, decoding only the requested fields."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from sod_jax.data.cache_entries import compute_cache_key, open_cache_entry
from sod_jax.data.fields import get_field
from sod_jax.data.row_cache import ROW_CACHE_VERSION, load_or_compute_rows
from sod_jax.errors import SodError, format_list
from sod_jax.io.images import compute_digest


class Record(Protocol):
    """One stored example, whose fields are decoded on demand."""

    def read(self, role: str) -> Any:
        """Returns the content of the file of `role`: uint8 RGB, a mask of 0 and 255, or a modality's values."""

    def image_shape(self) -> tuple[int, int]: ...

    def compute_digest(self, role: str) -> bytes:
        """Returns the SHA-256 of the decoded content of `role`."""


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
        """Returns whether every example supplies the batch field `field`."""
        return not {"image", *self.roles}.isdisjoint(get_field(field).roles)

    def get_content_digest(self, role: str) -> str:
        """Returns 16 hex digits that identify the content of `role`.

        The digest covers the decoded values of every row, and any settings that they are read with. It does not
        depend on paths, file formats or modification times. It is computed once and cached.
        """
        if role not in self.roles - {"image"}:
            raise SodError(f"role={role!r} is not among those of {self.label}: {format_list(sorted(self.roles))}.")
        rows = self.map_records(f"{role}-digests", lambda record: np.frombuffer(record.compute_digest(role), np.uint8))
        return compute_digest(rows)

    def map_records(self, name: str, function: Callable[[Record], np.ndarray]) -> np.ndarray:
        """Returns `function` of every record, stacked. The result is cached under `name`."""
        directory = open_cache_entry("depth", self.records.directory, f"{self.records.version}-{ROW_CACHE_VERSION}")
        path = directory / f"{compute_cache_key(self.records.variant, self.indices)}-{name}.npy"
        return load_or_compute_rows(path, len(self), lambda index: function(self[index]), f"{self.label}: {name}")
