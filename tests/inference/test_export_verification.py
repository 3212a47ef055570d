"""`export` writes only files that compute what `predict` does, and that can be used elsewhere."""

import dataclasses
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from jax import lax

import sod_jax
from sod_jax import SodError
from sod_jax.data.preprocess import Preprocessing
from sod_jax.data.synthetic import make_scene
from sod_jax.exporting.onnx import elementwise
from sod_jax.exporting.verification import verify_export
from sod_jax.inference import model_file
from sod_jax.models.base import init_variables
from sod_jax.models.registry import NETWORKS
from tests.helpers import REPOSITORY, run_command
from tests.inference.test_export import SIZE, save_random_model

FORMATS = {"onnx": "model.onnx", "onnx-int8": "model.onnx", "stablehlo": "model.stablehlo"}


@pytest.fixture
def export_function(tmp_path, restore_registries):
    """export_function(function, format) exports a network that applies `function` to a dense layer's 4 channels."""

    def export(function, format="onnx"):
        @sod_jax.register_network("stub")
        class StubNet(nn.Module):
            @nn.compact
            def __call__(self, image):
                return function(nn.Dense(4)(image))[..., :1]

        model = model_file.SavedModel("stub", {}, {}, Preprocessing(SIZE))
        params = init_variables(model.module(), SIZE)["params"]
        model_file.save_model(dataclasses.replace(model, params=params), tmp_path / "stub.safetensors")
        return sod_jax.export(tmp_path / "stub.safetensors", tmp_path / "out" / FORMATS[format], format=format)

    return export


@pytest.mark.parametrize("format", ["onnx", "onnx-int8"])
@pytest.mark.parametrize(
    ("op_type", "message"),
    [("Cos", "differs from predict in saliency"), ("Log", "the export gives NaN"), ("Not", "fails on a batch of 3")],
)
def test_wrong_conversion_leaves_no_file(op_type, message, format, export_function, tmp_path, monkeypatch):
    monkeypatch.setitem(elementwise.OP_TYPES, "sin", op_type)
    with pytest.raises(SodError, match=message):
        export_function(jnp.sin, format)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("format", FORMATS)
def test_difference_at_the_border_keeps_the_previous_file(format, export_function, tmp_path):
    def shift_rows_in_export(x):
        return x.at[:, :2].add(5.0 * jax.export.is_symbolic_dim(x.shape[0]))

    path = export_function(jnp.sin, format)
    content = path.read_bytes()
    del NETWORKS["stub"]
    with pytest.raises(SodError, match="differs from predict"):
        export_function(shift_rows_in_export, format)
    assert path.read_bytes() == content


def test_large_quantization_error_is_rejected(tmp_path, monkeypatch, restore_registries):
    monkeypatch.setattr("sod_jax.exporting.onnx.quantization.STORED_WEIGHT_LIMIT", 0.4)  # Every weight becomes 0.
    monkeypatch.setattr("sod_jax.exporting.onnx.quantization.MIN_QUANTIZED_SIZE", 1)
    with pytest.raises(SodError, match=r'differs from predict.*"onnx" or "safetensors"'):
        sod_jax.export(save_random_model(tmp_path, "small_nnx"), tmp_path / "model.onnx", format="onnx-int8")


def test_wrong_shape_is_rejected(tmp_path, restore_registries):
    model = model_file.load_model(save_random_model(tmp_path, "small_nnx"))
    with pytest.raises(SodError, match=r"shape \(15, 32, 32\), instead of \(3, 32, 32\)"):
        verify_export(model, lambda batch: {"saliency": np.zeros((15, SIZE, SIZE), np.float32)})


@pytest.mark.parametrize("format", FORMATS)
def test_network_with_a_fixed_bfloat16_layer_is_accepted(format, export_function):
    assert export_function(lambda x: jnp.float32(jnp.sin(4 * x.astype(jnp.bfloat16))) * 3, format).exists()


def test_failure_of_the_converter_is_reported(export_function):
    with pytest.raises(SodError, match="'stub' fails to convert to ONNX"):
        export_function(lambda x: lax.cummax(x, 0))


@pytest.mark.parametrize("mode", ["edge", "mean"])
def test_padded_network_gives_one_map_for_each_image(mode, export_function, tmp_path):
    path = export_function(lambda x: nn.avg_pool(jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), mode), (3, 3)))
    images = np.random.default_rng(0).integers(0, 256, (5, SIZE, SIZE, 3), np.uint8)
    predictions = sod_jax.load(tmp_path / "stub.safetensors", dtype="float32").predict_batch(images)
    [actual] = onnxruntime.InferenceSession(path).run(None, {"image": images})
    np.testing.assert_allclose(actual, np.stack([x.saliency for x in predictions]), atol=1e-5, strict=True)


@pytest.mark.parametrize("format", ["onnx", "onnx-int8"])
def test_onnx_has_the_versions_that_older_runtimes_load(format, export_function):
    model = onnx.load(export_function(nn.gelu, format))
    assert model.ir_version == 9
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 20)]


@pytest.mark.parametrize("format", FORMATS)
def test_export_has_no_local_path(format, export_function, tmp_path):
    content = export_function(lambda x: lax.cond(x.sum() > 0, nn.gelu, nn.relu, x), format).read_bytes()
    assert [text for text in (REPOSITORY, tmp_path, sys.prefix, ".py") if str(text).encode() in content] == []
    assert __file__ in jax.jit(lambda x: x + 1).lower(1).as_text(debug_info=True)


@pytest.mark.parametrize("name", ["linen", "two_stream"])  # They take HHA and relative depth.
def test_depth_input_of_an_array_gives_the_map_of_predict(name, tmp_path, restore_registries):
    model_path = save_random_model(tmp_path, name)
    run_command("export", model_path, "--out", tmp_path / "model.onnx")
    model, (image, depth, _) = sod_jax.load(model_path, dtype="float32"), make_scene(0, SIZE, SIZE)
    inputs = {"image": image[None], "depth": model.preprocessing.depth_input(depth, image.shape)[None]}
    [[saliency]] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["saliency"], inputs)
    np.testing.assert_allclose(saliency, model.predict(image, depth).saliency, rtol=0, atol=1e-4)
