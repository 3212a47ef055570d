"""Loading a model, and running it on images of any size."""

import contextlib
import dataclasses
import functools
import itertools
import numbers
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from sod_jax.data.depth.loading import read_depth, report_depth
from sod_jax.data.depth.maps import Depth, DepthSettings
from sod_jax.data.preprocess import MIN_SIZE, resolve_depth_settings
from sod_jax.errors import SodError
from sod_jax.inference import model_file
from sod_jax.inference.postprocessing.temporal import TemporalFilter
from sod_jax.inference.prediction import Prediction, PredictionInputs, read_geometry_depth, reject_unused_arguments
from sod_jax.inference.runner import BatchRunner, Inputs
from sod_jax.inference.tensor_checks import validate_finite
from sod_jax.io import images
from sod_jax.io.arguments import PathLike, validate_flags, validate_optional_paths, validate_type
from sod_jax.io.files import File
from sod_jax.runtime.parallel import ordered_map
from sod_jax.runtime.pixel_budget import PREDICTION_BUDGET

MAX_SIZE = 1024
MAX_USEFUL_SIZE = 640  # Above it, rgb-small gains nothing and begins to lose parts of objects.
MISSING_DEPTH_MESSAGE = (
    "This model needs a depth map for each image: pass depth (--depth) or hha (--hha). "
    "rgb-small predicts from RGB alone."
)


class Example(NamedTuple):
    """An image that has been read and preprocessed."""

    prediction_inputs: PredictionInputs
    inputs: Inputs


def get_main_outputs(module: Any) -> list[str]:
    """Returns the names of the network's maps that a `Prediction` exposes."""
    return [name for name in ("saliency", "depth") if name in module.outputs]


class Predictor(BatchRunner):
    """A model that predicts for images of any size. `load` creates one."""

    def predict(
        self,
        image: images.Source,
        depth: images.Source | None = None,
        *,
        hha: images.Source | None = None,
        depth_kind: str | None = None,
        depth_scale: float | None = None,
        intrinsics: Sequence[float] | None = None,
    ) -> Prediction:
        """Predicts for one image.

        Args:
            image: A path, a PIL image or an RGB array (uint8, or floats in 0..1).
            depth: The image's depth map, in the same forms, for a model that takes depth.
            hha: A precomputed HHA image, in place of `depth`.
            depth_kind: "metric", "near-bright" or "near-dark". By default integers are millimetres and floats metres.
            depth_scale: The units per metre of metric depth.
            intrinsics: (fx, fy, cx, cy) in the image's pixels, counted from 1. By default the field of view is 58
                degrees across the longer side, and the principal point is the centre.

        Returns:
            The maps, cut-out and geometry of the salient objects.

        Raises:
            SodError: If an input cannot be read, is missing, or would not be used by the model.
        """
        settings = self.parse_depth_arguments(depth, hha, depth_kind, depth_scale, intrinsics)
        [(_, prediction)] = self.predict_examples([self._read_and_report(image, depth, hha, settings)])
        return prediction

    def predict_batch(
        self,
        images: Iterable[images.Source],
        depths: Iterable[images.Source] | None = None,
        *,
        hhas: Iterable[images.Source] | None = None,
        depth_kind: str | None = None,
        depth_scale: float | None = None,
        intrinsics: Sequence[float] | None = None,
        temporal_smoothing: bool = False,
    ) -> Iterator[Prediction]:
        """Predicts for many images of any sizes, in batches, and decodes files on threads meanwhile.

        Args:
            images: Any iterable of what `predict` takes. It is consumed lazily, a few batches ahead of the results.
            depths: One depth map per image, for a model that takes depth.
            hhas: One precomputed HHA image per image, in place of `depths`.
            depth_kind: As in `predict`.
            depth_scale: As in `predict`.
            intrinsics: As in `predict`.
            temporal_smoothing: Whether the images are consecutive video frames, whose flicker is to be suppressed.

        Returns:
            An iterator of one `Prediction` per image, in order.

        Raises:
            SodError: As in `predict`, or if the iterables differ in length. An unreadable input raises during
                iteration, as soon as it is read.
        """
        settings = self.parse_depth_arguments(depths, hhas, depth_kind, depth_scale, intrinsics)
        validate_flags(temporal_smoothing=temporal_smoothing)
        _validate_iterable("images", images)
        for name, values in {"depths": depths, "hhas": hhas}.items():
            if values is not None:
                _validate_iterable(name, values)

        def schedule_read(image: Any, depth_source: Any) -> Callable[[], tuple[None, Example]]:
            depth, hha = (depth_source, None) if hhas is None else (None, depth_source)
            read = functools.partial(self._read_and_report, image, depth, hha, settings)
            if all(isinstance(source, str | os.PathLike | bytes | None) for source in (image, depth_source)):
                return read
            result = read()  # The iterable may reuse an array or a PIL image for its next item.
            return lambda: result

        reads = itertools.starmap(schedule_read, zip_depth(images, depths if hhas is None else hhas))
        results = self.predict_examples(ordered_map(operator.call, reads), temporal_smoothing=temporal_smoothing)
        return (prediction for _, prediction in results)

    def parse_depth_arguments(
        self, depth: object, hha: object, kind: str | None, scale: float | None, intrinsics: Sequence[float] | None
    ) -> DepthSettings:
        """Returns the depth settings, and rejects depth arguments that are missing or that the model would ignore."""
        settings = {"depth_kind": kind, "depth_scale": scale, "intrinsics": intrinsics}
        if not self.preprocessing.depth:
            reject_unused_arguments("This model, unlike rgbd-small, takes RGB alone", depth=depth, hha=hha, **settings)
        elif hha is not None:
            reject_unused_arguments("The model reads hha as it is", depth=depth, **settings)
        elif depth is None:
            raise SodError(MISSING_DEPTH_MESSAGE)
        return DepthSettings.from_user_input(kind, scale, intrinsics)

    def read_example(
        self, source: images.Source, depth: images.Source | None, hha: images.Source | None, settings: DepthSettings
    ) -> Example:
        """Reads and preprocesses one image. A `depth` that the model does not take is kept for geometry."""
        with contextlib.ExitStack() as stack:
            if isinstance(source, File):
                with images.open_image(source) as header:
                    stack.enter_context(PREDICTION_BUDGET.reserve(header.width * header.height))
            image = images.read_source_image(source)
            depth_input = self.read_depth_input(image.rgb, depth, hha, settings)
            measured = depth_input if isinstance(depth_input, Depth) else None
            if depth is not None and measured is None:
                measured = read_geometry_depth(depth, settings, image.rgb.shape)
            prediction_inputs = PredictionInputs(
                source if isinstance(source, File) else image, image.rgb.shape[:2], image.dpi, measured
            )
            return Example(prediction_inputs, self.prepare(image.rgb, depth_input))

    def predict_examples[T](
        self,
        examples: Iterable[tuple[T, Example]],
        outputs: Sequence[str] | None = None,
        *,
        temporal_smoothing: bool = False,
        skip_kernel_cache: bool = False,
    ) -> Iterator[tuple[T, Prediction]]:
        """Yields the tag and the prediction of each (tag, example), in order. The options are those of `run`."""
        temporal_filter = TemporalFilter()
        tagged_inputs = (((tag, example), example.inputs) for tag, example in examples)
        for (tag, example), logits in self.run(
            tagged_inputs, outputs or get_main_outputs(self.module), skip_kernel_cache=skip_kernel_cache
        ):
            prediction_inputs = example.prediction_inputs
            validate_finite(logits, "The model's prediction")
            if temporal_smoothing:
                assert isinstance(prediction_inputs.image, images.SourceImage)
                logits = temporal_filter.update(example.inputs, logits | {"pixels": prediction_inputs.image.pixels})
                prediction_inputs = dataclasses.replace(
                    prediction_inputs, denoised=cv2.convertScaleAbs(logits.pop("pixels"))
                )
            yield tag, Prediction(logits, prediction_inputs, self.preprocessing.size)

    def read_depth_input(
        self, image: np.ndarray, depth: images.Source | None, hha: images.Source | None, settings: DepthSettings
    ) -> Depth | np.ndarray | None:
        """Returns the depth map or HHA image of `image`, or None if the model takes neither."""
        if not self.preprocessing.depth:
            return None
        if hha is not None:
            hha_image = images.read_hha(hha)
            images.validate_orientation(hha_image.shape, image.shape, images.describe_source(hha))
            return hha_image
        if depth is None:
            raise SodError(MISSING_DEPTH_MESSAGE)
        measured = read_depth(depth, resolve_depth_settings(self.preprocessing.depth, settings))
        images.validate_orientation(measured.values.shape, image.shape, measured.name)
        return measured

    def prepare(self, image: np.ndarray, depth_input: Depth | np.ndarray | None = None) -> Inputs:
        """Returns the uint8 network inputs of one image, for `run`."""
        inputs = {"image": self.preprocessing.crop_and_resize(image)}
        if depth_input is not None:
            inputs["depth"] = self.preprocessing.encode_depth(depth_input, image.shape)
        return inputs

    def _read_and_report(
        self, image: images.Source, depth: images.Source | None, hha: images.Source | None, settings: DepthSettings
    ) -> tuple[None, Example]:
        example = self.read_example(image, depth, hha, settings)
        if example.prediction_inputs.depth and example.prediction_inputs.depth.is_flat:
            report_depth([], [example.prediction_inputs.depth.name])
        return None, example


def zip_depth[T, U](frames: Iterable[T], depth_sources: Iterable[U] | None) -> Iterator[tuple[T, U | None]]:
    """Pairs each item with its depth source, if there are any, and raises `SodError` if the lengths differ."""
    if depth_sources is None:
        yield from zip(frames, itertools.repeat(None))
        return
    missing: Any = object()
    for index, (frame, depth) in enumerate(itertools.zip_longest(frames, depth_sources, fillvalue=missing)):
        if frame is missing or depth is missing:
            shorter = "images" if frame is missing else "depth maps"
            raise SodError(f"Each image needs one depth map, but there are only {index} {shorter}.")
        yield frame, depth


def _validate_iterable(name: str, values: object) -> None:
    is_single_array = isinstance(values, np.ndarray) and (values.ndim < 3 or values.shape[2:] in ((1,), (3,), (4,)))
    if isinstance(values, str | bytes) or not isinstance(values, Iterable) or is_single_array:
        raise SodError(f"{name} must be an iterable of images, not one {type(values).__name__}. Use predict for one.")


def load(
    model: PathLike,
    *,
    dtype: str = "auto",
    size: int | None = None,
    batch_size: int | None = None,
    backbone: PathLike | None = None,
) -> Predictor:
    """Opens a model for prediction.

    Args:
        model: A shipped model ("rgb-small", "rgb-base" or "rgbd-small"), a workdir or a model file.
        dtype: "float32", "bfloat16" or "auto", the faster on this hardware.
        size: The side of the network's input, by default the training size. It is at least 32, and at most 640 or
            1.5 times the training size, whichever is larger, up to 1024.
        batch_size: The number of images per device in a batch. By default 4 on CPUs and 16 elsewhere.
        backbone: A directory with DINOv2's weights, which a shipped model otherwise downloads on first use.

    Returns:
        The model.

    Raises:
        SodError: If the model cannot be read or an argument is invalid.
    """
    validate_type("model", model, str | os.PathLike, "a name or a path")
    validate_type("dtype", dtype, str, '"auto", "float32" or "bfloat16"')
    validate_optional_paths(backbone=backbone)
    validate_type("batch_size", batch_size, numbers.Integral | None, "a positive integer")
    if batch_size is not None and batch_size < 1:
        raise SodError(f"batch_size must be a positive integer, not {batch_size}.")
    if size is not None and not (isinstance(size, numbers.Integral) and MIN_SIZE <= size <= MAX_SIZE):
        raise SodError(f"size (--size) must be an integer from {MIN_SIZE} to {MAX_SIZE}, not {size!r}.")
    stored = model_file.load_model(model, backbone)
    training_size = stored.preprocessing.size
    if size is not None and size > (size_limit := max(MAX_USEFUL_SIZE, training_size * 3 // 2)):
        raise SodError(
            f"size (--size) must be at most {size_limit} for a model trained at {training_size}, not {size}: a larger "
            "input loses parts of objects. Cut-outs are refined at the image's full resolution at any size."
        )
    preprocessing = dataclasses.replace(stored.preprocessing, size=int(size or training_size))
    resized = dataclasses.replace(stored, preprocessing=preprocessing)
    if preprocessing.size != training_size and stored.has_user_code:  # It may have learnt position embeddings.
        resized.validate_shapes(f"size={size} (--size) does not suit {model}, which was trained at {training_size} and")
    return Predictor(resized, dtype=dtype, batch_size=batch_size)
