"""Pairing the files of an example by their stems."""

import collections
import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

from sod_jax.data.discovery.roles import get_roles
from sod_jax.data.modalities import MODALITIES
from sod_jax.errors import SodError, format_list
from sod_jax.io.files import ARRAY_SUFFIXES, IMAGE_SUFFIXES, File, split_path

_TOKEN = re.compile(r"[^\W\d_]+|\d+|.", re.DOTALL)

type Affixes = tuple[str, str]  # A prefix and a suffix.


class _RolePatterns(NamedTuple):
    role_by_word: dict[str, str]
    suffix: re.Pattern[str]
    prefix: re.Pattern[str]  # A number must follow, or `mask_shop.jpg` would be a mask.
    affix: re.Pattern[str]


def _get_patterns() -> _RolePatterns:
    return _compile_patterns(tuple(MODALITIES.values()))


@functools.cache
def _compile_patterns(_modalities: tuple[object, ...]) -> _RolePatterns:
    role_by_word = {word: name for name, role in get_roles().items() for word in role.stem_words}
    word = "|".join(map(re.escape, sorted(role_by_word)))
    patterns = (rf"[-_. ]({word})$", rf"^({word})[-_. ]?(?=\d)", rf"([-_. ]|{word})*")
    return _RolePatterns(role_by_word, *(re.compile(pattern, re.IGNORECASE) for pattern in patterns))


def get_stem_role(stem: str) -> str | None:
    """Returns the role that a stem names by a suffix (`a_Depth`) or by a prefix before a number (`depth_0000`)."""
    patterns = _get_patterns()
    match = patterns.suffix.search(stem) or patterns.prefix.search(stem)
    return patterns.role_by_word.get(match[1].lower()) if match else None


def strip_role_suffix(stem: str) -> str:
    """Returns the stem without the suffix that names its role: `a` for `a_Depth`."""
    return _get_patterns().suffix.sub("", stem)


def strip_role_affixes(stem: str) -> str:
    """Returns the stem without the prefix and the suffix that name its role: `0000` for `depth_0000`."""
    return _get_patterns().prefix.sub("", strip_role_suffix(stem))


def parse_listed_stem(line: str) -> str:
    """Returns the stem of a name that may have directories and an extension."""
    path = PurePosixPath(*split_path(line))
    return path.stem if path.suffix.lower() in IMAGE_SUFFIXES | ARRAY_SUFFIXES else path.name


def index_by_stem(files: Iterable[File]) -> dict[str, File]:
    """Indexes files by their stems, which must differ."""
    index: dict[str, File] = {}
    for file in files:
        if file.stem in index:
            raise SodError(f"{index[file.stem]} and {file} have the same stem, '{file.stem}'. Rename or remove one.")
        index[file.stem] = file
    return index


def match_by_stem(stems: Iterable[str], files: Mapping[str, File]) -> dict[str, File]:
    """Returns the file that belongs to each of `stems`, for those that have one.

    Equal stems match first, then stems that differ in a word for the role. If none do, a prefix and a suffix that are
    common to all files, or to all stems, are ignored, as in `<stem>_sal_fuse`.

    Raises:
        SodError: If several files match one stem.
    """
    stems = list(stems)
    matched = {stem: files[stem] for stem in stems if stem in files}
    key_functions: list[tuple[Callable[[str], str], Callable[[str], str]]] = [
        (str, strip_role_suffix),
        (strip_role_suffix, strip_role_suffix),
        (strip_role_affixes, strip_role_affixes),
    ]
    for get_stem_key, get_file_key in key_functions:
        used_stems = {file.stem for file in matched.values()}
        candidates = collections.defaultdict(list)
        for file_stem in sorted(stem for stem, file in files.items() if file.stem not in used_stems):
            candidates[get_file_key(file_stem)].append(files[file_stem])
        for stem in stems:
            if stem not in matched and (matches := candidates.pop(get_stem_key(stem), None)):
                if len(matches) > 1:
                    raise SodError(f"{format_list(matches)} could each belong to '{stem}'. Keep one.")
                matched[stem] = matches[0]
    return matched or _match_without_common_affixes(stems, files)


def _match_without_common_affixes(stems: Collection[str], files: Mapping[str, File]) -> dict[str, File]:
    """Removes the common prefixes and suffixes that give the most matches.

    On one side they must be empty or name a role, so that `train_0001` does not match `test_0001`.
    """
    best: dict[str, File] = {}
    stem_variants, file_variants = _strip_common_affixes(stems), _strip_common_affixes(files)
    for stem_affixes, stem_by_key in stem_variants.items():
        for file_affixes, file_stem_by_key in file_variants.items():
            if any(_get_patterns().affix.fullmatch("".join(affixes)) for affixes in (stem_affixes, file_affixes)):
                keys = stem_by_key.keys() & file_stem_by_key.keys()
                if len(keys) > len(best):
                    best = {stem: files[file_stem_by_key[key]] for key, stem in stem_by_key.items() if key in keys}
    return best


def _strip_common_affixes(stems: Collection[str]) -> dict[Affixes, dict[str, str]]:
    """Returns, for each prefix and suffix of whole tokens that all `stems` share, the stems by their remainder."""
    tokens = [_TOKEN.findall(stem) for stem in stems]
    prefix_tokens = _get_common_prefix(tokens)
    suffix_tokens = _get_common_prefix([sequence[::-1] for sequence in tokens])[::-1]
    variants = {}
    for prefix in ("".join(prefix_tokens[:count]) for count in range(len(prefix_tokens) + 1)):
        for suffix in ("".join(suffix_tokens[start:]) for start in range(len(suffix_tokens), -1, -1)):
            stem_by_key = {stem[len(prefix) : len(stem) - len(suffix)]: stem for stem in stems}
            if "" not in stem_by_key:
                variants[prefix, suffix] = stem_by_key
    return variants


def _get_common_prefix(sequences: Iterable[list[str]]) -> list[str]:
    columns = zip(*sequences, strict=False)
    return [column[0] for column in itertools.takewhile(lambda column: len(set(column)) == 1, columns)]


def exclude_sidecar_files(files: Iterable[File]) -> list[File]:
    """Leaves out `a_Depth.png` and `a_GT.png` where they are in the same directory as their image, `a.jpg`."""

    def get_example_key(file: File) -> tuple[tuple[str, ...], str]:
        return split_path(str(file))[:-1], strip_role_affixes(file.stem)

    is_image = {file: get_stem_role(file.stem) in (None, "image") for file in files}
    image_keys = {get_example_key(file) for file in is_image if is_image[file]}
    return [file for file in is_image if is_image[file] or get_example_key(file) not in image_keys]
