"""Dividing a dataset into splits, and keeping training images out of the others."""

import random
import re
from collections.abc import Iterable, Mapping, Sequence

from sod_jax.data.dataset import Dataset
from sod_jax.data.discovery.examples import ExampleFiles
from sod_jax.data.discovery.roles import SPLIT_WORDS, split_words
from sod_jax.errors import SodError, format_list

type Splits = dict[str, list[ExampleFiles]]

RANDOM_SPLIT_PREFIX = "drawn_"
UNSPLIT = "unsplit"


def is_valid_split_name(name: object) -> bool:
    """Returns whether TFDS accepts `name` for a split."""
    return isinstance(name, str) and bool(re.fullmatch(r"[a-z]\w*", name, re.ASCII)) and name != "all"


def split_by_directory(examples: Sequence[ExampleFiles], default: str) -> Splits:
    """Returns the splits that the directories' names give, and the split `default` of all other examples.

    Beside a training directory, one such as `holdout` is a split of its own, and is never added to the training data.
    """
    has_training_directory = any(example.split == "train" and example.parent_path for example in examples)
    splits: Splits = {}
    for example in examples:
        split = example.split or default
        if not example.split and example.parent_path and has_training_directory:
            name = re.sub(r"\W+", "_", example.parent_path[-1].lower(), flags=re.ASCII)
            split = name if is_valid_split_name(name) else UNSPLIT
        splits.setdefault(split, []).append(example)
    return splits


def sample_random_splits(examples: Sequence[ExampleFiles], sizes: Mapping[str, int], seed: int) -> Splits:
    """Returns random splits of the given sizes and a test split of the rest, named with `RANDOM_SPLIT_PREFIX`."""
    if sum(sizes.values()) >= len(examples):
        raise SodError(
            f"draw_splits (--draw-splits) needs more than {sum(sizes.values())} images for {dict(sizes)} and a test "
            f"split, but there are {len(examples)}."
        )
    # Of Python's generators, only `random()` is guaranteed to give the same numbers in every version.
    generator = random.Random(seed)
    remaining = sorted(examples, key=lambda _: generator.random())
    splits = {}
    for split, size in {**sizes, "test": len(examples)}.items():
        splits[RANDOM_SPLIT_PREFIX + split] = sorted(remaining[:size], key=lambda example: example.name)
        remaining = remaining[size:]
    return splits


def validate_distinct_names(examples: Sequence[ExampleFiles]) -> None:
    """Rejects two examples with one name."""
    example_by_name: dict[str, ExampleFiles] = {}
    for example in examples:
        if (other := example_by_name.setdefault(example.name, example)) is not example:
            raise SodError(f"{other.files['image']} and {example.files['image']} have the same stem. Rename one.")


def is_held_out_from(split: str, training_split: str) -> bool:
    """Returns whether `training_split` is for training, and `split` of the same dataset must share no image with it.

    Every split is held out, whatever its name, except other training splits, `UNSPLIT`, and `val` beside `trainval`.
    Drawn splits are another partition of the same images, so they are compared only with each other.
    """

    def is_training(name: str) -> bool:
        return name.startswith("train") or bool(split_words(name) & SPLIT_WORDS["train"])

    is_same_partition = split.startswith(RANDOM_SPLIT_PREFIX) == training_split.startswith(RANDOM_SPLIT_PREFIX)
    is_included = split == UNSPLIT or (split == "val" and training_split in ("trainval", "train_val"))
    return is_same_partition and is_training(training_split) and not is_training(split) and not is_included


def validate_disjoint(training: Mapping[str, str], held_out: Iterable[tuple[str, str]], hint: str) -> None:
    """Rejects held-out (digest, name) pairs whose digest is among `training`, the training images' names by digest."""
    if shared := [f"{name} = {training[digest]}" for digest, name in held_out if digest in training]:
        raise SodError(f"{len(shared)} held-out images are also training images: {format_list(shared, 4)}. {hint}")


def validate_no_overlap(
    training: Iterable[Dataset],
    held_out: Iterable[Dataset],
    hint: str,
    *,
    training_digests: Mapping[str, str] | None = None,
) -> dict[str, str]:
    """Rejects held-out images whose pixels are those of a training image.

    Args:
        training: The training datasets.
        held_out: The validation or test datasets.
        hint: The last sentence of the error message, which says how to fix it.
        training_digests: Further training images, such as those of a model file: a description for each digest.

    Returns:
        The name of every training image, those of `training_digests` included, by digest.

    Raises:
        SodError: If an image is in both.
    """
    names = {
        **(training_digests or {}),
        **dict(pair for dataset in training for pair in dataset.list_digests_and_names()),
    }
    validate_disjoint(names, (pair for dataset in held_out for pair in dataset.list_digests_and_names()), hint)
    return names
