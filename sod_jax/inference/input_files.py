"""Listing the input files of `predict` and `hha`, pairing them with depth, and collecting their errors."""

import collections
import dataclasses
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from sod_jax.data.depth import Depth
from sod_jax.data.depth_loading import report_depth
from sod_jax.data.pairing import exclude_sidecar_files, get_stem_role, index_by_stem, match_by_stem
from sod_jax.errors import SodError, format_list
from sod_jax.io import files
from sod_jax.io.arguments import PathLike
from sod_jax.io.files import File
from sod_jax.io.output_checks import find_own_outputs
from sod_jax.io.storage import as_path, is_bucket_path
from sod_jax.io.video import VIDEO_SUFFIXES

type Subdirectory = tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class InputFile:
    """An image, a video or a depth map, and the depth files that go with it.

    Attributes:
        subdirectory: The path between the output directory and the result. Empty unless the listing is recursive.
        depth_files: One depth or HHA file per frame, or none.
    """

    file: File
    subdirectory: Subdirectory = ()
    depth_files: tuple[File, ...] = ()

    def __str__(self) -> str:
        return str(self.file)

    @property
    def is_video(self) -> bool:
        return self.file.suffix in VIDEO_SUFFIXES

    def get_output_path(self, directory: Path, suffix: str) -> Path:
        # A zip can name its members freely.
        if ".." in self.subdirectory or any(map(os.path.isabs, self.subdirectory)):
            raise SodError(f"{self.file} would be written outside {directory}. Rename it.")
        return directory.joinpath(*self.subdirectory, self.file.stem + suffix)


def list_inputs(
    sources: Sequence[PathLike], output_directory: Path, *, recursive: bool, are_depth_maps: bool = False
) -> list[InputFile]:
    """Lists the images and videos, or the depth maps, that `sources` name directly or by their directory or zip.

    Raises:
        SodError: If a source has no such file, or two files would have the same output path.
    """
    files_by_directory = collections.defaultdict(list)
    for source in sources:
        listed = files.list_files(source, recursive=recursive, arrays=are_depth_maps)
        if not are_depth_maps:
            listed = listed + _list_videos(source, recursive)
        if recursive and not _is_below(source, output_directory):  # A second run must not read the first's results.
            results = find_own_outputs(Path(file.path) for file in listed if _is_below(file.path, output_directory))
            listed = [file for file in listed if Path(file.path) not in results]
        if not listed:
            raise _make_empty_source_error(source, are_depth_maps)
        for file in listed:
            files_by_directory[file.parts[:-1] if recursive else (), file.suffix in VIDEO_SUFFIXES].append(file)
    return [
        InputFile(file, subdirectory)
        for (subdirectory, _), group in files_by_directory.items()
        for file in index_by_stem(dict.fromkeys(group if are_depth_maps else exclude_sidecar_files(group))).values()
    ]


def _list_videos(source: PathLike, recursive: bool) -> list[File]:
    if is_bucket_path(source) or not (directory := as_path(source)).is_dir():
        return []
    paths = sorted(
        path for path in directory.glob("**/*" if recursive else "*") if path.suffix.lower() in VIDEO_SUFFIXES
    )
    videos = (File(os.fspath(path), files.split_path(os.fspath(path.relative_to(directory)))) for path in paths)
    return [file for file in videos if not any(part.startswith(".") for part in file.parts)]


def _is_below(path: PathLike, directory: PathLike) -> bool:
    return Path(directory).expanduser().resolve() in Path(path).expanduser().resolve().parents


def _make_empty_source_error(source: PathLike, arrays: bool) -> SodError:
    nested = {"/".join(file.parts[:-1]) for file in files.list_files(source, recursive=True, arrays=arrays)}
    hint = f" Set recursive (--recursive), or name one of its subdirectories: {format_list(sorted(nested))}."
    return SodError(f"{source} holds no images.{hint if nested else ''}")


def pair_with_depth(inputs: Sequence[InputFile], source: PathLike, *, recursive: bool) -> list[InputFile]:
    """Gives each image the file of its stem in `source`, and each video the files of the subdirectory of its stem.

    A single image pairs with a single file, and a single video with the files directly in `source`, of any names.
    """
    # A recursive listing includes a depth directory that lies inside the input tree.
    inputs = [item for item in inputs if not _is_in_nested_directory(item, source)]
    is_tree = recursive or any(item.is_video for item in inputs)
    input_files = {item.file for item in inputs}
    candidates = collections.defaultdict(list)
    for file in files.list_files(source, recursive=is_tree, arrays=True):
        if len(inputs) == 1 and file == File.from_path(as_path(source)) and not inputs[0].is_video:
            return [dataclasses.replace(inputs[0], depth_files=(file,))]
        if file not in input_files and get_stem_role(file.stem) != "mask":
            candidates[file.parts[:-1] if is_tree else ()].append(file)

    stems = collections.defaultdict(list)
    for item in inputs:
        if not item.is_video:
            stems[item.subdirectory].append(item.file.stem)
    matches = {directory: match_by_stem(stems[directory], index_by_stem(candidates[directory])) for directory in stems}

    def find_depth_files(item: InputFile) -> list[File]:
        if item.is_video:
            frames = candidates[*item.subdirectory, item.file.stem]
            if not frames and len(inputs) == 1:
                frames = candidates[()]
            return sorted(frames, key=_get_natural_sort_key)
        match = matches[item.subdirectory].get(item.file.stem)
        return [match] if match else []

    paired = [dataclasses.replace(item, depth_files=tuple(find_depth_files(item))) for item in inputs]
    if unpaired := [item for item in paired if not item.depth_files]:
        raise SodError(
            f"{source} has no file, or for a video no directory of frames, with the stem of {format_list(unpaired)}. "
            "Add it, or remove that input."
        )
    return paired


def _is_in_nested_directory(item: InputFile, directory: PathLike) -> bool:
    if not item.subdirectory or item.file.archive or is_bucket_path(item.file.path):
        return False
    input_root = Path(item.file.path).parents[len(item.subdirectory)]
    return _is_below(item.file.path, directory) and _is_below(directory, input_root)


def _get_natural_sort_key(file: File) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", file.stem))]


def get_all_files(inputs: Iterable[InputFile]) -> list[File]:
    return [file for item in inputs for file in (item.file, *item.depth_files)]


class ErrorCollector:
    """Defers the errors of single inputs until the other inputs are done."""

    def __init__(self) -> None:
        self._errors: list[tuple[str, str]] = []

    def call[T](self, item: InputFile, function: Callable[..., T], *arguments: object) -> T | None:
        """Returns `function(item, *arguments)`, or records its `SodError` and returns None."""
        try:
            return function(item, *arguments)
        except SodError as error:
            self._errors.append((str(item), str(error)))  # The exception would keep its frames' arrays alive.
            return None

    def raise_errors(self, input_count: int) -> None:
        """Raises one `SodError` that names every failed input, if there are any."""
        if not self._errors:
            return
        names, messages = zip(*sorted(self._errors), strict=True)
        # A cause that all inputs share, such as an unknown depth kind, is not repeated for each.
        if len(messages) == input_count > 3:
            messages = (*messages[:3], f"Also failed: {format_list(names[3:], 50)}.")
        raise SodError("\n".join([f"{len(names)} of {input_count} inputs failed.", *messages]))


class DepthReport:
    """Collects how the depth files were interpreted, to log it once at the end."""

    def __init__(self) -> None:
        self._unit_descriptions: set[str] = set()
        self._flat_names: list[str] = []

    def add(self, depth: Depth | None) -> None:
        if depth is not None:
            self._unit_descriptions.add(depth.unit_description)
            if depth.is_flat:
                self._flat_names.append(depth.name)

    def log(self) -> None:
        report_depth(self._unit_descriptions, sorted(self._flat_names))
