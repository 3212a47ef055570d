"""Writing a model as one file for use elsewhere."""

import functools
import importlib.util
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sod_jax.data.modalities import MODALITIES, list_other_modalities
from sod_jax.data.preprocess import InputFormat, Preprocessing
from sod_jax.errors import SodError, format_list, make_unknown_name_error
from sod_jax.exporting.verification import Arrays, verify_export
from sod_jax.inference import model_file
from sod_jax.inference.forward import forward
from sod_jax.inference.loading import load_model_at_size, validate_size
from sod_jax.inference.model_file import SavedModel
from sod_jax.inference.outputs import ONNX_OUTPUT_PREFIX, list_main_outputs
from sod_jax.io.arguments import parse_output_path
from sod_jax.io.files import File
from sod_jax.io.output_checks import OutputWriter
from sod_jax.models.contract import wrap_user_errors
from sod_jax.nn import resize

MAX_FLOAT32_CHECK_BYTES = 2_000_000_000  # An ONNX file is limited to 2 GiB.


def make_standalone_function(model: SavedModel) -> Callable[..., dict[str, jax.Array]]:
    """Returns the float32 network with its weights as constants.

    It takes a uint8 [B, size, size, 3] array for each of the network's inputs, and returns probabilities
    [B, size, size] by name: "saliency", and each output whose target is not the mask.
    """
    network, size = model.module(jnp.float32), model.preprocessing.size
    outputs, variables = list_main_outputs(network.targets), model.merge_adapters()

    def predict(*inputs: jax.Array) -> dict[str, jax.Array]:
        batch = dict(zip(network.inputs, inputs, strict=True))
        hint = " Use the batch size in shapes and arithmetic only, not in Python's range or if."
        with wrap_user_errors(f"The network '{model.network}'", "with a symbolic batch size", hint):
            logits = forward(network, model.preprocessing, outputs, None, variables, batch)
        return {name: jax.nn.sigmoid(resize(x[..., None], (size, size))[..., 0]) for name, x in logits.items()}

    return predict


def _make_input_types(model: SavedModel) -> dict[str, jax.ShapeDtypeStruct]:
    size = model.preprocessing.size
    shape = (*jax.export.symbolic_shape("batch"), size, size, 3)
    return dict.fromkeys(model.module().inputs, jax.ShapeDtypeStruct(shape, jnp.uint8))


def serialize_stablehlo(model: SavedModel) -> bytes:
    """Returns `make_standalone_function` as StableHLO for CPUs, GPUs and TPUs, with a symbolic batch size."""
    exporter = jax.export.export(jax.jit(make_standalone_function(model)), platforms=("cpu", "cuda", "tpu"))
    # Each operation would otherwise record its traceback, with the absolute paths of the source files.
    traceback_limit = jax.config.values["jax_traceback_in_locations_limit"]
    jax.config.update("jax_traceback_in_locations_limit", 0)
    try:
        return bytes(exporter(*_make_input_types(model).values()).serialize())
    finally:
        jax.config.update("jax_traceback_in_locations_limit", traceback_limit)


def serialize_onnx(model: SavedModel, *, int8: bool = False, outputs: Sequence[str] | None = None) -> bytes:
    """Returns `make_standalone_function` as an ONNX model with a dynamic batch size, and its preprocessing."""
    if not all(map(importlib.util.find_spec, ["onnx", "onnxruntime"])):
        raise SodError("Exporting to ONNX needs onnx and onnxruntime. Install them with: pip install 'sod-jax[onnx]'")
    from sod_jax.exporting.onnx.conversion import convert_function

    predict, outputs = make_standalone_function(model), outputs or list_main_outputs(model.module().targets)
    with wrap_user_errors(f"The network '{model.network}'", "to convert to ONNX"):
        return convert_function(
            lambda *inputs: list(map(predict(*inputs).__getitem__, outputs)),
            _make_input_types(model),
            [ONNX_OUTPUT_PREFIX + name if name in MODALITIES else name for name in outputs],
            metadata={
                "network": model.network,
                "preprocessing": json.dumps(_describe_preprocessing(model.preprocessing)),
                "test_sets": json.dumps(model.named_test_sets),
                "training_images": " ".join(sorted(model.training_image_digests)),
            },
            int8=int8,
        ).SerializeToString()


def _describe_preprocessing(preprocessing: Preprocessing) -> dict[str, Any]:
    """Returns the size, and each other modality's encoding, or None if the model does not take it, and means."""
    description: dict[str, Any] = {"size": preprocessing.size, "channels": "RGB", "resize": "bilinear"}
    formats = {item.modality: item for item in preprocessing.formats}
    for name in sorted(list_other_modalities()):
        mean = formats.get(name, InputFormat.create(name)).mean
        description |= {name: preprocessing.encodings.get(name), f"{name}_mean": mean}
    return description


def _export_stablehlo(model: SavedModel) -> bytes:
    content = serialize_stablehlo(model)
    verify_export(model, lambda batch: jax.export.deserialize(bytearray(content)).call(*batch.values()))
    return content


def _export_onnx(model: SavedModel, *, int8: bool = False) -> bytes:
    content = serialize_onnx(model, int8=int8)
    # Quantisation error would hide a small fault of the conversion, so the float32 graph is checked too, if it fits.
    if int8 and sum(x.nbytes for x in jax.tree.leaves(model.variables)) < MAX_FLOAT32_CHECK_BYTES:
        _export_onnx(model)

    def run_onnx(batch: Arrays) -> Arrays:
        import onnxruntime

        maps = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"]).run(None, batch)
        return dict(zip(list_main_outputs(model.module().targets), maps, strict=True))

    verify_export(model, run_onnx, is_quantized=int8)
    return content


class ExportFormat(NamedTuple):
    suffix: str
    serialize: Callable[[SavedModel], bytes]


# The first format with a file's suffix is its default.
FORMATS = {
    "safetensors": ExportFormat(".safetensors", model_file.serialize_model),
    "compact": ExportFormat(".safetensors", lambda model: model_file.serialize_model(model, compact=True)),
    "stablehlo": ExportFormat(".stablehlo", _export_stablehlo),
    "onnx": ExportFormat(".onnx", _export_onnx),
    "onnx-int8": ExportFormat(".onnx", functools.partial(_export_onnx, int8=True)),
}


def export(
    model: str | os.PathLike[str],
    output_path: str | os.PathLike[str],
    *,
    format: str | None = None,
    size: int | None = None,
    overwrite: bool = False,
) -> Path:
    """Writes a model as one file. ONNX and StableHLO are first run on a batch, and compared with `predict`.

    Args:
        model: A shipped model's name, a workdir or a model file.
        output_path: The local file to write. Its suffix, if it has one, must be that of the format.
        format: "safetensors" for a self-contained model file, "compact" for one in float16 without a frozen
            backbone's weights, "stablehlo", "onnx", or "onnx-int8" for ONNX with quantised weights. By default it
            follows the suffix.
        size: The side of the exported network's input, within the limits of `load`. By default the training size.
        overwrite: Whether to replace a file that sod-jax did not write.

    Returns:
        The path of the file.

    Raises:
        SodError: The model cannot be loaded, the suffix is that of another format, the file may not be replaced, the
            network cannot be converted, or its export differs from `predict`. No file is written then.
    """
    path = parse_output_path("output_path", output_path)
    validate_size(size)
    if format is not None and format not in list(FORMATS):
        raise make_unknown_name_error("format", str(format), FORMATS)
    candidates = [FORMATS[format]] if format else list(FORMATS.values())
    if not (matches := [candidate for candidate in candidates if path.suffix.lower() in ("", candidate.suffix)]):
        suffixes = format_list(dict.fromkeys(candidate.suffix for candidate in candidates))
        raise SodError(f"output_path (--out) ends in {path.suffix}, which is not the format's suffix. Use: {suffixes}.")
    with OutputWriter([path], [File.from_path(model_file.resolve_model_path(model))], overwrite=overwrite) as writer:
        writer.write(path, matches[0].serialize(load_model_at_size(model, size)))
    return path
