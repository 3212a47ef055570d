"""A user's own network on the `supervised` config."""

import runpy
import shutil
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pytest
import safetensors.numpy

import sod_jax
from sod_jax import SodError
from sod_jax.data.synthetic import make_scene
from sod_jax.inference.model_file import load_model
from tests import helpers
from tests.helpers import format_overrides, read_latest_checkpoint, read_metrics, start_command, wait_for_exit

NETWORKS_FILE = Path(__file__).with_name("user_networks.py")
SETTINGS = {"size": 32, "steps": 4, "log_every": 1, "optimizer.name": "sgd", "optimizer.learning_rate": 0.1}
SETTINGS |= {"optimizer.schedule": "constant", "optimizer.warmup_steps": 0, "dtype": "float32"}


@pytest.fixture(autouse=True)
def user_classes(restore_registries):
    return runpy.run_path(NETWORKS_FILE)


@pytest.fixture
def train(scenes, tmp_path):
    def run_training(network, settings=(), name="run"):
        overrides = SETTINGS | {"network": network, "data.rgbd": [scenes / "train"]} | dict(settings)
        sod_jax.train(sod_jax.load_config("supervised", overrides), tmp_path / name)
        return tmp_path / name

    return run_training


@pytest.fixture
def start_training(scenes, tmp_path):
    def start(network, settings, name, devices=1):
        arguments = ["--rgbd", scenes / "train", "--workdir", tmp_path / name, f"--config.network={network}"]
        overrides = format_overrides(SETTINGS | settings)
        return start_command("--import", NETWORKS_FILE, "train", "supervised", *arguments, *overrides, devices=devices)

    return start


def test_every_output_is_supervised_and_the_saved_variables_fit_the_plain_module(train, user_classes):
    settings = {"model.widths": "3,5", "loss.iou": 0, "loss.dice": 2, "loss.sides": 0.25, "model.dropout_rate": 0.5}
    workdir = train("linen", settings)
    row = read_metrics(workdir)[-1]
    main_loss, side_loss = (row[f"{prefix}cross_entropy"] + 2 * row[f"{prefix}dice"] for prefix in ("", "coarse/"))
    assert row["loss"] == pytest.approx(main_loss + 0.25 * side_loss)
    assert "iou" not in row

    predictor, (image, depth, _) = sod_jax.load(workdir), make_scene(40)
    assert predictor.outputs == ("saliency", "coarse")
    assert np.abs(predictor.variables["batch_stats"]["BatchNorm_0"]["mean"]).min() > 0
    np.testing.assert_array_equal(predictor.predict(image, depth).saliency, predictor.predict(image, depth).saliency)
    inputs = {"image": image[:32, :32], "depth": image[32:64, :32]}
    [(_, actual)] = predictor.runner.run([(0, inputs)])
    arguments = predictor.preprocessing.normalize({field: x[None] for field, x in inputs.items()})
    expected = user_classes["LinenNet"]((3, 5)).apply(predictor.variables, *arguments)["saliency"]
    np.testing.assert_allclose(actual["saliency"], expected[0, ..., 0], atol=1e-5)


@pytest.mark.multiprocess
@pytest.mark.parametrize(("network", "microbatch_count"), [("linen", 1), ("linen", 2), ("nnx", 2)])
def test_batch_norm_on_4_devices_equals_1_device(network, microbatch_count, train, start_training, tmp_path):
    process = start_training(network, {"accumulate": microbatch_count}, "four", devices=4)
    expected = read_latest_checkpoint(train(network, {"accumulate": microbatch_count}))
    wait_for_exit(process)
    assert any(name.startswith("collections.batch_stats") for name in expected)
    helpers.assert_close(read_latest_checkpoint(tmp_path / "four"), expected, 1e-4)


@pytest.mark.multiprocess
def test_dropout_masks_differ_between_devices_steps_and_microbatches(train, start_training, tmp_path):
    wait_for_exit(start_training("probe", {}, "four", devices=4))
    for workdir in (tmp_path / "four", train("probe", {"accumulate": 4})):
        means, mean_squares = load_model(workdir).collections["probe"]["moments"][:4].T
        assert len(set(means)) == 4
        assert (mean_squares - means**2 > 1e-5).all()


def test_the_step_reaches_the_network_the_loss_and_the_model_file(train):
    workdir = train("probe", {"loss.step_probe": 1})
    assert [row["step_probe"] for row in read_metrics(workdir)] == pytest.approx([0, 11, 22, 33])
    saliency = sod_jax.load(workdir).predict(make_scene(0)[0]).saliency
    np.testing.assert_allclose(saliency, 1 / (1 + np.exp(-3)), rtol=1e-6)


@pytest.mark.multiprocess
@pytest.mark.parametrize("network", ["linen", "nnx"])
def test_a_killed_run_with_dropout_and_every_option_ends_bit_identical(network, train, start_training, tmp_path):
    settings = {"model.dropout_rate": 0.3, "ema_decay": 0.9, "checkpoint_every": 2, "validate_every": 1000}
    settings |= {"augment.sizes": "32,40", "augment.rotation": 15, "augment.color_jitter": 0.3}
    settings |= {"optimizer.schedule": "step", "optimizer.decay_every": 3, "optimizer.decay_factor": 0.9}
    process = start_training(network, settings | {"steps": 100_000}, "killed")
    helpers.wait_for_step(process, tmp_path / "killed", 7)
    process.kill()
    process.communicate()
    settings["steps"] = len(read_metrics(tmp_path / "killed")) + 3
    helpers.assert_identical_runs(train(network, settings, "killed"), train(network, settings, "uninterrupted"))


@pytest.mark.slow
def test_the_saved_model_is_the_moving_average(train):
    name, kernels = "params.network.Dense_0.kernel", []
    for step in (1, 2):
        workdir = train("linen", {"ema_decay": 0.15, "steps": step})
        kernels.append((read_latest_checkpoint(workdir)[name], load_model(workdir).params["Dense_0"]["kernel"]))
    (_, previous_average), (kernel, average) = kernels
    assert np.abs(kernel - average).max() > 1e-4
    np.testing.assert_allclose(average, 0.15 * previous_average + 0.85 * kernel, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("network", ["linen_backbone", "nnx_backbone"])
def test_backbones_get_pretrained_weights_and_can_be_frozen_or_slowed(network, train, tmp_path):
    shapes = {0: (4, 3), 2: (4, 4), 5: (8, 4), 7: (8, 8)}
    weights = {f"features.{i}.weight": 0.1 * helpers.sample_normal(i, *shape, 3, 3) for i, shape in shapes.items()}
    weights |= {f"features.{i}.bias": np.zeros(shape[0], np.float32) for i, shape in shapes.items()}
    safetensors.numpy.save_file(weights, tmp_path / "vgg.safetensors")
    changes = {}
    for name, settings in {
        "full": {},
        "slow": {"optimizer.backbone_rate_factor": 0.5},
        "frozen": {"model.frozen": 1},
    }.items():
        settings = {key: str(value) for key, value in settings.items()}
        workdir = train(network, {"weights": tmp_path / "vgg.safetensors", "steps": 1, **settings}, name)
        kernel = load_model(workdir).params["encoder"]["conv1_1"]["kernel"]
        changes[name] = kernel - weights["features.0.weight"].transpose(2, 3, 1, 0)
    assert 1e-5 < np.abs(changes["full"]).max() < 0.05
    np.testing.assert_allclose(changes["slow"], changes["full"] / 2, atol=1e-7)
    assert not changes["frozen"].any()


@pytest.mark.slow
def test_fine_tuning_keeps_the_networks_arguments_statistics_and_loss(train, scenes, tmp_path):
    initial = train("linen", {"model.widths": "3,5", "loss.ssim": 0.5})
    config = sod_jax.load_config(None, {"steps": 1, "optimizer.learning_rate": 0}, init=initial, rgbd=scenes / "more")
    sod_jax.train(config, tmp_path / "tuned")
    assert (config.network, config.loss.ssim, config.size) == ("linen", 0.5, 32)
    np.testing.assert_equal(load_model(tmp_path / "tuned").params, load_model(initial).params)


@pytest.mark.slow
def test_attention_maps_are_the_mean_of_the_sown_weights(train, user_classes):
    predictor = sod_jax.load(train("linen", {"model.attention": True}))
    assert predictor.attention_outputs == ("attention/attention",)
    inputs = dict.fromkeys(("image", "depth"), make_scene(0)[0][:32, :32])
    [(_, maps)] = predictor.runner.run([(0, inputs)], predictor.attention_outputs)
    arguments = predictor.preprocessing.normalize(jax.tree.map(lambda x: x[None], inputs))
    _, collections = user_classes["LinenNet"](attention=True).apply(
        predictor.variables, *arguments, mutable="intermediates"
    )
    [[weights]] = collections["intermediates"]["attention"]["attention_weights"]
    np.testing.assert_allclose(maps["attention/attention"], weights.mean(axis=0).reshape(8, 8), atol=1e-6)


def test_a_model_whose_code_is_missing_or_changed_is_rejected(train, user_classes, tmp_path):
    from sod_jax.models.registry import NETWORKS

    workdir = shutil.copytree(train("probe"), tmp_path / "copy")
    del NETWORKS["probe"]
    with pytest.raises(SodError, match=r"'probe' is not registered.*--import FILE"):
        sod_jax.load(workdir)

    @sod_jax.register_network("probe")
    class ChangedNet(nn.Module):
        @nn.compact
        def __call__(self, image):
            return nn.Dense(1, name="head")(image)

    with pytest.raises(SodError, match="lacks tensors that the network needs: head/bias"):
        sod_jax.load(workdir)


@pytest.mark.parametrize("microbatch_count", [1, 3])
def test_integer_variables_stay_exact(microbatch_count, train):
    state = load_model(train("integers", {"batch_size": 6, "accumulate": microbatch_count})).collections["state"]
    assert (state["primes"].tolist(), state["flags"].tolist()) == ([805459861, 2654435761], [True, False])
    assert state["counter"] == -805459861 + SETTINGS["steps"]
    assert (state["sample"].dtype, state["sample"].tolist()) == (np.int8, state["mean"].round().tolist())


def test_a_changed_loss_is_rejected_when_fine_tuning_resumes(train):
    settings = {"init": train("probe")}
    train("probe", settings, "tuned")
    with pytest.raises(SodError, match=r"loss.absolute: 0.0 -> 3.0"):
        train("probe", settings | {"loss.absolute": 3, "steps": 5}, "tuned")
