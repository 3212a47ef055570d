"""A modality, a target and a backbone family, each registered from outside the package, in every command."""

import contextlib
import json
import runpy
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import pytest
import safetensors.numpy

import sod_jax
from sod_jax import SodError
from sod_jax.backbones import BackboneInstance, make_backbone
from sod_jax.backbones.weights import load_pretrained_backbones
from sod_jax.data.pipeline.streams import make_batch_iterator
from sod_jax.data.synthetic import make_scene
from sod_jax.training.inputs import open_training_data
from tests.helpers import format_overrides, load_image, load_method, run_command, sample_normal, save_image

SETTINGS = {"network": "fused", "size": 64, "weights": "random", "steps": 60, "optimizer.learning_rate": 0.03}


@pytest.fixture(autouse=True)
def register_plugin(restore_registries, tmp_path, monkeypatch):
    runpy.run_path(Path(__file__).with_name("plugin.py"))
    monkeypatch.chdir(tmp_path)


def write_dataset(directory, seeds):
    """Only the 12-bit infrared map shows the object."""
    for seed in seeds:
        mask = make_scene(seed)[2]
        save_image(
            Path(directory, f"RGB/{seed}.png"), np.random.default_rng(seed).integers(99, 110, (96, 128, 3), np.uint8)
        )
        save_image(Path(directory, f"NIR/{seed}.png"), np.where(mask, 3200, 800).astype(np.uint16))
        save_image(Path(directory, f"GT/{seed}.png"), mask)


@pytest.mark.slow
def test_the_plugin_prepares_trains_predicts_scores_and_exports():
    write_dataset("train", range(8))
    write_dataset("test", range(8, 10))
    assert "infrared" in run_command("prepare", "infrared_scenes", "--source", "train")
    settings = format_overrides(SETTINGS | {"infrared_input": "inverse"})
    run_command("train", "supervised", "--rgb", "infrared_scenes:train", "--workdir", "run", *settings)

    run_command(
        "predict", "test/RGB", "--infrared", "test/NIR", "--model", "run", "--out", "maps", "--save", "mask,rest"
    )
    is_object, saved_map = load_image("test/GT/8.png") > 127, load_image("maps/8.png")
    assert np.mean((saved_map > 127) == is_object) > 0.98
    assert np.mean((load_image("maps/rest/8.png") > 127) != is_object) > 0.98
    model = sod_jax.load("run")
    [prediction] = model.predict_batch(["test/RGB/8.png"], infrared=[load_image("test/NIR/8.png")])
    np.testing.assert_allclose(prediction.mask(), saved_map, atol=1)
    [row] = sod_jax.evaluate("run", "test").rows
    assert row["mae"] == pytest.approx(
        sod_jax.evaluate(predictions="maps", ground_truth="test/GT").rows[0]["mae"], abs=1e-4
    )

    image, infrared = (np.ascontiguousarray(load_image(f"test/{name}/8.png")[16:80, 32:96]) for name in ("RGB", "NIR"))
    inputs = {"image": image[None], "infrared": np.dstack([255 - infrared // 16] * 3).astype(np.uint8)[None]}
    np.testing.assert_array_equal(
        model.preprocessing.read_input("infrared", (64, 64), infrared=infrared), inputs["infrared"][0]
    )
    session = onnxruntime.InferenceSession(sod_jax.export("run", "model.onnx"))
    assert json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])["infrared"] == "inverse"
    stablehlo = jax.export.deserialize(bytearray(sod_jax.export("run", "model.stablehlo").read_bytes()))
    onnx_maps = dict(zip(("saliency", "rest"), session.run(["saliency", "rest"], inputs), strict=True))
    for name, actual in [*onnx_maps.items(), *stablehlo.call(*inputs.values()).items()]:
        np.testing.assert_allclose(actual[0], model.predict(image, infrared=infrared).get_map(name), atol=1e-4)

    with pytest.raises(SodError, match=r"needs the input infrared \(--infrared\)"):
        model.predict(image)
    with pytest.raises(SodError, match="takes image, infrared, so it cannot use infared"):
        model.predict(image, infared=infrared)
    save_image(Path("train/NIR/0.png"), load_image("train/NIR/1.png"))
    with pytest.raises(SodError, match=r"content_digests\.rgb\.infrared"):
        run_command("train", "supervised", "--rgb", "train", "--workdir", "run", *settings)


@pytest.mark.multiprocess
def test_worker_processes_encode_and_augment_the_modality():
    write_dataset("train", range(4))
    overrides = {"data.rgb": "train", "batch_size": 32, "augment.infrared_drop": 0.5}
    streams = open_training_data(load_method("supervised", SETTINGS | overrides)).streams
    with contextlib.closing(make_batch_iterator(streams, range(1), worker_count=1, use_processes=True)) as batches:
        batch = next(batches)["rgb"]
    is_kept = batch["infrared"].any(axis=(1, 2, 3))
    assert 8 < is_kept.sum() < 24
    np.testing.assert_allclose(batch["infrared"][is_kept][..., :1], 50 + batch["mask"][is_kept] / 255 * 150, atol=1.5)


def test_a_run_does_not_record_the_modalities_and_targets_that_it_does_not_use(scenes):
    from sod_jax.training.config.recording import get_workdir_settings

    settings = get_workdir_settings(
        load_method("supervised", {"network": "lean", "model.backbone": "vgg16", "size": 32})
    )
    assert [key for key in settings if "infrared" in key or "background" in key] == []


def test_a_family_gets_its_own_weights_normalisation_and_a_stem():
    module, pixels = make_backbone("patches6", last=4), np.random.default_rng(0).random((1, 8, 12, 3), np.float32)
    assert module.describe_levels() == {2: (2, 16), 3: (4, 6), 4: (8, 6)}
    image = (pixels - np.float32([0.485, 0.456, 0.406])) / np.float32([0.229, 0.224, 0.225])
    tensors = {"stages.0.conv.weight": sample_normal(0, 6, 3, 4, 4), "stages.0.conv.bias": sample_normal(1, 6)}
    safetensors.numpy.save_file(tensors, "patches.safetensors")
    module = make_backbone("patches6", last=3)
    params = dict.fromkeys("ab", module.init(jax.random.key(0), image)["params"])
    backbones = dict.fromkeys([("a",), ("b",)], BackboneInstance("patches6"))
    loaded = load_pretrained_backbones(params, backbones, "a=patches.safetensors,patches6=random")

    patches = (2 * pixels - 1).reshape(2, 4, 3, 4, 3)
    expected = np.einsum("hywxc,dcyx->hwd", patches, tensors["stages.0.conv.weight"]) + tensors["stages.0.conv.bias"]
    np.testing.assert_allclose(module.apply({"params": loaded["a"]}, image)[3][0], expected, atol=1e-4)
    np.testing.assert_equal(jax.device_get(loaded["b"]), jax.device_get(params["b"]))
    with pytest.raises(SodError, match=r"Unknown backbone in config\.weights 'c'"):
        load_pretrained_backbones(params, backbones, "c=random")


@pytest.mark.parametrize("name", ["depth", "hha", "mask", "Thermal", "depth_kind", 3])
def test_a_modality_cannot_take_a_reserved_name(name):
    with pytest.raises(SodError, match="reserved"):
        sod_jax.register_modality(name)


@pytest.mark.parametrize(
    ("targets", "message"), [({"a": "backgrund"}, "Did you mean 'background'"), ({"saliency": None}, "other than")]
)
def test_invalid_targets_are_rejected(targets, message):
    with pytest.raises(SodError, match=message):
        sod_jax.register_network("net", targets=targets)
