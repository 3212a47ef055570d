"""What `prepare` reports: a summary in text, and a contact sheet."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath
from tabulate import tabulate

from sod_jax.data.discovery.spec import DEFAULT_DEPTH_SETTINGS
from sod_jax.data.discovery.splits import UNSPLIT
from sod_jax.data_builders.dataset_directory import open_records
from sod_jax.errors import format_list
from sod_jax.io.thumbnails import make_thumbnail_grid

EXAMPLES_PER_SPLIT = 8


def format_summary(
    name: str, metadata: Mapping[str, Any], expected_counts: Mapping[str, int], unlisted_names: Sequence[str]
) -> str:
    """Returns each split's counts beside `expected_counts`, its empty masks, and its depth's statistics."""
    rows, notes = [], [f"Splits come from {metadata['origin']}."]
    if unlisted_names:
        names = format_list(unlisted_names)
        notes.append(f"{len(unlisted_names)} images of the source are in no list, and were left out: {names}.")
    for split, split_metadata in metadata["splits"].items():
        counts = split_metadata["roles"]
        expected = expected_counts.get(split, expected_counts.get("") if split in ("test", UNSPLIT) else None)
        rows.append([f"{name}:{split}", counts["image"], expected, counts["mask"], counts["depth"], counts["hha"]])
        if expected not in (None, counts["image"]):
            notes.append(f"{split}: {counts['image']} images, where {expected} are published.")
        if empty_masks := split_metadata["empty_masks"]:
            notes.append(
                f"{split}: {len(empty_masks)} of {counts['mask']} masks are empty: {format_list(empty_masks)}."
            )
        if "depth" in split_metadata:
            notes += [f"{split}: {note}" for note in _format_depth_notes(split_metadata["depth"])]
    table = tabulate(rows, ["split", "images", "published", "masks", "depth", "HHA"], missingval="-")
    return "\n".join([table, "", *notes])


def _format_depth_notes(depth: Mapping[str, Any]) -> list[str]:
    (min_value, max_value), nearer_count = depth["range"], depth["object_nearer"]
    notes = [
        f"depth is {format_list(depth['stored_as'])} from {min_value:g} to {max_value:g}, "
        f"read as {format_list(depth['readings'])}; "
        f"{depth['holes']:.1%} of it is missing."
    ]
    if depth["flat"]:
        notes.append(f"depth is constant or wholly missing in {format_list(depth['flat'], 20)}.")
    if vote_count := nearer_count + depth["object_farther"]:
        hint = " That suggests the opposite depth_kind (--depth-kind)." if 2 * nearer_count < vote_count else ""
        notes.append(f"the object is nearer than its surroundings in {nearer_count} of {vote_count} images.{hint}")
    return notes


def make_contact_sheet(directory: epath.Path, metadata: Mapping[str, Any]) -> np.ndarray:
    """Returns, for each split, rows of images, of their depth (near is bright, holes are red) and of their masks."""
    rows = []
    for split, split_metadata in metadata["splits"].items():
        source = open_records(directory, metadata, split, DEFAULT_DEPTH_SETTINGS)
        indices = np.unique(np.linspace(0, len(split_metadata["names"]) - 1, EXAMPLES_PER_SPLIT).astype(int))
        records = [source[index] for index in indices]
        depths = [
            record.depth().to_relative_depth() if record.fields["depth_kind"] else record.hha() for record in records
        ]
        split_rows = [record.image() for record in records], depths, [record.mask() for record in records]
        rows += [row for row in split_rows if any(array.size for array in row)]
    return make_thumbnail_grid(rows)
