"""`gs://` paths, on a bucket in this process's memory."""

import numpy as np
import pytest
from etils import epath

import sod_jax
from tests import helpers
from tests.helpers import run_command
from tests.io.memory_bucket import mount_memory_bucket


@pytest.fixture
def bucket(scenes, tmp_path, monkeypatch):
    mount_memory_bucket(monkeypatch)
    monkeypatch.chdir(tmp_path)
    root = epath.Path("gs://bucket") / tmp_path.name
    for path in scenes.rglob("*.png"):
        (root / path.relative_to(scenes)).write_bytes(path.read_bytes())
    monkeypatch.setenv("TFDS_DATA_DIR", str(root / "tfds"))
    return root


def test_data_and_workdir_in_a_bucket(bucket, workdirs, tmp_path, caplog):
    run_command("prepare", "mine", "--source", bucket / "val")
    arguments = [
        str(argument).replace(str(bucket / "val"), "mine:val")
        for argument in helpers.make_train_arguments("plain", bucket)
    ]
    run_command(*arguments, "--workdir", bucket / "run", "--config.steps=4")
    newest = bucket / "run/checkpoints/4.tar"
    newest.write_bytes(newest.read_bytes()[:20_000])
    run_command(*arguments, "--workdir", bucket / "run")
    assert "Falling back to step 2" in caplog.text
    assert sorted(path.name for path in (bucket / "run/checkpoints").iterdir()) == ["4.tar", "6.tar"]
    assert [row["loss"] for row in helpers.read_metrics(bucket / "run")] == [
        row["loss"] for row in helpers.read_metrics(workdirs("plain"))
    ]
    np.testing.assert_equal(sod_jax.load(bucket / "run").params, sod_jax.load(workdirs("plain")).params)
    assert not list(tmp_path.iterdir())
