"""The layout of a dataset: which of its files have which role, and which belong together."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence

from sod_jax.data.discovery.pairing import get_stem_role, strip_role_affixes
from sod_jax.data.discovery.roles import SPLIT_WORDS, get_directory_role, get_roles, strip_split_word
from sod_jax.data.words import find_keyword
from sod_jax.io.files import ARRAY_SUFFIXES, File

type Parts = tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class FileSet:
    """The files of one role in one directory.

    Attributes:
        path: The directory, below the source.
        files: The files.
        role: Their role, or None if no name gives one.
        role_index: The index in `path` of the directory that gives the role. None if the stems give it.
        is_named: Whether a setting gives the role.
    """

    path: Parts
    files: Sequence[File]
    role: str | None = None
    role_index: int | None = None
    is_named: bool = False

    @property
    def name(self) -> str:
        """The name of the directory that gives the role, or "." if the stems give it."""
        return "." if self.role_index is None else self.path[self.role_index]

    @property
    def group(self) -> tuple[Parts, str | None]:
        """The directories other than `name`, and their split. Only the sets of one group are paired."""
        parent_path = tuple(name for index, name in enumerate(self.path) if index != self.role_index)
        return parent_path, find_keyword(self.path, SPLIT_WORDS)


def matches_setting(name: str, setting: str) -> bool:
    """Returns whether a setting such as `::masks=labels` selects the directory `name`: `Labels` or `train_labels`."""
    return setting.casefold() in (name.casefold(), strip_split_word(name).casefold())


def assign_roles(files_by_path: Mapping[Parts, Sequence[File]], directories: Mapping[str, str]) -> list[FileSet]:
    """Divides the files of a source into sets of one role.

    Args:
        files_by_path: The files of each directory.
        directories: By role, the directory that the user has named.
    """

    def get_named_role(name: str) -> str | None:
        return next((role for role, setting in directories.items() if matches_setting(name, setting)), None)

    def get_role(name: str) -> str | None:
        return get_named_role(name) or get_directory_role(name)

    # `RGB-D/` in `RGB-D/GT/` holds a dataset, so `RGB-D/edge/` does not inherit a role from it.
    containers = {path[:i] for path in files_by_path for i in range(len(path)) if any(map(get_role, path[i:]))}
    file_sets = []
    for path, files in files_by_path.items():
        indices = [i for i in range(len(path)) if i == len(path) - 1 or path[: i + 1] not in containers]
        index = max((i for i in indices if get_role(path[i])), default=None)
        if index is None:
            file_sets.append(FileSet(path, files))
        else:
            file_sets.append(FileSet(path, files, get_role(path[index]), index, bool(get_named_role(path[index]))))
    if "image" not in directories and not any(file_set.role == "image" for file_set in file_sets):
        file_sets = _find_unnamed_images(file_sets)
    return file_sets


def _find_unnamed_images(file_sets: Sequence[FileSet]) -> list[FileSet]:
    """Finds the images of a source in which no directory is named after them."""
    unassigned = [file_set for file_set in file_sets if not file_set.role]
    role_groups = {file_set.group for file_set in file_sets if file_set.role}
    parent_counts = collections.Counter(file_set.path[:-1] for file_set in unassigned if file_set.path)
    flat_groups = {file_set.group for file_set in unassigned}
    result = [file_set for file_set in file_sets if file_set.role]
    for file_set in unassigned:
        as_sibling = dataclasses.replace(file_set, role="image", role_index=len(file_set.path) - 1)
        by_stem = list(_split_by_stem(file_set))
        if file_set.path and parent_counts[file_set.path[:-1]] == 1 and as_sibling.group in role_groups - flat_groups:
            result.append(as_sibling)  # `photos/` beside `GT/`.
        elif len(unassigned) == 1 or len(by_stem) > 1 or file_set.group in role_groups:
            result += by_stem  # `a.jpg` beside `a_GT.png`, or beside `GT/`.
        else:  # One of several directories, which may equally hold masks or depth.
            result.append(file_set)
    return result


def _split_by_stem(file_set: FileSet) -> Iterator[FileSet]:
    files_by_role = collections.defaultdict(list)
    for file in file_set.files:
        files_by_role[get_stem_role(file.stem) or "image"].append(file)
    for role, members in files_by_role.items():
        yield dataclasses.replace(file_set, files=members, role=role, is_named=file_set.is_named and role == "image")


def separate_companions(file_set: FileSet) -> list[FileSet]:
    """Splits a directory of images in which every image `a.jpg` has a companion such as `a_GT.png`.

    Without that condition, the photograph `mustang_GT.jpg` would be a mask.
    """
    subsets = list(_split_by_stem(file_set)) if file_set.role == "image" else []
    keys = {frozenset(strip_role_affixes(file.stem) for file in subset.files) for subset in subsets}
    return subsets if len(subsets) > 1 and len(keys) == 1 else [file_set]


def select_readable_files(files: Iterable[File], role: str | None) -> list[File]:
    """Returns the files that can have `role`. Only some roles are read from `.npy` and `.mat` files."""
    accepts_arrays = role is not None and get_roles()[role].accepts_arrays
    return [file for file in files if accepts_arrays or file.suffix not in ARRAY_SUFFIXES]
