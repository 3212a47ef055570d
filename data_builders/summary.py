"""What `prepare` reports: a summary in text, and a contact sheet."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath
from tabulate import tabulate

from sod_jax.data.discovery.roles import get_roles
from sod_jax.data.discovery.spec import DEFAULT_DEPTH_SETTINGS
from sod_jax.data.discovery.splits import UNSPLIT
from sod_jax.data_builders.dataset_directory import open_records
from sod_jax.data_builders.schema import get_storage, list_stored_roles
from sod_jax.errors import format_list
from sod_jax.io.thumbnails import make_thumbnail_grid

EXAMPLES_PER_SPLIT = 8


def format_summary(
    name: str, metadata: Mapping[str, Any], expected_counts: Mapping[str, int], unlisted_names: Sequence[str]
) -> str:
    """Returns each split's counts beside `expected_counts`, and each role's notes."""
    rows, notes = [], [f"Splits come from {metadata['origin']}."]
    roles = _list_roles(metadata)
    if unlisted_names:
        names = format_list(unlisted_names)
        notes.append(f"{len(unlisted_names)} images of the source are in no list, and were left out: {names}.")
    for split, split_metadata in metadata["splits"].items():
        counts = split_metadata["roles"]
        expected = expected_counts.get(split, expected_counts.get("") if split in ("test", UNSPLIT) else None)
        rows.append([f"{name}:{split}", counts["image"], expected, *map(counts.get, roles)])
        if expected not in (None, counts["image"]):
            notes.append(f"{split}: {counts['image']} images, where {expected} are published.")
        notes += [f"{split}: {note}" for role in roles for note in get_storage(role).format_notes(split_metadata)]
    headings = ["split", "images", "published", *(get_roles()[role].option for role in roles)]
    table = tabulate(rows, headings, missingval="-")
    return "\n".join([table, "", *notes])


def make_contact_sheet(directory: epath.Path, metadata: Mapping[str, Any]) -> np.ndarray:
    """Returns, for each split, a row of images, and a row for each of their other roles."""
    rows = []
    for split, split_metadata in metadata["splits"].items():
        source = open_records(directory, metadata, split, DEFAULT_DEPTH_SETTINGS)
        indices = np.unique(np.linspace(0, len(split_metadata["names"]) - 1, EXAMPLES_PER_SPLIT).astype(int))
        records = [source[index] for index in indices]
        roles = sorted(_list_roles(metadata), key=lambda role: role == "mask")
        split_rows = [[record.read("image") for record in records]]
        split_rows += [list(map(get_storage(role).make_thumbnail, records)) for role in roles]
        rows += [row for row in split_rows if any(array.size for array in row)]
    return make_thumbnail_grid(rows)


def _list_roles(metadata: Mapping[str, Any]) -> list[str]:
    return list_stored_roles([role for split in metadata["splits"].values() for role in split["roles"]])
