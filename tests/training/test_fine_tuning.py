import flax.linen as nn
import jax
import numpy as np
import pytest

import sod_jax
from sod_jax import SodError
from sod_jax.backbones.discovery import BackboneInstance
from sod_jax.backbones.partition import partition_frozen
from sod_jax.data.preprocess import Preprocessing
from sod_jax.inference import model_file
from sod_jax.models import LeanNet
from sod_jax.training.config.resolution import resolve_config
from sod_jax.training.fine_tuning import load_initial_model, transfer_params
from sod_jax.training.methods import Batch, make_method
from tests.helpers import (
    assert_close,
    format_overrides,
    load_method,
    make_random_variables,
    read_metrics,
    run_command,
    sample_normal,
    save_image,
)

SMALL_LEAN = {"model.backbone": "vgg16", "model.width": 0.0625, "dtype": "float32"}


@pytest.mark.pretrained
def test_rgb_base_is_fine_tuned_as_rgb_small_is():
    small, base = (resolve_config(sod_jax.load_config(init=name, rgb="data")) for name in ("rgb-small", "rgb-base"))
    assert load_initial_model(make_method(base)).module_kwargs["backbone"] == base.model.backbone == "dinov2-base"
    base.update(init=small.init, size=small.size, model={"backbone": small.model.backbone})
    assert base.to_dict() == small.to_dict()


@pytest.mark.pretrained
def test_fine_tuning_a_shipped_model_gives_a_self_contained_file(scenes, tmp_path, monkeypatch):
    model, backbone = "rgb-small", "dinov2-small"
    overrides = format_overrides({"steps": 4, "size": 48, "log_every": 1, "dtype": "float32"})
    run_command("train", "--init", model, "--rgb", scenes / "train", "--workdir", tmp_path / "tuned", *overrides)
    initial = model_file.load_model(model)
    monkeypatch.setenv("SOD_JAX_BACKBONE", str(tmp_path / "absent"))
    tuned, backbones = model_file.load_model(tmp_path / "tuned"), {("trunk",): BackboneInstance(backbone)}
    (trainable, frozen), (before, pretrained) = (partition_frozen(x.params, backbones) for x in (tuned, initial))
    np.testing.assert_equal(frozen, pretrained)
    changes = jax.tree.map(lambda a, b: np.abs(a - b).max(), trainable, {name: before[name] for name in trainable})
    assert min(jax.tree.leaves(changes["trunk"])) > 0
    assert max(jax.tree.leaves(changes)) < 1e-3
    assert tuned.training_image_digests > initial.training_image_digests
    row = read_metrics(tmp_path / "tuned")[0]
    assert row["loss"] == pytest.approx(row["saliency"] + 0.4 * row["coarse"] + 3 * row["absolute"])
    assert tuned.module().outputs == ("saliency",)  # No depth was given, so any depth decoder is dropped.


@pytest.mark.parametrize(
    ("model", "overrides", "expected"),
    [("rgb-small", {}, 3), ("rgb-small", {"loss.absolute": "1"}, 1), ("rgbd-small", {}, 0)],
)
def test_fine_tuning_keeps_the_loss_that_a_shipped_model_was_trained_with(model, overrides, expected):
    assert sod_jax.load_config(None, overrides, init=model).loss.absolute == expected


@pytest.mark.slow
def test_a_depth_stream_starts_as_the_identity():
    image, fields = np.random.default_rng(0).normal(size=(1, 36, 50, 3)), {"backbone": "vgg16", "width": 1 / 16}
    rgb, rgbd = LeanNet(**fields), LeanNet(**fields, depth="input")
    rgb_variables = make_random_variables(rgb, (image,))
    variables = transfer_params(jax.jit(rgbd.init)(jax.random.key(0), image, image), rgb_variables)
    actual = jax.jit(rgbd.apply)(variables, image, -image).saliency
    np.testing.assert_allclose(actual, jax.jit(rgb.apply)(rgb_variables, image).saliency, atol=1e-5)
    assert actual.shape == (1, 36, 50, 1)
    assert np.ptp(actual) > 0.1


@pytest.mark.slow
@pytest.mark.parametrize(("config", "extra_term"), [("rgb_small", "depth"), ("rgbd_small", "sides")])
def test_the_shipped_models_configs_reduce_their_losses(config, extra_term, scenes, tmp_path):
    settings = {"weights": "random", "model.backbone": "vgg16", "model.width": 0.125, "size": 32}
    settings |= {"steps": 60, "optimizer.learning_rate": 3e-3, "loss.coarse": 0.5}
    data = ["--rgb", scenes / "train", "--rgbd", scenes / "more"]
    run_command("train", config, *data, "--workdir", tmp_path, *format_overrides(settings))
    first, *_, last = read_metrics(tmp_path)
    assert [term for term in ("saliency", "coarse", extra_term) if last[term] >= 0.9 * first[term]] == []
    loss = sod_jax.load_config(init=tmp_path).loss
    assert (loss.coarse, loss.absolute) == (0.5, 0)


@pytest.mark.slow
def test_rgbd_masks_adds_the_rgbd_stream_to_the_saliency_loss():
    method, with_masks = (load_method("rgb_small", SMALL_LEAN | {"rgbd_masks": value}) for value in (False, True))
    assert "mask" not in method.fields_by_stream["rgbd"]
    assert "mask" in with_masks.fields_by_stream["rgbd"]
    a, b = (Batch((sample_normal(i, 1, 32, 32, 3),), 1.0 * (sample_normal(i + 2, 1, 32, 32, 1) > i)) for i in range(2))
    params = {"network": make_random_variables(method.module, a.inputs)["params"]}
    depth = np.full((1, 32, 32, 1), 0.3)
    terms_a, terms_b = (
        jax.jit(method.losses)(params, {"rgb": batch, "rgbd": Batch(b.inputs, depth=depth)})[1] for batch in (a, b)
    )
    _, actual = jax.jit(with_masks.losses)(params, {"rgb": a, "rgbd": b._replace(depth=depth)})
    assert abs(terms_a["saliency"] - terms_b["saliency"]) > 0.01
    assert_close(actual, {name: (terms_a[name] + terms_b[name]) / 2 for name in terms_a})


@pytest.mark.slow
@pytest.mark.parametrize(("config", "weight"), [("rgb_small", 0), ("rgb_small_final", 3)])
def test_the_absolute_error_has_the_configs_weight(config, weight):
    method = load_method(config, SMALL_LEAN | {"model.depth": "none"})
    batch = Batch((sample_normal(0, 2, 32, 32, 3),), 1.0 * (sample_normal(1, 2, 32, 32, 1) > 0.5))
    output, variables = jax.jit(method.module.init_with_output)(jax.random.key(0), *batch.inputs)
    error = np.abs(1 / (1 + np.exp(-np.asarray(output.saliency))) - batch.mask).mean()
    losses, terms = jax.device_get(jax.jit(method.losses)({"network": variables["params"]}, {"rgb": batch}))
    assert losses["network"] == pytest.approx(terms["saliency"] + 0.4 * terms["coarse"] + weight * error, rel=1e-5)


def test_only_the_named_submodules_are_trained_and_preprocessing_is_kept(workdirs, scenes, tmp_path):
    overrides = ["--config.steps=1", "--config.only=fuse2,mixture"]
    run_command("train", "--init", workdirs("pcanet"), "--rgbd", scenes / "more", "--workdir", tmp_path, *overrides)
    before, after = model_file.load_model(workdirs("pcanet")), model_file.load_model(tmp_path)
    assert (after.module_kwargs, after.preprocessing) == (before.module_kwargs, before.preprocessing)
    changes = jax.tree.map(lambda a, b: np.abs(a - b).max(), after.params, before.params)
    assert max(jax.tree.leaves(changes)) < 1e-4
    assert {name for name, subtree in changes.items() if any(jax.tree.leaves(subtree))} == {"fuse2", "mixture"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["synergy_tiny", "--rgb", "more"], "is pcanet on vgg16, but the config trains synergy on vgg19"),
        (["pcanet_tiny"], r"Parameter \S+ has shape \(.*\) in the model of config.init"),
        (["--val", "train"], "the initial model was trained on"),
        (["--config.only=fuse1"], "Unknown submodule in config.only"),
    ],
)
def test_configs_that_do_not_fit_the_initial_model_are_rejected(arguments, message, workdirs, scenes, tmp_path):
    arguments = [scenes / argument if (scenes / argument).exists() else argument for argument in arguments]
    with pytest.raises(SodError, match=message):
        run_command("train", "--init", workdirs("pcanet"), "--rgbd", scenes / "more", "--workdir", tmp_path, *arguments)


@pytest.mark.usefixtures("restore_registries")
@pytest.mark.parametrize(("inverts_masks", "expected_step"), [(False, 2), (True, 0)])
def test_the_initial_model_is_the_one_to_beat(inverts_masks, expected_step, tmp_path):
    """The initial model finds bright regions. Training on masks of the dark ones makes it worse."""

    @sod_jax.register_network("net")
    class BrightnessNet(nn.Module):
        @nn.compact
        def __call__(self, image):
            return nn.Dense(1, name="head")(image)

    params = {"head": {"kernel": np.full((3, 1), 0.2, np.float32), "bias": np.zeros(1, np.float32)}}
    model_file.save_model(model_file.SavedModel("net", {}, params, Preprocessing(32)), tmp_path / "initial")
    for seed, name in enumerate(("train", "val")):
        image = np.random.default_rng(seed).integers(0, 256, (32, 32), np.uint8)
        image[8:24, 8:24] |= 192
        save_image(tmp_path / name / "RGB/a.png", np.stack([image] * 3, axis=-1))
        save_image(tmp_path / name / "GT/a.png", (image > 127) ^ (name == "train" and inverts_masks))
    settings = {"steps": 2, "checkpoint_every": 1, "optimizer.learning_rate": 0.1}
    arguments = ["train", "--init", tmp_path / "initial", "--rgb", tmp_path / "train", "--val", tmp_path / "val"]
    arguments += ["--workdir", tmp_path / "run", *format_overrides(settings | {"optimizer.warmup_steps": 0})]
    for _ in range(2):  # The second call finds the run complete.
        assert ("the initial model's weights" in run_command(*arguments)) == (expected_step == 0)
    saved, (first, *_, last) = model_file.load_model(tmp_path / "run"), read_metrics(tmp_path / "run")
    assert (first["step"], saved.step) == (0, expected_step)
    [key] = [key for key in first if key.endswith("/s_measure")]
    assert (last[key] > first[key]) == (expected_step > 0)
    assert np.array_equal(saved.params["head"]["kernel"], params["head"]["kernel"]) == (expected_step == 0)
