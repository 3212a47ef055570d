"""Finding the images, other inputs and masks in a dataset's directories, and pairing them."""

import collections
import dataclasses
import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from sod_jax.data.discovery import omissions
from sod_jax.data.discovery.layout import (
    FileSet,
    Parts,
    assign_roles,
    matches_setting,
    select_readable_files,
    separate_companions,
)
from sod_jax.data.discovery.pairing import index_by_stem, match_by_stem
from sod_jax.data.discovery.roles import (
    MASK_ROLE,
    SPLIT_WORDS,
    get_directory_role,
    get_roles,
    is_registered_to_image,
    strip_split_word,
)
from sod_jax.data.words import find_keyword
from sod_jax.errors import SodError, format_list
from sod_jax.io.files import VIDEO_SUFFIXES, File, is_image_file, list_files, list_source
from sod_jax.io.storage import as_path, resolve_path

log = logging.getLogger(__name__)

# NLPR and COD10K are published with two directories of one role. Their benchmarks use the second.
SUPERSEDED_NAMES = {"rawdepth": "smootheddepth", "gtinstance": "gtobject"}


@dataclasses.dataclass(frozen=True)
class ExampleFiles:
    """One example's files.

    Attributes:
        name: The image's stem, with its directories if the stem is not unique.
        files: The files by role.
        split: The split that the names of its directories give, if any.
        parent_path: Its directories below the source, without the one that gives the role.
        missing_roles: The roles whose directories have no file for this image.
    """

    name: str
    files: Mapping[str, File]
    split: str | None = None
    parent_path: tuple[str, ...] = ()
    missing_roles: tuple[str, ...] = ()


def get_dataset_label(source: str) -> str:
    """Returns a dataset's name in reports: `NLPR` for `NLPR/GT`, and `NLPR/test` for `NLPR/test`."""
    path = resolve_path(source)
    path = path.parent if path.name.lower() in MASK_ROLE.directory_words else path
    is_split = any(path.name.lower() in words for words in SPLIT_WORDS.values())
    return f"{path.parent.name}/{path.name}" if is_split else path.name.removesuffix(".zip")


def find_examples(
    source: str, directories: Mapping[str, str], roles: Collection[str] | None = None, *, allow_missing: bool = False
) -> list[ExampleFiles]:
    """Returns the examples in a directory or a zip, sorted by name, and logs the files that none of them has.

    Args:
        source: The directory or zip.
        directories: By role, the subdirectory whose name does not give that role. A name with a slash is a path to
            a directory anywhere, and an empty name leaves the role out.
        roles: The roles to pair, by default all. The files of other roles are ignored.
        allow_missing: Whether the caller runs `validate_complete`, on the examples that it selects.

    Raises:
        SodError: If no images are found, files cannot be paired, or a directory that is not read may hold the masks.
    """
    requested_roles = {role for role in (get_roles() if roles is None else roles) if directories.get(role) != ""}
    roles = [role for role in get_roles() if role == "image" or role in requested_roles]
    files_by_path = _list_directories(source, directories)
    path_sets = {
        role: _take_directory(source, role, setting, files_by_path)
        for role, setting in directories.items()
        if role in roles and ("/" in setting or setting == ".")
    }
    all_sets = assign_roles(files_by_path, directories) + ([path_sets.pop("image")] if "image" in path_sets else [])
    file_sets = [subset for item in all_sets for subset in separate_companions(item) if subset.role in (None, *roles)]
    groups = _choose_sets(source, [item for item in file_sets if item.role not in path_sets], "image" in directories)
    examples = _pair_groups(source, groups)
    if not examples:
        raise SodError(
            f"Found no directory of images in {source}. The directories with image files are: "
            f"{omissions.format_directories(all_sets)}. Name them, as in {source}::images=NAME::masks=NAME. Add "
            "::depth=NAME if there are depth maps."
        )
    for role, file_set in path_sets.items():  # Such a directory may also serve other datasets.
        examples, unmatched = _add_files(examples, role, _index_files(source, file_set.files, role))
        omissions.log_unused_files(directories[role], unmatched, "match no image")

    used_sets = [file_set for group in groups for file_set in group.values()]
    named_roles = {*path_sets, *(file_set.role for file_set in used_sets if file_set.is_named)}
    for role in roles:
        if role in directories and role not in named_roles:
            raise SodError(
                f"{source} has no directory '{directories[role]}' with image files beside its images. It has: "
                f"{omissions.format_directories(all_sets)}. For one elsewhere, give its path, as in "
                f"::{get_roles()[role].option}=./PATH."
            )
    used_ids, image_sets = set(map(id, used_sets)), [group["image"] for group in groups]
    unused_sets = [file_set for file_set in file_sets if id(file_set) not in used_ids]
    if "mask" in roles and not any("mask" in (*example.files, *example.missing_roles) for example in examples):
        omissions.reject_possible_masks(source, unused_sets, image_sets)
    omissions.report_unused_sets(source, unused_sets, image_sets)
    if not allow_missing:
        validate_complete(examples)
    return _shorten_names(examples)


def validate_complete(examples: Sequence[ExampleFiles]) -> None:
    """Rejects images for which a directory of their dataset has no file."""
    for role in get_roles():
        if images := [example.files["image"] for example in examples if role in example.missing_roles]:
            raise SodError(
                f"No {role} file has the stem of {format_list(images)}. Add it, remove the image, or select the other "
                "images with `sod-jax prepare --split NAME=LIST_FILE`."
            )


def _list_directories(source: str, directories: Mapping[str, str]) -> dict[Parts, list[File]]:
    def keep_alias(link_name: str, target_name: str) -> bool:
        """Keeps a symbolic link such as `RGB -> photos` or `val -> test`, whose name adds a role or a split."""
        return (
            any(matches_setting(link_name, setting) for setting in directories.values())
            or get_directory_role(link_name) not in (None, get_directory_role(target_name))
            or find_keyword([link_name], SPLIT_WORDS) not in (None, find_keyword([target_name], SPLIT_WORDS))
        )

    files_by_path: dict[Parts, list[File]] = collections.defaultdict(list)
    other_files: list[File] = []
    for file in list_source(source, recursive=True, keep_alias=keep_alias).files:
        (files_by_path[file.parts[:-1]] if is_image_file(file, arrays=True) else other_files).append(file)
    has_video = any(file.suffix in VIDEO_SUFFIXES for file in other_files)
    omissions.log_unused_files(source, other_files, "are not images", logging.WARNING if has_video else logging.INFO)
    return files_by_path


def _take_directory(source: str, role: str, setting: str, files_by_path: dict[Parts, list[File]]) -> FileSet:
    """Returns the files at the path `setting`, and removes them from `files_by_path` if they are in `source`."""
    root = as_path(source)
    target = resolve_path(root / setting)
    for path in files_by_path:
        if resolve_path(root.joinpath(*path)) == target:
            return FileSet(path, files_by_path.pop(path), role, len(path) - 1 if path else None, is_named=True)
    return FileSet((), list_files(root / setting, arrays=True), role, is_named=True)


def _choose_sets(source: str, file_sets: Iterable[FileSet], are_images_named: bool) -> list[dict[str, FileSet]]:
    """Returns one set for each role, in each group that has images."""
    groups: dict[object, dict[str, list[FileSet]]] = collections.defaultdict(lambda: collections.defaultdict(list))
    for file_set in file_sets:
        # Only the named directories hold images. For another role, a split without one keeps its own directory.
        if file_set.role and (file_set.is_named or not (file_set.role == "image" and are_images_named)):
            groups[file_set.group][file_set.role].append(file_set)
    return [
        {role: _choose_set(source, role, candidates) for role, candidates in group.items()}
        for group in groups.values()
        if "image" in group
    ]


def _choose_set(source: str, role: str, candidates: Sequence[FileSet]) -> FileSet:
    """Returns the only candidate, the named one, the one registered to the images, or the one that benchmarks use."""
    candidates = [candidate for candidate in candidates if candidate.is_named] or candidates
    if len(candidates) == 1:
        return candidates[0]
    keys = [re.sub(r"[\W_]", "", candidate.name).lower() for candidate in candidates]
    published = [item for item, key in zip(candidates, keys, strict=True) if SUPERSEDED_NAMES.get(key) not in keys]
    registered = [item for item in candidates if role not in ("image", "mask") and is_registered_to_image(item.name)]
    option, names = get_roles()[role].option, omissions.format_directories(candidates)
    for matches, cause in ((registered, "is registered to the images"), (published, "the benchmark uses")):
        if len(matches) == 1:
            log.warning("%s: of %s, reading the %s in %s, which %s.", source, names, option, matches[0].name, cause)
            return matches[0]
    settings = " or ".join(f"::{option}={strip_split_word(candidate.name)}" for candidate in candidates)
    raise SodError(f"In {source}, {names} could each hold the {option}. Append {settings} to the dataset's path.")


def _pair_groups(source: str, groups: Sequence[Mapping[str, FileSet]]) -> list[ExampleFiles]:
    keys = [group["image"].group for group in groups]
    has_training_directory = any(parent_path and split == "train" for parent_path, split in keys)
    examples = []
    for group, (parent_path, split) in zip(groups, keys, strict=True):
        files_by_role = {role: _index_files(source, file_set.files, role) for role, file_set in group.items()}
        prefix = "".join(f"{part}/" for part in parent_path) if len(groups) > 1 else ""
        if not split and not (parent_path and has_training_directory):
            split = find_keyword([as_path(source).stem], SPLIT_WORDS)
        images = files_by_role.pop("image")
        members = [ExampleFiles(prefix + stem, {"image": file}, split, parent_path) for stem, file in images.items()]
        for role, files in files_by_role.items():
            members, unmatched = _add_files(members, role, files)
            if unmatched:
                raise SodError(f"No image matches {format_list(unmatched)}. Add it, or remove these.")
        examples += members
    return examples


def _index_files(source: str, files: Sequence[File], role: str) -> dict[str, File]:
    readable = select_readable_files(files, role)
    arrays = sorted(set(files) - set(readable), key=str)
    omissions.log_unused_files(source, arrays, f"are arrays, and {role} files must be images")
    return index_by_stem(readable)


def _add_files(
    examples: Sequence[ExampleFiles], role: str, files: Mapping[str, File]
) -> tuple[list[ExampleFiles], list[File]]:
    """Returns `examples` with their files of `role`, and the files that match no image."""
    images = index_by_stem(example.files["image"] for example in examples)
    matched = match_by_stem(images, files)
    paired = [
        dataclasses.replace(example, files={**example.files, role: matched[stem]})
        if stem in matched
        else dataclasses.replace(example, missing_roles=(*example.missing_roles, role))
        for stem, example in zip(images, examples, strict=True)
    ]
    return paired, sorted(set(files.values()) - set(matched.values()), key=str)


def _shorten_names(examples: Sequence[ExampleFiles]) -> list[ExampleFiles]:
    """Names each example by its stem alone, unless two in one split would then have the same name."""
    if len({(example.split, example.files["image"].stem) for example in examples}) == len(examples):
        examples = [dataclasses.replace(example, name=example.files["image"].stem) for example in examples]
    return sorted(examples, key=lambda example: example.name)
