"""Finding the images, depth maps and masks in a dataset's directories, and pairing them."""

import collections
import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence

from sod_jax.data.pairing import get_stem_role, index_by_stem, match_by_stem
from sod_jax.data.roles import DIRECTORY_ROLE_WORDS, OPTION_OF_ROLE, ROLES, SPLIT_WORDS, find_keyword
from sod_jax.errors import SodError, format_list
from sod_jax.io.files import ARRAY_SUFFIXES, File, list_files
from sod_jax.io.storage import as_path, resolve_path

# Where several directories have one role, such as NLPR's `rawDepth` and `smoothedDepth`, these names take precedence.
PREFERRED_NAMES = {"depth", "depths", "smootheddepth", "gt", "mask", "masks", "rgb", "images", "allfocusimages"}
# The role of a directory whose name suggests a role for which the user has named another directory.
IGNORED_ROLE = "ignored"

type Groups = dict[tuple[tuple[str, ...], str | None], dict[str, dict[str, list[File]]]]


@dataclasses.dataclass(frozen=True)
class ExampleFiles:
    """One example's files.

    Attributes:
        name: The image's stem, with its directories if the stem is not unique.
        files: The files by role.
        split: The split that the names of its directories give, if any.
        parent_path: Its directories below the source, without the one that gives the role.
    """

    name: str
    files: Mapping[str, File]
    split: str | None = None
    parent_path: tuple[str, ...] = ()


def get_directory_role(name: str) -> str | None:
    """Returns the role that a directory's name gives, if any."""
    return find_keyword([name], DIRECTORY_ROLE_WORDS)


def get_dataset_label(source: str) -> str:
    """Returns a dataset's name in reports: `NLPR` for `NLPR/GT`, and `NLPR/test` for `NLPR/test`."""
    path = resolve_path(source)
    path = path.parent if path.name.lower() in DIRECTORY_ROLE_WORDS["mask"] else path
    is_split = any(path.name.lower() in words for words in SPLIT_WORDS.values())
    return f"{path.parent.name}/{path.name}" if is_split else path.name.removesuffix(".zip")


def find_examples(source: str, directories: Mapping[str, str], roles: Collection[str] = ROLES) -> list[ExampleFiles]:
    """Returns the examples in a directory or a zip, sorted by name.

    Args:
        source: The directory or zip.
        directories: By role, the subdirectory whose name does not give that role. A name with a slash is a path to
            a directory anywhere, and an empty name leaves the role out.
        roles: The roles to pair. Other files are ignored.

    Raises:
        SodError: If no images are found, or files cannot be paired.
    """

    def keep_alias(link_name: str, target_name: str) -> bool:
        """Keeps a symbolic link such as `RGB -> photos` or `val -> test`, whose name adds a role or a split."""
        return link_name in directories.values() or any(
            find_keyword([link_name], words) not in (None, find_keyword([target_name], words))
            for words in (DIRECTORY_ROLE_WORDS, SPLIT_WORDS)
        )

    files = list_files(source, recursive=True, arrays=True, keep_alias=keep_alias)
    groups = _group_files(files, directories)
    has_training_directory = any(parent_path and split == "train" for parent_path, split in groups)
    examples = []
    for (parent_path, split), candidates in groups.items():
        if "image" in candidates:
            files_by_role = {
                role: index_by_stem(_choose_directory(source, role, candidates[role]))
                for role in candidates
                if role in roles
            }
            prefix = "".join(f"{part}/" for part in parent_path) if len(groups) > 1 else ""
            if not split and not (parent_path and has_training_directory):
                split = find_keyword([as_path(source).stem], SPLIT_WORDS)
            paired = _pair_files(files_by_role)
            examples += [ExampleFiles(prefix + stem, paired[stem], split, parent_path) for stem in paired]
    if not examples:
        raise SodError(
            f"Found no directory of images in {source}. The directories with image files are: "
            f"{_format_directories(files)}. Name them, as in {source}::images=NAME::depth=NAME::masks=NAME."
        )
    for role, directory in directories.items():
        if role in roles and "/" in directory:
            examples = _add_external_files(examples, role, as_path(source) / directory)
        elif role in roles and directory and not any(role in example.files for example in examples):
            raise SodError(
                f"{source} has no directory '{directory}' with image files. It has: {_format_directories(files)}."
            )
    return _shorten_names(examples)


def _format_directories(files: Sequence[File]) -> str:
    return format_list(sorted({"/".join(file.parts[:-1]) or "." for file in files}))


def _group_files(files: Sequence[File], directories: Mapping[str, str]) -> Groups:
    """Groups `files` as `groups[parent_path, split][role][role_directory]`."""
    files_by_path = collections.defaultdict(list)
    for file in files:
        files_by_path[file.parts[:-1]].append(file)
    explicit_roles = {directory.casefold(): role for role, directory in directories.items()}

    def get_role(name: str) -> str | None:
        inferred_role = get_directory_role(name)
        return explicit_roles.get(name.casefold()) or (IGNORED_ROLE if inferred_role in directories else inferred_role)

    role_indices = {path: [i for i, name in enumerate(path) if get_role(name)] for path in files_by_path}
    has_image_directory = any(
        indices and get_role(path[indices[-1]]) == "image" for path, indices in role_indices.items()
    )
    groups: Groups = collections.defaultdict(lambda: collections.defaultdict(lambda: collections.defaultdict(list)))
    for path, members in files_by_path.items():
        if role_indices[path]:
            index = role_indices[path][-1]
            parent_path, role_directory = path[:index] + path[index + 1 :], path[index]
        elif has_image_directory or "image" in directories:
            continue
        else:  # A flat directory: `a.jpg`, `a_Depth.png`, `a_GT.png`.
            parent_path, role_directory = path, ""
        group = groups[parent_path, find_keyword(path, SPLIT_WORDS)]
        directory_role = get_role(role_directory) if role_directory else None
        for file in members:
            role = directory_role or get_stem_role(file.stem) or "image"
            if role == "depth" or file.suffix not in ARRAY_SUFFIXES:
                group[IGNORED_ROLE if not role_directory and role in directories else role][role_directory].append(file)
    if not has_image_directory and sum("image" in group for group in groups.values()) > 1:
        # Files in directories whose names give no role may equally be masks or depth.
        return {key: group for key, group in groups.items() if len(group) > 1}
    return {key: group for key, group in groups.items() if group}


def _choose_directory(source: str, role: str, candidates: Mapping[str, list[File]]) -> list[File]:
    names = list(candidates)
    if len(names) > 1:
        names = [name for name in names if re.sub(r"[\W_]", "", name).lower() in PREFERRED_NAMES]
    if len(names) != 1:
        option = OPTION_OF_ROLE[role]
        raise SodError(f"In {source}, {format_list(candidates)} could each hold the {option}. Add ::{option}=NAME.")
    return candidates[names[0]]


def _pair_files(files_by_role: Mapping[str, dict[str, File]]) -> dict[str, dict[str, File]]:
    """Returns each example's files by role, by the image's stem."""
    images = files_by_role["image"]
    paired = {stem: {"image": file} for stem, file in images.items()}
    for role, files in files_by_role.items():
        if role != "image":
            matched = _match_all_images(images, role, files)
            if unmatched := set(files.values()) - set(matched.values()):
                raise SodError(f"No image matches {format_list(sorted(map(str, unmatched)))}. Add it, or remove these.")
            for stem, file in matched.items():
                paired[stem][role] = file
    return paired


def _match_all_images(images: Mapping[str, File], role: str, files: Mapping[str, File]) -> dict[str, File]:
    matched = match_by_stem(images, files)
    if missing := [file for stem, file in images.items() if stem not in matched]:
        raise SodError(f"No {role} file has the stem of {format_list(missing)}. Add it, or remove the image.")
    return matched


def _add_external_files(examples: Sequence[ExampleFiles], role: str, directory: str) -> list[ExampleFiles]:
    files = index_by_stem(list_files(directory, arrays=role == "depth"))
    matched = _match_all_images(index_by_stem(example.files["image"] for example in examples), role, files)
    return [
        dataclasses.replace(example, files={**example.files, role: matched[example.files["image"].stem]})
        for example in examples
    ]


def _shorten_names(examples: Sequence[ExampleFiles]) -> list[ExampleFiles]:
    """Names each example by its stem alone, unless two in one split would then have the same name."""
    if len({(example.split, example.files["image"].stem) for example in examples}) == len(examples):
        examples = [dataclasses.replace(example, name=example.files["image"].stem) for example in examples]
    return sorted(examples, key=lambda example: example.name)
