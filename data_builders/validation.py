"""Checks that need all examples of a dataset."""

import collections
import itertools
from collections.abc import Mapping, Sequence

from sod_jax.data.discovery.splits import is_held_out_from, validate_disjoint
from sod_jax.data_builders.example_reader import ExampleMetadata
from sod_jax.io.masks import validate_mask_threshold

type MetadataBySplit = Mapping[str, Sequence[ExampleMetadata]]


def validate_split_overlap(metadata: MetadataBySplit) -> None:
    """Rejects an image that is in a training split and in a held-out split."""
    for training_split, split in itertools.permutations(metadata, 2):
        if is_held_out_from(split, training_split):
            validate_disjoint(
                {example.digest: f"{training_split}/{example.source.name}" for example in metadata[training_split]},
                ((example.digest, f"{split}/{example.source.name}") for example in metadata[split]),
                "Leave them out of one split, with splits (--split NAME=LIST_FILE).",
            )


def validate_masks(metadata: MetadataBySplit) -> None:
    """Rejects a directory of masks that the threshold of 128 has all emptied."""
    for directory, examples in group_by_directory(metadata, "mask").items():
        empty_masks = [example.source.files["mask"] for example in examples if example.statistics["mask"]]
        validate_mask_threshold(empty_masks, len(examples), directory)


def group_by_directory(metadata: MetadataBySplit, role: str) -> dict[str, list[ExampleMetadata]]:
    """Groups the examples that have `role` by the directory of that file. An example in two splits counts once."""
    example_by_path = {
        str(example.source.files[role]): example
        for examples in metadata.values()
        for example in examples
        if role in example.source.files
    }
    groups = collections.defaultdict(list)
    for path, example in example_by_path.items():
        groups[path.rpartition("/")[0] or "."].append(example)
    return groups
