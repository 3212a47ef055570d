"""The words in the names of directories and files that give their role (image, depth, HHA, mask) or their split."""

import re
from collections.abc import Mapping, Sequence

DEPTH_WORDS = {"depth", "depths"}
DISPARITY_WORDS = {"disparity", "disparities", "disp"}
# A directory has the first role of which its name contains a word.
DIRECTORY_ROLE_WORDS = {
    "hha": {"hha"},
    "depth": DEPTH_WORDS | DISPARITY_WORDS,
    "mask": {"gt", "gts", "mask", "masks", "groundtruth", "truth", "segmentationclass"},
    "image": {"rgb", "image", "images", "im", "img", "imgs", "lr", "color", "colour"},
}
# A directory with one of these words, such as COD10K's `GT_Edge`, holds outlines and has no role.
EDGE_WORDS = {"edge", "edges", "contour", "contours", "boundary", "boundaries"}
REGISTRATION_WORDS = {"align", "aligned", "registered"}
# The words that give a file's role in its stem, as in `a_Depth.png` and `depth_0000.png`.
STEM_ROLE_WORDS = {
    "image": {"rgb", "ori", "image", "img", "color", "colour"},
    "depth": {"depth", "disparity", "disp"},
    "hha": {"hha"},
    "mask": {"gt", "mask"},
}
SPLIT_WORDS = {
    "train": {"train", "tr", "trainset", "training"},
    "val": {"val", "valset", "valid", "validation"},
    "test": {"test", "te", "testset", "testing"},
}
# The key of the `::key=DIRECTORY` setting that names each role's directory.
OPTION_OF_ROLE = {"image": "images", "depth": "depth", "hha": "hha", "mask": "masks"}
ROLES = tuple(OPTION_OF_ROLE)

_SPLIT_WORD = "|".join(sorted(word for words in SPLIT_WORDS.values() for word in words))
_SPLIT_AFFIX = re.compile(rf"^({_SPLIT_WORD})[-_ ](?=.)|(?<=.)[-_ ]({_SPLIT_WORD})$", re.IGNORECASE)


def split_words(name: str) -> set[str]:
    """Returns the lower-case words of a name in snake case, kebab case or camel case, and the whole name."""
    return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)} | {name.lower()}


def find_keyword(names: Sequence[str], vocabulary: Mapping[str, set[str]]) -> str | None:
    """Returns the key of `vocabulary` for the last of `names` that contains one of its words."""
    keys = (key for name in reversed(names) for key, words in vocabulary.items() if words & split_words(name))
    return next(keys, None)


def get_directory_role(name: str) -> str | None:
    """Returns the role that a directory's name gives, if any."""
    return None if split_words(name) & EDGE_WORDS else find_keyword([name], DIRECTORY_ROLE_WORDS)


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
