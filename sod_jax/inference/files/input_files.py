"""Listing the input files of `predict` and `hha`, and collecting their errors."""

import collections
import dataclasses
import itertools
import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sod_jax.data.discovery.pairing import exclude_sidecar_files, index_by_stem
from sod_jax.data.modalities import MODALITIES
from sod_jax.errors import SodError, format_list
from sod_jax.io import files, images
from sod_jax.io.arguments import PathLike
from sod_jax.io.files import File
from sod_jax.io.output_checks import find_own_outputs
from sod_jax.io.storage import resolve_path
from sod_jax.runtime.parallel import ordered_map

log = logging.getLogger(__name__)

ANIMATION_SUFFIXES = frozenset({".gif", ".webp", ".png", ".apng"})

type Subdirectory = tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class InputFile:
    """An image, a video or a depth map, and the files of other modalities that go with it.

    Attributes:
        subdirectory: The path between the output directory and the result. Empty unless the listing is recursive.
        paired_files: For each other modality, one file per frame.
        is_video: Whether `file` is a video, or an animated GIF, WebP or PNG file.
    """

    file: File
    subdirectory: Subdirectory = ()
    paired_files: Mapping[str, Sequence[File]] = dataclasses.field(default_factory=dict, hash=False)
    is_video: bool = False

    def __str__(self) -> str:
        return str(self.file)

    def pair_with(self, modality: str, files: Sequence[File]) -> InputFile:
        return dataclasses.replace(self, paired_files={**self.paired_files, modality: files})

    def get_output_path(self, directory: Path, suffix: str) -> Path:
        # A zip can name its members freely.
        if ".." in self.subdirectory or any(map(os.path.isabs, self.subdirectory)):
            raise SodError(f"{self.file} would be written outside {directory}. Rename it.")
        return directory.joinpath(*self.subdirectory, self.file.stem + suffix)


def list_inputs(
    sources: Sequence[PathLike], output_directory: Path, *, recursive: bool, are_depth_maps: bool = False
) -> list[InputFile]:
    """Lists the images and videos, or the depth maps, that `sources` name directly or by their directory or zip.

    A file that is named directly is always an input. Whatever a directory or a zip holds besides inputs is logged.

    Raises:
        SodError: If a source has no such file, or two files would have the same output path.
    """
    found_files: list[File] = []
    named_files, unsupported_files, skipped_directories = [], [], []
    for source in sources:
        listed, subdirectories = files.list_source(source, recursive=recursive)
        if files.is_single_file(source):
            named_files += listed
            continue
        if recursive and not is_below(source, output_directory):  # A second run must not read the first's results.
            results = find_own_outputs(Path(file.path) for file in listed if is_below(file.path, output_directory))
            listed = [file for file in listed if Path(file.path) not in results]
        supported = dict.fromkeys(file for file in listed if _has_supported_type(file, are_depth_maps))
        if not supported:
            raise _make_empty_source_error(source, listed, subdirectories, are_depth_maps)
        found_files += supported
        unsupported_files += [file for file in listed if file not in supported]
        skipped_directories += [path for path in subdirectories if not _is_same_path(path, output_directory)]

    primary_files = set(found_files if are_depth_maps else _exclude_companions(named_files + found_files))
    # By path, as a file that is both named and found has two `parts`.
    selected = {str(file): file for file in named_files + [file for file in found_files if file in primary_files]}
    are_videos = ordered_map(lambda file: not are_depth_maps and _is_video(file), selected.values())
    groups = collections.defaultdict(list)
    for file, is_video in zip(selected.values(), are_videos, strict=True):
        groups[file.parts[:-1] if recursive else (), is_video].append(file)
    inputs = [
        InputFile(file, subdirectory, is_video=is_video)
        for (subdirectory, is_video), group in groups.items()
        for file in index_by_stem(group).values()
    ]
    omissions: dict[str, Sequence[object]] = {
        "named like another input's mask or depth map": [file for file in found_files if str(file) not in selected],
        "of another file type": [file for file in unsupported_files if str(file) not in selected],
        "that only recursive (--recursive) enters": [f"{path}/" for path in skipped_directories],
    }
    for reason, paths in omissions.items():
        if paths:
            noun = "path" if len(paths) == 1 else "paths"
            log.warning("No output is made for %d %s %s: %s.", len(paths), noun, reason, format_list(paths, 20))
    return inputs


def _has_supported_type(file: File, are_depth_maps: bool) -> bool:
    return files.is_image_file(file, arrays=are_depth_maps) or (not are_depth_maps and _has_video_suffix(file))


def _has_video_suffix(file: File) -> bool:
    return file.suffix in files.VIDEO_SUFFIXES


def _exclude_companions(candidates: Sequence[File]) -> list[File]:
    """Leaves out `a_GT.png` beside the image `a.jpg`, and `a_mask.mp4` beside the video `a.mp4`."""
    groups = ([file for file in candidates if _has_video_suffix(file) == is_video] for is_video in (False, True))
    return [file for group in groups for file in exclude_sidecar_files(group)]


def _is_video(file: File) -> bool:
    """Returns whether `file` is for the video decoder: by its suffix, or else by its header."""
    if _has_video_suffix(file):
        return True
    if file.suffix in files.IMAGE_SUFFIXES - ANIMATION_SUFFIXES:  # This saves a request for each file in a bucket.
        return False
    try:
        with images.open_image(file) as image:
            return images.has_frames(image)
    except SodError:  # Reading a file with an image's suffix reports the error.
        return not files.is_image_file(file)


def _is_same_path(path: PathLike, other_path: PathLike) -> bool:
    return resolve_path(path) == resolve_path(other_path)


def is_below(path: PathLike, directory: PathLike) -> bool:
    return Path(directory).expanduser().resolve() in Path(path).expanduser().resolve().parents


def _make_empty_source_error(
    source: PathLike, listed: Sequence[File], subdirectories: Sequence[str], are_depth_maps: bool
) -> SodError:
    message = f"{source} holds no images{'' if are_depth_maps else ' or videos'}."
    if listed:
        message += f" To read a file of another type, name it: {format_list(listed)}."
    if subdirectories:
        message += f" Set recursive (--recursive), or name one of its subdirectories: {format_list(subdirectories)}."
    return SodError(message)


def get_all_files(inputs: Iterable[InputFile]) -> list[File]:
    return [file for item in inputs for file in itertools.chain([item.file], *item.paired_files.values())]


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


class InputReport:
    """Collects how the files of each modality were interpreted, to log it once at the end."""

    def __init__(self) -> None:
        self._summaries: dict[str, list[Any]] = collections.defaultdict(list)

    def add(self, values_by_modality: Mapping[str, Any]) -> None:
        for name, values in values_by_modality.items():
            self._summaries[name].append(MODALITIES[name].summarize(values))

    def log(self) -> None:
        for name, summaries in self._summaries.items():
            MODALITIES[name].report(summaries)
