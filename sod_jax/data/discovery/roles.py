"""The role (image, mask or a modality's) and the split that the name of a directory or a file gives."""

import re

from sod_jax.data.modalities import MODALITIES, Role
from sod_jax.data.words import find_keyword, split_words

MASK_ROLE = Role("masks", ("gt", "gts", "mask", "masks", "groundtruth", "truth", "segmentationclass"), ("gt", "mask"))
# A directory with one of these words, such as COD10K's `GT_Edge`, holds outlines and has no role.
EDGE_WORDS = {"edge", "edges", "contour", "contours", "boundary", "boundaries"}
REGISTRATION_WORDS = {"align", "aligned", "registered"}
SPLIT_WORDS = {
    "train": {"train", "tr", "trainset", "training"},
    "val": {"val", "valset", "valid", "validation"},
    "test": {"test", "te", "testset", "testing"},
}

_SPLIT_WORD = "|".join(sorted(word for words in SPLIT_WORDS.values() for word in words))
_SPLIT_AFFIX = re.compile(rf"^({_SPLIT_WORD})[-_ ](?=.)|(?<=.)[-_ ]({_SPLIT_WORD})$", re.IGNORECASE)


def get_roles() -> dict[str, Role]:
    """Returns every role by name. A name with the words of several, such as `depth_images`, has the first."""
    roles = {name: role for modality in MODALITIES.values() for name, role in modality.roles.items()}
    image_role = roles.pop("image")
    return roles | {"mask": MASK_ROLE, "image": image_role}


def get_directory_role(name: str) -> str | None:
    """Returns the role that a directory's name gives, if any."""
    vocabulary = {key: role.directory_words for key, role in get_roles().items()}
    return None if split_words(name) & EDGE_WORDS else find_keyword([name], vocabulary)


def strip_split_word(name: str) -> str:
    """Returns a directory's name without a leading or trailing split: `labels` for `train_labels`."""
    return _SPLIT_AFFIX.sub("", name)


def is_registered_to_image(name: str) -> bool:
    """Returns whether a directory's name says so, as `aligned_depth` and `depth_to_color` do."""
    words = split_words(name)
    if words & {"not", "non", "un"}:
        return False
    if "to" in words:
        return bool(re.search(r"to[\W_]*(colou?r|rgb|image)", name, re.IGNORECASE))
    return bool(words & REGISTRATION_WORDS)
