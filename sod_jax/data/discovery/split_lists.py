"""Splits from list files: text files that name one image a line."""

import collections
import os
import re
from collections.abc import Mapping, Sequence

from sod_jax.data.discovery.examples import ExampleFiles
from sod_jax.data.discovery.pairing import parse_listed_stem, strip_role_affixes, strip_role_suffix
from sod_jax.data.discovery.splits import Splits, is_valid_split_name
from sod_jax.errors import SodError, format_list
from sod_jax.io.files import split_path
from sod_jax.io.storage import as_path

type ExampleIndex = Mapping[str, list[ExampleFiles]]


def split_by_lists(examples: Sequence[ExampleFiles], list_files: Mapping[str, str | os.PathLike[str]]) -> Splits:
    """Returns the examples that each of `list_files` names, with or without directories and extensions.

    Raises:
        SodError: If a list cannot be read, or a line matches no image or several.
    """
    index: dict[str, list[ExampleFiles]] = {}
    for get_key in (strip_role_affixes, strip_role_suffix, str):  # A more exact key replaces a less exact one.
        examples_by_key = collections.defaultdict(list)
        for example in examples:
            examples_by_key[get_key(example.files["image"].stem)].append(example)
        index |= examples_by_key
    splits = {}
    for split, path in list_files.items():
        if not is_valid_split_name(split):
            raise SodError(f"{split!r} cannot name a split. Use lower-case letters, digits and _, and not 'all'.")
        lines = _read_lines(path)
        entries = [_select_entry(line, index) for line in lines]
        for line, entry in zip(lines, entries, strict=True):
            stem, columns = parse_listed_stem(entry), _split_columns(line.partition(entry)[2])
            if any(parse_listed_stem(column) != stem and _is_image_path(column, index) for column in columns):
                raise SodError(f"{path} has several images in the line '{line:.80}'. List one image a line.")
        if missing := [stem for stem in map(parse_listed_stem, entries) if stem not in index]:
            raise SodError(f"{path} lists {len(missing)} images that the source lacks: {format_list(missing)}.")
        matches = {entry: _find_matches(entry, index) for entry in entries}
        if ambiguous := [entry for entry in matches if len(matches[entry]) > 1]:
            raise SodError(
                f"{path} lists names that several images have: {format_list(ambiguous)}. Add their directories."
            )
        listed = {id(example): (parse_listed_stem(entry), example) for entry, [example] in matches.items()}
        splits[split] = [example for _, example in sorted(listed.values(), key=lambda pair: (pair[0], pair[1].name))]
    return splits


def _read_lines(path: str | os.PathLike[str]) -> list[str]:
    try:
        text = as_path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SodError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise SodError(f"The list file {path} cannot be read ({error.strerror}).") from None
    if not (lines := [line.strip() for line in text.splitlines() if _split_columns(line)]):
        raise SodError(f"{path} lists no images.")
    return lines


def _split_columns(line: str) -> list[str]:
    return re.findall(r'[^\s,;"]+', line)


def _is_image_path(column: str, index: ExampleIndex) -> bool:
    """Returns whether `column` ends the path of an image. That of a mask has another directory or extension."""
    parts = split_path(column)
    examples = index.get(parse_listed_stem(column), ())
    return any(example.files["image"].parts[-len(parts) :] == parts for example in examples)


def _select_entry(line: str, index: ExampleIndex) -> str:
    """Returns the image's path: the first column if that is a known file name, and otherwise the whole line."""
    first_column = re.split(r"[\s,;]", line)[0].strip('"')
    whole_line = line.strip('"')
    stem = parse_listed_stem(first_column)
    has_extension = first_column and not first_column.endswith(stem)
    is_column = stem in index and (
        has_extension or ("/" in first_column and parse_listed_stem(whole_line) not in index)
    )
    return first_column if is_column else whole_line


def _find_matches(entry: str, index: ExampleIndex) -> list[ExampleFiles]:
    """Returns the examples with the stem of `entry` whose paths share the most directory names with it."""
    candidates = index[parse_listed_stem(entry)]
    if len(candidates) == 1:
        return candidates
    directories = set(split_path(entry)[:-1])
    scores = [len(directories.intersection(split_path(str(example.files["image"])))) for example in candidates]
    return [example for example, score in zip(candidates, scores, strict=True) if score == max(scores)]
