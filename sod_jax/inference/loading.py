"""Opening a model for prediction."""

import dataclasses
import numbers
import os
from typing import TYPE_CHECKING

from sod_jax.data.preprocess import MIN_SIZE
from sod_jax.errors import SodError, reject_unused_arguments
from sod_jax.inference.onnx_runner import is_onnx_path, load_onnx_model
from sod_jax.inference.predictor import Predictor
from sod_jax.io.arguments import PathLike, validate_optional_paths, validate_type

if TYPE_CHECKING:
    from sod_jax.inference.model_file import SavedModel

MAX_SIZE = 1024
MAX_USEFUL_SIZE = 640  # Above it, rgb-small gains nothing and begins to lose parts of objects.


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
        model: A shipped model ("rgb-small", "rgb-base" or "rgbd-small"), a workdir, a model file, or a `.onnx` file
            from `export`. ONNX Runtime runs that on the CPU, one image at a time and at its exported size.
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
    validate_size(size)
    if is_onnx_path(model):
        exported = load_onnx_model(model)
        reject_unused_arguments(
            f"{model} runs one float32 image of {exported.preprocessing.size} pixels at a time, with its own weights",
            dtype=None if dtype in ("auto", "float32") else dtype,
            size=None if size == exported.preprocessing.size else size,
            batch_size=None if batch_size == 1 else batch_size,
            backbone=backbone,
        )
        return Predictor(exported)
    return Predictor(load_model_at_size(model, size, backbone), dtype=dtype, batch_size=batch_size)


def validate_size(size: int | None) -> None:
    """Rejects an input size that no model takes."""
    if size is not None and not (isinstance(size, numbers.Integral) and MIN_SIZE <= size <= MAX_SIZE):
        raise SodError(f"size (--size) must be an integer from {MIN_SIZE} to {MAX_SIZE}, not {size!r}.")


def load_model_at_size(model: PathLike, size: int | None, backbone: PathLike | None = None) -> SavedModel:
    """Reads a model file, and sets its input size unless `size` is None."""
    from sod_jax.inference import model_file  # It imports JAX.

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
    return resized
