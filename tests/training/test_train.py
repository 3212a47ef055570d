"""The trainer through its command, in this process."""

import json
import logging
import shutil
import struct

import filelock
import jax
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import sod_jax
from sod_jax import SodError
from sod_jax.data.pipeline.streams import Stream
from sod_jax.runtime import cpu
from sod_jax.training import validation
from sod_jax.training.inputs import open_training_data
from tests import helpers
from tests.helpers import STEPS, load_image, load_method, read_latest_checkpoint, read_metrics, run_command, save_image

pytestmark = pytest.mark.slow


@pytest.fixture
def train(scenes, tmp_path):
    def run_training(*arguments, workdir=tmp_path / "run"):
        run_command(*helpers.make_train_arguments("plain", scenes), "--workdir", workdir, *arguments)
        return workdir

    return run_training


@pytest.fixture
def finished_workdir(workdirs, tmp_path):
    return shutil.copytree(workdirs("plain"), tmp_path / "run")


def read_events(workdir):
    [path] = workdir.glob("events.*")
    content = path.read_bytes()
    while content:
        [length] = struct.unpack("<Q", content[:8])
        yield Event.FromString(content[12 : 12 + length])
        content = content[16 + length :]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def edit_stored_config(workdir, edit):
    stored = json.loads((workdir / "config.json").read_text())
    edit(stored)
    (workdir / "config.json").write_text(json.dumps(stored))


def test_workdir_has_config_checkpoints_and_logs(workdirs):
    workdir = workdirs("synergy")
    assert json.loads((workdir / "config.json").read_text())["steps"] == STEPS
    assert sorted(path.name for path in (workdir / "checkpoints").iterdir()) == ["4", "6"]
    rows = read_metrics(workdir)
    assert [row["step"] for row in rows] == [1, 2, 3, 4, 5, 6]
    assert [row["learning_rate"] for row in rows] == pytest.approx([0.05 * step / 10 for step in range(1, 7)])
    weights = {"fin_s": 1.75, "init_s": 0.35, "fin_d": 1, "init_d": 0.2, "adv_s": 0.002, "adv_d": 0.001}
    assert rows[-1]["loss"] == pytest.approx(sum(weight * rows[-1][name] for name, weight in weights.items()))
    assert {"ds", "dt", "ds_accuracy", "dt_accuracy"} < rows[-1].keys()
    assert {"s_measure", "depth_error"} < {key.split("/")[-1] for key in rows[-1] if key.startswith("val/")}
    logged = {x.tag: x for event in read_events(workdir) if event.step == STEPS for x in event.summary.value}
    assert logged["loss"].simple_value == rows[-1]["loss"]
    assert logged["samples"].image.width == 4 * 130
    assert logged["images_per_second"].simple_value > 0
    assert 0 <= logged["input_wait_fraction"].simple_value < 1
    counts = [value for name, value in read_latest_checkpoint(workdir).items() if name.endswith(".count")]
    assert counts == [STEPS] * 3  # The network's schedule, and the discriminators' Adam and schedule.


def test_extending_a_run_equals_an_uninterrupted_one(workdirs, train):
    train("--config.steps=3")
    helpers.assert_identical_runs(train(), workdirs("plain"))


def test_profile_steps_writes_a_trace_of_that_many_steps(train):
    [path] = train("--config.profile_steps=2").glob("plugins/profile/*/*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(path)).planes
    names = [event.name for plane in planes for line in plane.lines for event in line.events]
    assert names.count("train_step") == 2


def test_the_best_model_is_kept_across_restarts(train, monkeypatch):
    scores = iter([0.2, 0.7, 0.4, 0.5])
    monkeypatch.setattr(validation, "score_datasets", lambda *arguments: ({}, next(scores)))
    train("--config.steps=3", "--config.validate_every=1")
    assert sod_jax.load(train("--config.steps=4")).model.step == 2


def test_the_rgbd_sets_masks_are_never_read(scenes, workdirs, tmp_path):
    root = shutil.copytree(scenes, tmp_path / "scenes")
    for path in (root / "more/GT").iterdir():
        path.write_bytes(b"not an image")
    run_command(*helpers.make_train_arguments("synergy", root), "--workdir", tmp_path / "run")
    np.testing.assert_equal(read_latest_checkpoint(tmp_path / "run"), read_latest_checkpoint(workdirs("synergy")))


def test_precomputed_hha_is_used_unchanged(scenes, tmp_path):
    directory = shutil.copytree(scenes / "val", tmp_path / "set")
    run_command("hha", directory / "depth", "--out", directory / "HHA")
    shutil.rmtree(directory / "depth")
    data = open_training_data(load_method("pcanet_tiny", {"data.rgbd": directory}))
    expected = [data.preprocessing.crop_and_resize(load_image(path)) for path in sorted(directory.glob("HHA/*.png"))]
    np.testing.assert_array_equal(data.streams["rgbd"].examples.load(0)["depth"], expected[0])
    assert data.preprocessing.encodings["depth"] == "hha"
    np.testing.assert_allclose(data.preprocessing.formats[1].mean, np.mean(expected, axis=(0, 1, 2)), atol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--config.seed=5", "--config.steps=9"], "seed: 0 -> 5$"),
        (["--config.ema_decay=0.9"], "ema_decay: 0.0 -> 0.9$"),
        (["--rgb", "more"], r"datasets.rgb: .*12 images.* -> .*7 images"),
        (["--config.steps=5"], "at step 6 already"),
        (["--val", "train"], "12 held-out images are also training images"),
        (["--config.accumulate=3"], "batch_size=8 must be a multiple of 3"),
    ],
)
def test_a_rejected_resume_leaves_the_workdir_unchanged(arguments, message, finished_workdir, train, scenes):
    expected = read_files(finished_workdir)
    with pytest.raises(SodError, match=message):
        train(*(scenes / argument if (scenes / argument).exists() else argument for argument in arguments))
    assert read_files(finished_workdir) == expected


def test_locked_and_foreign_directories_are_rejected(finished_workdir, train):
    expected = read_files(finished_workdir)
    with filelock.FileLock(finished_workdir / ".lock"), pytest.raises(SodError, match="Another trainer"):
        train()
    with pytest.raises(SodError, match="neither empty nor a workdir"):
        train(workdir=finished_workdir / "checkpoints")
    assert read_files(finished_workdir) == expected


@pytest.mark.parametrize(
    ("path", "key"), [("train/GT", "rgbd.mask"), ("train/depth", "rgbd.depth"), ("val/GT", "val.mask")]
)
def test_resume_is_rejected_after_masks_or_depth_change(path, key, workdirs, scenes, tmp_path):
    workdir, root = shutil.copytree(workdirs("pcanet"), tmp_path / "run"), shutil.copytree(scenes, tmp_path / "scenes")
    arguments = [*helpers.make_train_arguments("pcanet", root), "--workdir", workdir]
    run_command(*arguments)  # Moving the data is allowed.
    changed_path = min((root / path).iterdir())
    save_image(changed_path, load_image(changed_path)[::-1])
    with pytest.raises(SodError, match=f"content_digests.{key}"):
        run_command(*arguments)


def test_added_config_keys_are_migrated(finished_workdir, train):
    def restore_earlier_keys(stored):
        del stored["optimizer"]["power"], stored["ema_decay"]

    edit_stored_config(finished_workdir, restore_earlier_keys)
    with pytest.raises(SodError, match=r"optimizer.power: 0.9 -> 2.0$"):
        train("--config.optimizer.power=2")
    assert len(read_metrics(train("--config.steps=7"))) == 7


def test_a_newer_workdir_format_is_rejected(finished_workdir, train):
    edit_stored_config(finished_workdir, lambda stored: stored.update(format=2))
    with pytest.raises(SodError, match="Upgrade sod-jax"):
        train()


def test_a_run_that_never_started_may_change_its_config(train):
    with pytest.raises(SodError, match="Could not download"):
        train("--config.weights=nobody/nothing")
    assert len(read_metrics(train())) == STEPS


@pytest.mark.parametrize("corruption", ["bit_flip", "truncation", "deletion"])
def test_a_corrupt_checkpoint_falls_back_to_the_previous_one(corruption, finished_workdir, train, workdirs, caplog):
    path, content = max(read_files(finished_workdir / "checkpoints/6").items(), key=lambda item: len(item[1]))
    content = bytearray(content)
    content[len(content) // 2] ^= 1
    path.write_bytes(content[:1000] if corruption == "truncation" else content)
    if corruption == "deletion":
        shutil.rmtree(finished_workdir / "checkpoints/6/notes")
    train()
    assert "Falling back to step 4" in caplog.text
    helpers.assert_identical_runs(finished_workdir, workdirs("plain"))


def test_corruption_of_all_checkpoints_is_an_error(finished_workdir, train):
    for path in (finished_workdir / "checkpoints").glob("*/arrays"):
        shutil.rmtree(path)
    with pytest.raises(SodError, match=r"No checkpoint in .* can be restored"):
        train()


@pytest.fixture
def nan_steps(monkeypatch):
    """The set of steps whose batches have NaN masks."""
    steps, make_batch = set(), Stream.make_batch

    def make_batch_with_nan(self, step, *arguments):
        fields = make_batch(self, step, *arguments)
        return fields | {"mask": fields["mask"] * np.float32(np.nan if step + 1 in steps else 1)}

    monkeypatch.setattr(Stream, "make_batch", make_batch_with_nan)
    return steps


def test_non_finite_steps_never_reach_the_weights(train, nan_steps):
    nan_steps.update(range(3, 100))
    expected = read_latest_checkpoint(train("--config.steps=2"))
    with pytest.raises(SodError, match="step 12: 10 consecutive steps were not finite, in fin_s"):
        train("--config.steps=50")
    nan_steps.clear()
    workdir = train("--config.steps=10")
    np.testing.assert_equal(read_latest_checkpoint(workdir), expected)
    assert read_metrics(workdir)[2]["loss"] is None
    assert read_metrics(train("--config.steps=11"))[-1]["loss"] < 2


def test_an_update_that_overflows_is_not_saved(scenes, tmp_path):
    overrides = {"network": "lean", "model.backbone": "vgg16", "model.width": 0.02, "model.depth": "none", "size": 32}
    overrides |= {"weights": "random", "steps": 1, "optimizer.learning_rate": 1e38, "optimizer.weight_decay": 1e38}
    with pytest.raises(SodError, match=r"was not saved, as it has NaN or infinite values"):
        sod_jax.train(sod_jax.load_config("supervised", overrides, rgb=scenes / "val"), tmp_path)
    assert not [*tmp_path.glob("*.safetensors"), *tmp_path.glob("checkpoints/*")]


def test_bfloat16_with_the_cpus_options_follows_float32(train, workdirs, monkeypatch):
    expected = [row["loss"] for row in read_metrics(workdirs("plain"))]
    monkeypatch.setattr(cpu, "has_fast_bfloat16", lambda: True)
    workdir = train("--config.dtype=bfloat16")
    losses = [row["loss"] for row in read_metrics(workdir)]
    assert losses != expected
    assert losses == pytest.approx(expected, rel=0.02)
    assert {value.dtype.name for value in read_latest_checkpoint(workdir).values()} == {"float32", "int32"}


@pytest.mark.parametrize(("sizes", "expected"), [("", [32]), ("32,48", [32, 48])])
def test_the_step_compiles_once_for_each_size(sizes, expected, train, caplog):
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        train("--config.steps=12", f"--config.augment.sizes={sizes}")
    lines = [line for line in caplog.messages if line.startswith("Compiling") and "uint8[1,1,8," in line]
    assert sorted(int(line.partition("uint8[1,1,8,")[2][:2]) for line in lines) == expected
