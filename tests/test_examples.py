"""The examples, and those in docstrings."""

import doctest
import importlib
import json
import pkgutil
import runpy

import jax
import numpy as np
import pytest

import sod_jax.nn
from tests.helpers import REPOSITORY, format_overrides, load_image, read_metrics, start_command, wait_for_exit

EXAMPLES = REPOSITORY / "examples"
NN_MODULES = [f"sod_jax.nn.{module.name}" for module in pkgutil.iter_modules(sod_jax.nn.__path__)]


def run_in_new_process(*arguments, code=0):
    return wait_for_exit(start_command(*arguments), code)


@pytest.mark.slow
def test_docstring_examples_pass():
    names = ["sod_jax.metrics", "sod_jax.losses", "sod_jax.backbones.discovery", *NN_MODULES]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.failed for result in results) == 0 < sum(result.attempted for result in results)


@pytest.mark.slow
def test_ca_fuse_learns_in_another_segmenter():
    assert runpy.run_path(EXAMPLES / "two_modality_segmenter.py")["main"]() > 0.95


@pytest.mark.multiprocess
def test_own_backbone_and_loss_trains_and_predicts_with_import(scenes, tmp_path, monkeypatch):
    example, workdir = EXAMPLES / "own_backbone_and_loss.py", tmp_path / "run"
    run_in_new_process("train", example, "--workdir", workdir, "--rgb", scenes / "train", "--config.steps=60")
    first, *_, last = read_metrics(workdir)
    assert last["loss"] == pytest.approx(last["bce"] + last["dice"])
    assert last["loss"] < 0.8 * first["loss"]
    predict = ["predict", scenes / "val/RGB", "--model", workdir, "--out", tmp_path / "maps"]
    assert "--import FILE" in run_in_new_process(*predict, code=1)
    monkeypatch.setenv("SOD_JAX_IMPORT", str(example))
    run_in_new_process(*predict)
    assert load_image(tmp_path / "maps/scene_0040.png").shape == (96, 128)


@pytest.mark.multiprocess
@pytest.mark.parametrize(
    ("example", "settings", "methods"),
    [
        ("own_network", {"network": "two_stream", "weights": "random", "model.freeze_backbones": True}, 4),
        ("own_nnx_network", {"network": "small_nnx", "loss.focal": 2}, 1),
    ],
)
def test_own_network_works_in_every_command(example, settings, methods, scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    workdir, has_depth = tmp_path / "run", example == "own_network"
    settings = settings | {"size": 32, "steps": 20, "optimizer.learning_rate": 3e-3, "optimizer.warmup_steps": 1}
    train = ["train", "supervised", "--rgbd", scenes / "train", "--workdir", workdir, *format_overrides(settings)]
    run_in_new_process("--import", f"{example}.py", *train)
    first, *_, last = read_metrics(workdir)
    assert last["loss"] < 0.9 * first["loss"]

    depth, sides = (["--depth", scenes / "val/depth"], ["--side-outputs"]) if has_depth else ([], [])
    for arguments in (
        ["predict", scenes / "val/RGB", *depth, "--model", workdir, "--out", tmp_path / "maps"],
        ["evaluate", "--model", workdir, "--data", scenes / "val", *sides, "--out", tmp_path / "report"],
        ["export", workdir, "--out", tmp_path / "model.stablehlo"],
    ):
        run_in_new_process("--import", example, *arguments)
    rows = json.loads((tmp_path / "report/scores.json").read_text())
    assert len(rows) == methods
    saved_maps = sod_jax.evaluate(predictions=[tmp_path / "maps"], ground_truth=scenes / "val/GT")
    assert rows[0]["mae"] == pytest.approx(saved_maps.rows[0]["mae"], abs=1e-4)
    exported = jax.export.deserialize(bytearray((tmp_path / "model.stablehlo").read_bytes()))
    inputs = [np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)] * (1 + has_depth)
    batched, single = (exported.call(*(x[:count] for x in inputs))["saliency"] for count in (3, 1))
    np.testing.assert_allclose(batched[:1], single, atol=1e-5)
