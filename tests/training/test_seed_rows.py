"""Training records enough for `evaluate` to tell seeds from other runs, from the model files alone."""

import shutil

import flax.linen as nn
import pytest

import sod_jax
from tests.helpers import format_overrides, run_command

pytestmark = pytest.mark.slow


def register_network(activation=nn.relu, dropout_rate=0.0):
    @sod_jax.register_network("small")
    class Small(nn.Module):
        @nn.compact
        def __call__(self, image, train):
            return nn.Conv(1, (1, 1))(nn.Dropout(dropout_rate, deterministic=not train)(activation(image)))


def test_only_runs_that_differ_in_seed_alone_share_a_row(scenes, tmp_path, restore_registries):
    def train(name, seed, data=scenes / "train", **settings):
        settings = {"network": "small", "size": 32, "steps": 2, "batch_size": 2, "seed": seed} | settings
        run_command("train", "supervised", "--rgb", data, "--workdir", tmp_path / name, *format_overrides(settings))
        return shutil.copy(tmp_path / name / "model.safetensors", tmp_path / f"{name}.safetensors")

    register_network(activation=nn.gelu)
    models = [train("activation", 1)]
    register_network(dropout_rate=0.5)
    models.append(train("dropout", 2))
    register_network()
    models += [train("a", 3), train("b", 4, shutil.copytree(scenes / "train", tmp_path / "copy"))]
    models += [train("steps", 5, steps=1), train("data", 6, scenes / "more"), train("init", 7, init=tmp_path / "a")]
    rows = sod_jax.evaluate(models, scenes / "val", metrics="mae").rows
    assert [row["method"] for row in rows] == ["activation", "dropout", "a+b", "steps", "data", "init"]
