"""Prediction from files to files, with decoding and writing overlapped with the network."""

import copy
import dataclasses
import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sod_jax.data.depth.maps import DepthSettings
from sod_jax.data.modalities import InputReader
from sod_jax.errors import SodError, make_unknown_name_error, reject_unused_arguments
from sod_jax.inference.files import render
from sod_jax.inference.files.input_files import ErrorCollector, InputFile, InputReport, get_all_files, list_inputs
from sod_jax.inference.files.input_pairing import pair_inputs
from sod_jax.inference.files.video_prediction import VideoJob
from sod_jax.inference.loading import load
from sod_jax.inference.postprocessing.backgrounds import (
    Background,
    BackgroundSource,
    is_background_file,
    read_background,
)
from sod_jax.inference.prediction import Prediction, read_geometry_depth
from sod_jax.inference.predictor import Example, Predictor, bind_sources
from sod_jax.inference.prompts import Prompts
from sod_jax.inference.shipped import SHIPPED
from sod_jax.io import arguments, images
from sod_jax.io.arguments import PathLike
from sod_jax.io.files import File
from sod_jax.io.output_checks import OutputWriter
from sod_jax.io.video.formats import VIDEO_FORMATS
from sod_jax.runtime.parallel import ordered_map
from sod_jax.runtime.pixel_budget import PREDICTION_BUDGET
from sod_jax.runtime.progress import make_progress_bar

log = logging.getLogger(__name__)


def predict_files(
    sources: PathLike | Iterable[PathLike],
    output_directory: PathLike,
    *,
    model: Predictor | PathLike | None = None,
    depth: PathLike | None = None,
    hha: PathLike | None = None,
    box: Sequence[float] | Sequence[Sequence[float]] | None = None,
    point: Sequence[float] | Sequence[Sequence[float]] | None = None,
    save: str | Iterable[str] | None = None,
    background: BackgroundSource | None = None,
    video_format: str | None = None,
    recursive: bool = False,
    overwrite: bool = False,
    depth_kind: str | None = None,
    depth_scale: float | None = None,
    intrinsics: Sequence[float] | None = None,
    allow_unused_depth: bool = False,
    dtype: str | None = None,
    size: int | None = None,
    backbone: PathLike | None = None,
    **other_inputs: PathLike | None,
) -> int:
    """Predicts for image and video files, as `sod-jax predict` does.

    Masks are written to `output_directory/<stem>.png`, and every other output type under `output_directory/<type>/`.

    Args:
        sources: Image files, video files, directories or zips. An animated GIF, WebP or PNG file is a video.
        output_directory: The directory to write to.
        model: A `Predictor`, or what `load` takes. By default "rgb-small", or with depth "rgbd-small".
        depth: A depth file, or a directory of them. Images pair with depth by stem, and video frames by order.
        hha: Precomputed HHA images, in place of `depth`.
        box: As in `Predictor.predict`, for every image.
        point: Likewise.
        save: Any of "mask", "cutout", "crop", "overlay", "depth", "objects", "labels", "points", "attention", and the
            outputs that have a registered target. By default "mask", or "cutout" if there is a `background`.
        background: As in `Prediction.cutout`.
        video_format: "mp4", "mov", "mkv" or "webm". By default the input's, or "mov" where MP4 would lose alpha.
        recursive: Whether to include subdirectories, and mirror them in the output.
        overwrite: Whether to replace files that sod-jax did not write. Inputs are never replaced.
        depth_kind: As in `Predictor.predict`.
        depth_scale: As in `Predictor.predict`.
        intrinsics: As in `Predictor.predict`.
        allow_unused_depth: Whether depth arguments that neither the model nor `save` uses are only a warning.
        dtype: As in `load`.
        size: As in `load`.
        backbone: As in `load`.
        **other_inputs: A file or a directory, as for `depth`, for each other modality that the model takes.

    Returns:
        The number of images and videos.

    Raises:
        SodError: Before anything is written, if an argument or an output path is rejected. After the other inputs
            are done, if some cannot be read.
    """
    source_paths = arguments.parse_sources(sources)
    root = arguments.parse_output_path("output_directory", output_directory)
    arguments.validate_optional_paths(depth=depth, hha=hha, **other_inputs)
    arguments.validate_flags(recursive=recursive, overwrite=overwrite, allow_unused_depth=allow_unused_depth)
    if video_format not in (None, *VIDEO_FORMATS):
        raise make_unknown_name_error("video_format", str(video_format), VIDEO_FORMATS)
    if depth is not None and hha is not None:
        raise SodError("Pass depth (--depth) or hha (--hha), not both.")
    output_types = render.parse_output_types(save, background is not None)
    if "points" in output_types and depth is None:
        raise SodError("Points need metric depth maps. Pass depth (--depth).")
    parsed_background = None if background is None else read_background(background)
    inputs, prompts = list_inputs(source_paths, root, recursive=recursive), Prompts.parse(box, point)
    if prompts and ("attention" in output_types or any(item.is_video for item in inputs)):
        raise SodError("box (--box) and point (--point) apply neither to videos nor to attention maps.")

    if isinstance(model, Predictor):
        reject_unused_arguments("model is already loaded", dtype=dtype, size=size, backbone=backbone)
        predictor = model
    else:
        model = SHIPPED["rgbd-small" if depth or hha else "rgb-small"] if model is None else model
        predictor = load(model, dtype="auto" if dtype is None else dtype, size=size, backbone=backbone)
    depth_arguments: dict[str, Any] = {"depth": depth, "hha": hha}
    depth_arguments |= {"depth_kind": depth_kind, "depth_scale": depth_scale, "intrinsics": intrinsics}
    readers = _open_readers(predictor, depth_arguments, other_inputs, output_types, allow_unused_depth)
    for name, reader in readers.items():
        inputs = pair_inputs(inputs, name, reader.source, recursive=recursive)
    protected_files = [File.from_path(background)] if is_background_file(background) else []  # type: ignore[arg-type]

    input_report, errors = InputReport(), ErrorCollector()

    def read_example(image: images.Source, files: Mapping[str, File]) -> Example:
        example = predictor.read_example(image, bind_sources(readers, files))
        input_report.add(example.prediction_inputs.values)
        return example

    directories = {
        output_type: root if output_type == "mask" else root / output_type
        for output_type in render.expand_output_types(output_types, predictor)
    }
    image_job = _ImageJob(predictor, read_example, directories, parsed_background, prompts)
    video_job = VideoJob(predictor, read_example, directories, parsed_background, video_format)
    image_inputs, video_inputs = ([item for item in inputs if item.is_video == is_video] for is_video in (False, True))
    output_paths = [path for item in image_inputs for path in image_job.list_output_paths(item).values()]
    output_paths += [
        path for item in video_inputs for paths in video_job.list_output_paths(item).values() for path in paths
    ]
    with OutputWriter(output_paths, [*get_all_files(inputs), *protected_files], overwrite=overwrite) as writer:
        image_job.write_outputs(image_inputs, writer, errors)
        for item in video_inputs:
            errors.call(item, video_job.write_outputs, writer)
    input_report.log()
    errors.raise_errors(len(inputs))
    return len(inputs)


def _open_readers(
    predictor: Predictor,
    depth_arguments: Mapping[str, Any],
    other_inputs: Mapping[str, Any],
    output_types: Sequence[str],
    allow_unused_depth: bool,
) -> dict[str, InputReader]:
    """Returns the readers of the model's inputs, and one of depth that only the objects' geometry uses."""
    depth, hha, *settings = depth_arguments.values()
    is_geometry_depth = depth is not None and not render.GEOMETRY_OUTPUT_TYPES.isdisjoint(output_types)
    if "depth" in predictor.module.inputs or not (is_geometry_depth or allow_unused_depth):
        return predictor.preprocessing.open_readers({**depth_arguments, **other_inputs})
    readers, depth_settings = (
        predictor.preprocessing.open_readers(other_inputs),
        DepthSettings.from_user_input(*settings),
    )
    if is_geometry_depth:
        readers["depth"] = InputReader(depth, lambda source: read_geometry_depth(source, depth_settings))
    elif depth or hha or depth_settings != DepthSettings():
        log.warning("This model takes no depth, so %s is not read.", depth or hha or "any depth option")
    return readers


@dataclasses.dataclass(frozen=True)
class _ImageJob:
    """Writes the outputs of one `predict_files` call for its images."""

    predictor: Predictor
    read_example: Callable[[File, Mapping[str, File]], Example]
    directories: dict[str, Path]  # By expanded output type.
    background: Background | None
    prompts: Prompts | None

    def list_output_paths(self, item: InputFile) -> dict[str, Path]:
        return {
            output_type: item.get_output_path(directory, render.SUFFIXES.get(output_type, ".png"))
            for output_type, directory in self.directories.items()
        }

    def write_outputs(self, inputs: Sequence[InputFile], writer: OutputWriter, errors: ErrorCollector) -> None:
        def read_input(item: InputFile) -> tuple[InputFile, Example]:
            return item, self.read_example(item.file, {name: file for name, [file] in item.paired_files.items()})

        def write_files(item: InputFile, prediction: Prediction) -> None:
            with PREDICTION_BUDGET.reserve(math.prod(prediction.shape)):
                for output_type, path in self.list_output_paths(item).items():
                    writer.write(path, render.render_file(prediction, output_type, self.background))

        examples = filter(None, ordered_map(lambda item: errors.call(item, read_input), inputs))
        results: Iterable[tuple[InputFile, Prediction]]
        if self.prompts:
            results = filter(None, (errors.call(item, self._predict_prompts, example) for item, example in examples))
        else:
            outputs = render.get_network_outputs(list(self.directories))
            is_one_batch = len(inputs) <= self.predictor.runner.batch_size
            results = self.predictor.predict_examples(examples, outputs, skip_kernel_cache=is_one_batch)
        # The copy holds the decoded image and its renderings, which are freed when the call returns.
        writes = ordered_map(lambda result: errors.call(result[0], write_files, copy.copy(result[1])), results)
        for _ in make_progress_bar(writes, "Predicting", len(inputs)):
            pass

    def _predict_prompts(self, item: InputFile, example: Example) -> tuple[InputFile, Prediction]:
        assert self.prompts
        return item, self.predictor.predict_prompts(example, self.prompts)
