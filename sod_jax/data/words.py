"""Finding words in the names of directories and files."""

import re
from collections.abc import Collection, Mapping, Sequence


def split_words(name: str) -> set[str]:
    """Returns the lower-case words of a name in snake case, kebab case or camel case, and the whole name."""
    return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)} | {name.lower()}


def find_keyword(names: Sequence[str], vocabulary: Mapping[str, Collection[str]]) -> str | None:
    """Returns the key of `vocabulary` for the last of `names` that contains one of its words."""
    keys = (
        key for name in reversed(names) for key, words in vocabulary.items() if split_words(name).intersection(words)
    )
    return next(keys, None)
