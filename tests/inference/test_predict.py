"""`load`, `predict`, `predict_batch` and the commands, on small real networks."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest
from PIL import Image

import sod_jax
from sod_jax import SodError
from sod_jax.data.synthetic import make_scene
from sod_jax.inference import model_file
from sod_jax.inference.files.file_prediction import predict_files
from sod_jax.inference.files.hha_conversion import hha, write_hha_files
from sod_jax.inference.predictor import Predictor
from tests.helpers import load_image, run_command, save_image, start_command, wait_for_exit
from tests.inference.stubs import RednessPredictor, draw_boxes, list_outputs

IMAGE, DEPTH, _ = make_scene(40)
DARK_DEPTH = (DEPTH // 32).astype(np.uint8)


@pytest.fixture(scope="module")
def pcanet(models):
    return sod_jax.load(models / "pcanet", dtype="float32")


@pytest.fixture(scope="module")
def synergy(models):
    return sod_jax.load(models / "synergy", dtype="float32")


@pytest.mark.slow
def test_the_command_saves_the_maps_of_the_python_api(models, synergy, dataset, tmp_path):
    output = tmp_path / "out"
    options = ["--model", models / "synergy", "--out", output, "--save=mask,cutout,overlay,depth", "--dtype=float32"]
    run_command("predict", dataset / "RGB", *options)
    for source in (IMAGE, Image.fromarray(IMAGE), dataset / "RGB/scene_0040.png"):
        prediction = synergy.predict(source)
        np.testing.assert_allclose(load_image(output / "scene_0040.png"), 255 * prediction.saliency, atol=0.501)
        np.testing.assert_allclose(load_image(output / "depth/scene_0040.png"), 255 * prediction.depth, atol=0.501)
    assert np.ptp(load_image(output / "scene_0040.png")) > 10
    assert np.abs(load_image(output / "cutout/scene_0040.png") - np.asarray(prediction.cutout(), int)).mean() < 0.1
    expected = IMAGE + 0.55 * prediction.saliency[..., None] * (np.array([255, 64, 32]) - IMAGE)
    np.testing.assert_allclose(load_image(output / "overlay/scene_0040.png"), expected, atol=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pcanet", "synergy"])
def test_a_model_runs_at_another_size(name, models, dataset, tmp_path):
    options = ["--depth", dataset / "depth", "--model", models / name, "--out", tmp_path / "out", "--dtype=float32"]
    run_command("predict", dataset / "RGB/scene_0040.png", *options, "--size=75")
    model = model_file.load_model(models / name)
    model = dataclasses.replace(model, preprocessing=dataclasses.replace(model.preprocessing, size=75))
    expected = Predictor(model, dtype="float32").predict(IMAGE, DEPTH if name == "pcanet" else None).saliency
    np.testing.assert_allclose(load_image(tmp_path / "out/scene_0040.png"), 255 * expected, atol=0.6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *[({"size": size}, "from 32 to 1024") for size in (0, 31, 1025, 64.5, "64", True, [64])],
        ({"size": 641}, "at most 640"),
        *[({"batch_size": count}, "batch_size must be a positive integer") for count in (0, -1, 2.5, "2", True)],
        ({"dtype": np.float32}, "dtype must be"),
        ({"dtype": "float16"}, "Unknown dtype"),
        ({"backbone": 3}, "backbone must be a path"),
        ({"model": None}, "model must be"),
        ({"model": "absent"}, "does not exist"),
    ],
)
def test_load_rejects_invalid_arguments(arguments, message, models):
    with pytest.raises(SodError, match=message):
        sod_jax.load(**{"model": models / "pcanet", **arguments})


def test_the_size_limit_grows_with_the_training_size(models, tmp_path):
    model = model_file.load_model(models / "pcanet")
    preprocessing = dataclasses.replace(model.preprocessing, size=512)
    model_file.save_model(dataclasses.replace(model, preprocessing=preprocessing), tmp_path / "model")
    assert sod_jax.load(tmp_path / "model", size=768).preprocessing.size == 768
    with pytest.raises(SodError, match="at most 768"):
        sod_jax.load(tmp_path / "model", size=769)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("synergy", {"depth": DEPTH}, "RGB alone, so it cannot use depth"),
        ("synergy", {"hha": IMAGE}, "cannot use hha"),
        ("synergy", {"depth_kind": "metric"}, "cannot use depth_kind"),
        ("synergy", {"depth_scale": 1000}, "cannot use depth_scale"),
        ("synergy", {"intrinsics": (1, 1, 1, 1)}, "cannot use intrinsics"),
        ("synergy", {"image": None}, "NoneType"),
        ("synergy", {"image": {"a": 1}}, "dict"),
        ("pcanet", {"depth": DEPTH, "hha": IMAGE}, "cannot use depth"),
        ("pcanet", {"hha": IMAGE, "depth_scale": 1000}, "cannot use depth_scale"),
        ("pcanet", {}, "rgb-small"),
        ("pcanet", {"depth": DEPTH.T}, "swapped"),
        ("pcanet", {"depth": DARK_DEPTH}, "depth-kind"),
        ("pcanet", {"depth": DARK_DEPTH, "depth_kind": "unsigned"}, "Unknown depth.kind"),
    ],
)
def test_predict_rejects_invalid_and_unused_arguments(name, arguments, message, request):
    with pytest.raises(SodError, match=message):
        request.getfixturevalue(name).predict(**{"image": IMAGE, **arguments})


def test_an_exif_rotation_is_applied(tmp_path):
    exif, image = Image.Exif(), draw_boxes((10, 20, 50, 60))
    exif[0x0112] = 6
    actual = RednessPredictor().predict(save_image(tmp_path / "a.png", np.rot90(image), exif=exif))
    expected = RednessPredictor().predict(image)
    np.testing.assert_array_equal(actual.saliency, expected.saliency)
    np.testing.assert_array_equal(actual.cutout(), expected.cutout())


def test_flat_depth_is_reported_by_name(tmp_path, caplog):
    RednessPredictor("unsigned").predict(IMAGE, save_image(tmp_path / "blank.png", 0 * DEPTH))
    assert "blank.png" in caplog.text


@pytest.mark.slow
def test_every_form_of_depth_gives_the_same_map(pcanet, dataset, tmp_path):
    expected = pcanet.predict(IMAGE, DEPTH).saliency
    assert np.abs(pcanet.predict(IMAGE, DEPTH[::-1]).saliency - expected).max() > 0.02
    run_command("hha", dataset / "depth", "--out", tmp_path / "hha")
    np.testing.assert_array_equal(load_image(tmp_path / "hha/scene_0040.png"), hha(DEPTH))
    for arguments in (
        {"depth": DEPTH / 1000},
        {"depth": DEPTH * 5, "depth_scale": 5000},
        {"hha": tmp_path / "hha/scene_0040.png"},
    ):
        np.testing.assert_allclose(pcanet.predict(IMAGE, **arguments).saliency, expected, atol=0.01)
    near_dark = pcanet.predict(IMAGE, DARK_DEPTH, depth_kind="near-dark")
    near_bright = pcanet.predict(IMAGE, 255 - DARK_DEPTH, depth_kind="near-bright")
    np.testing.assert_allclose(near_dark.saliency, near_bright.saliency, atol=0.002)
    assert pcanet.predict(IMAGE, DEPTH[::2, 16:-16:2]).saliency.shape == IMAGE.shape[:2]


@pytest.mark.slow
def test_predict_batch_equals_predict_on_images_of_mixed_sizes(synergy, tmp_path):
    sources = [make_scene(seed, 40 + seed % 31, 90 - seed % 47)[0] for seed in range(201)]  # The last batch is padded.
    sources[::3] = [save_image(tmp_path / f"{index}.png", image) for index, image in enumerate(sources[::3])]
    for source, actual in zip(sources, synergy.predict_batch(iter(sources)), strict=True):
        expected = synergy.predict(source)
        np.testing.assert_allclose(actual.saliency, expected.saliency, atol=1e-5)
        np.testing.assert_allclose(actual.depth, expected.depth, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["depths", "hhas"])
def test_predict_batch_pairs_depth_in_order(name, pcanet):
    images, depths, _ = zip(*map(make_scene, range(4)), strict=True)
    depths = list(map(hha, depths)) if name == "hhas" else depths
    for image, depth, actual in zip(images, depths, pcanet.predict_batch(images, **{name: depths}), strict=True):
        np.testing.assert_allclose(actual.saliency, pcanet.predict(image, **{name[:-1]: depth}).saliency, atol=1e-5)


def test_predict_batch_is_lazy_and_tolerates_a_reused_buffer():
    def generate_frames():
        buffer = draw_boxes()
        for index in itertools.count():
            buffer[:] = draw_boxes((10 + 8 * index, 20, 50 + 8 * index, 60))
            yield buffer

    predictions = list(itertools.islice(RednessPredictor().predict_batch(generate_frames()), 3))
    assert [prediction.objects()[0]["box"][0] for prediction in predictions] == [10, 18, 26]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"images": "a.png"}, "images must be an iterable"),
        ({"images": IMAGE}, "images must be an iterable"),
        ({"images": None}, "images must be an iterable"),
        ({"depths": DEPTH}, "depths must be an iterable"),
        ({"depths": [DEPTH]}, "only 1 depth maps"),
        ({"depths": [DEPTH] * 3}, "only 2 images"),
        ({"depths": [DEPTH, None]}, "needs a depth map"),
        ({"temporal_smoothing": "yes"}, "temporal_smoothing must be True or False"),
    ],
)
def test_predict_batch_rejects_invalid_arguments(arguments, message):
    with pytest.raises(SodError, match=message):
        list(RednessPredictor("unsigned").predict_batch(**{"images": [IMAGE] * 2, "depths": [DEPTH] * 2, **arguments}))


@pytest.mark.slow
@pytest.mark.multiprocess
def test_the_command_names_a_truncated_file_and_finishes_the_others(models, dataset, tmp_path):
    corrupt_path = dataset / "RGB/scene_0041.png"
    corrupt_path.write_bytes(corrupt_path.read_bytes()[:900])
    save_image(dataset / "depth/scene_0042.png", 0 * DEPTH)
    options = ["--model", models / "pcanet", "--depth", dataset / "depth", "--out", tmp_path / "out"]
    output = wait_for_exit(start_command("predict", dataset / "RGB", *options), code=1)
    assert "scene_0041.png cannot be read" in output
    assert "Traceback" not in output
    assert "distance in millimetres" in output
    assert f"wholly missing in: {dataset}/depth/scene_0042.png" in output
    assert list_outputs(tmp_path / "out") == ["scene_0040.png", "scene_0042.png"]


@pytest.mark.parametrize(("kind", "message"), [("depth", "does not predict depth"), ("attention", "no attention")])
def test_an_output_that_the_network_lacks_is_rejected(kind, message, pcanet, dataset, tmp_path):
    with pytest.raises(SodError, match=message):
        predict_files(dataset / "RGB", tmp_path / "out", model=pcanet, depth=dataset / "depth", save=kind)


@pytest.mark.slow
def test_attention_maps_are_saved_per_module_and_scaled_to_their_maximum(synergy, dataset, tmp_path):
    predict_files(dataset / "RGB/scene_0040.png", tmp_path / "out", model=synergy, save="attention")
    names = synergy.attention_outputs
    assert list_outputs(tmp_path / "out") == sorted(f"{name}/scene_0040.png" for name in names)
    [(_, weights)] = synergy.runner.run([(None, synergy.read_example(IMAGE, {}).inputs)], names)
    for name in names:
        expected = np.asarray(jax.image.resize(weights[name], IMAGE.shape[:2], "linear"))
        actual = load_image(tmp_path / "out" / name / "scene_0040.png")
        np.testing.assert_allclose(actual, 255 * expected / expected.max(), atol=1)


@pytest.mark.slow
def test_hha_replaces_foreign_files_only_with_overwrite(dataset):
    expected = (dataset / "GT/scene_0040.png").read_bytes()
    with pytest.raises(SodError, match="--overwrite"):
        write_hha_files(dataset / "depth", dataset / "GT")
    assert (dataset / "GT/scene_0040.png").read_bytes() == expected
    run_command("hha", dataset / "depth", "--out", dataset / "GT", "--overwrite")
    assert load_image(dataset / "GT/scene_0040.png").shape == IMAGE.shape
    with pytest.raises(SodError, match="overwrite the inputs"):
        write_hha_files(dataset / "depth", dataset / "depth", overwrite=True)


@pytest.mark.slow
def test_a_model_is_differentiable(synergy):
    [image] = synergy.preprocessing.normalize({"image": synergy.read_example(IMAGE, {}).inputs["image"][None]})

    @jax.jit
    @jax.value_and_grad
    def compute_mean_logit(scale):
        return synergy.module.apply({"params": synergy.params}, scale * image).saliency.mean()

    expected = (compute_mean_logit(1.01)[0] - compute_mean_logit(0.99)[0]) / 0.02
    np.testing.assert_allclose(compute_mean_logit(1.0)[1], expected, rtol=0.05)
