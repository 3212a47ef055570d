"""Checks that need all examples of a dataset."""

import collections
import itertools
from collections.abc import Mapping, Sequence

from sod_jax.data.discovery.splits import is_held_out_from, validate_disjoint
from sod_jax.data_builders.example_reader import ExampleMetadata
from sod_jax.errors import SodError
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
    for directory, examples in _group_by_directory(metadata, "mask").items():
        empty_masks = [example.source.files["mask"] for example in examples if example.has_empty_mask]
        validate_mask_threshold(empty_masks, len(examples), directory)


def is_polarity_inverted(nearer_count: int, farther_count: int) -> bool:
    """Returns whether the object is farther than its surroundings in at least 3 images, and in 3 of every 4."""
    return farther_count >= max(3, 3 * nearer_count)


def validate_polarity(metadata: MetadataBySplit) -> None:
    """Rejects a directory of depth maps in which the salient objects are clearly farther than their surroundings."""
    for directory, examples in _group_by_directory(metadata, "depth").items():
        statistics = [example.depth for example in examples if example.depth]
        votes = collections.Counter(depth.is_object_nearer for depth in statistics)
        if is_polarity_inverted(votes[True], votes[False]):
            description = statistics[0].unit_description
            opposite_kind = "near-dark" if description.endswith("near-bright") else "near-bright"
            raise SodError(
                f"The depth in {directory} seems inverted: read as {description}, the salient object is farther than "
                f"its surroundings in {votes[False]} of {len(examples)} images. Set depth_kind (--depth-kind) to "
                f"{opposite_kind}, or keep this reading with check_polarity=False (--no-polarity-check)."
            )


def _group_by_directory(metadata: MetadataBySplit, role: str) -> dict[str, list[ExampleMetadata]]:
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
