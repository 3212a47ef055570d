"""Reporting the files of a dataset that are not read, with the setting that would select them."""

import collections
import dataclasses
import logging
from collections.abc import Collection, Sequence

from sod_jax.data.discovery.layout import FileSet, select_readable_files
from sod_jax.data.discovery.roles import get_roles, strip_split_word
from sod_jax.errors import SodError, format_list
from sod_jax.io.files import File

log = logging.getLogger(__name__)


def report_unused_sets(source: str, unused_sets: Sequence[FileSet], image_sets: Sequence[FileSet]) -> None:
    """Logs the count and the names of the files of `unused_sets`, and the setting that selects each directory."""
    files_by_setting: dict[tuple[str | None, str], list[File]] = collections.defaultdict(list)
    for file_set in unused_sets:
        files_by_setting[file_set.role, _get_setting_value(file_set, image_sets)] += file_set.files
    for (role, value), files in files_by_setting.items():
        options = [get_roles()[name].option for name in ([role] if role else dict.fromkeys(["mask", *get_roles()]))]
        settings = " or ".join(f"::{option}={value}" for option in options)
        cause = "are not paired with the images" if role else "have no role"
        log_unused_files(source, files, f"{cause}. To read them, append {settings} to the dataset's path")


def log_unused_files(source: str, files: Sequence[File], cause: str, level: int = logging.WARNING) -> None:
    """Logs that `files` of `source` are left out. `cause` continues "as they"."""
    if files:
        names = format_list(("/".join(file.parts) for file in files), 4)
        log.log(level, "%s: %d of its files (%s) are left out, as they %s.", source, len(files), names, cause)


def reject_possible_masks(source: str, unused_sets: Sequence[FileSet], image_sets: Sequence[FileSet]) -> None:
    """Rejects a source in which no masks were found, if one of `unused_sets` may hold them."""
    candidates = [
        file_set
        for file_set in unused_sets
        if file_set.role in (None, "mask") and select_readable_files(file_set.files, "mask")
    ]
    if candidates:
        settings = dict.fromkeys(f"::masks={_get_setting_value(file_set, image_sets)}" for file_set in candidates)
        raise SodError(
            f"Found no masks for the images of {source}, but it has other image files in "
            f"{format_directories(candidates)}. If those are the masks, append {' or '.join(list(settings)[:8])} to "
            "the dataset's path. If it has no masks, append ::masks= with no name."
        )


def format_directories(file_sets: Collection[FileSet]) -> str:
    return format_list(sorted({"/".join(file_set.path) or "." for file_set in file_sets}))


def _get_setting_value(file_set: FileSet, image_sets: Sequence[FileSet]) -> str:
    """Returns the name that pairs `file_set` with images if there is one, and otherwise its path."""
    image_groups = {image_set.group for image_set in image_sets}
    for index, name in enumerate(file_set.path):
        if dataclasses.replace(file_set, role_index=index).group in image_groups:
            return strip_split_word(name)
    return "/".join([".", *file_set.path])
