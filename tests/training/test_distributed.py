"""Several devices and several hosts, as real processes on 127.0.0.1."""

import json
import shutil

import jax
import numpy as np
import pytest

from sod_jax.inference.forward import forward
from sod_jax.training.batches import make_random_fields
from sod_jax.training.state import init_random_state
from sod_jax.training.step import make_pmapped_step
from sod_jax.training.step_runner import shard_batches
from tests import helpers
from tests.helpers import (
    load_image,
    load_method,
    read_latest_checkpoint,
    read_metrics,
    run_command,
    save_image,
    start_command,
    start_two_hosts,
    wait_for_exit,
    wait_for_step,
)


def assert_equal_up_to_rounding(workdir, expected_workdir):
    """Gradients are discontinuous: rounding can put one unit on the other side of a ReLU, which moves them by about
    2e-4 of their norm. Losses and weights are continuous, and have tighter tolerances."""
    for actual, expected in zip(read_metrics(workdir), read_metrics(expected_workdir), strict=True):
        assert actual.keys() == expected.keys()
        assert actual.pop("gradient_norm") == pytest.approx(expected.pop("gradient_norm"), rel=1e-3)
        terms = [key for key in actual if not key.startswith("val/") and not key.endswith("accuracy")]
        assert [actual[key] for key in terms] == pytest.approx([expected[key] for key in terms], rel=1e-4)
    states = read_latest_checkpoint(workdir), read_latest_checkpoint(expected_workdir)
    for pattern, tolerance in (("params.network.", 2e-5), (".trace.", 2e-3)):
        actual, expected = (np.concatenate([x[key].ravel() for key in sorted(x) if pattern in key]) for x in states)
        assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.multiprocess
@pytest.mark.parametrize("name", ["pcanet", "synergy"])
def test_devices_hosts_and_accumulation_equal_one_device(name, scenes, tmp_path):
    """One run moves from 4 devices to 2 hosts of 2 that accumulate. The depth maps have unequal holes."""
    root = shutil.copytree(scenes, tmp_path / "scenes")
    for index, path in enumerate(sorted((root / "more/depth").iterdir())):
        save_image(path, load_image(path) * (np.arange(128) > 20 * index))
    arguments = helpers.make_train_arguments(name, root)
    run_command(*arguments, "--workdir", tmp_path / "single")
    wait_for_exit(start_command(*arguments, "--workdir", tmp_path / "multiple", "--config.steps=3", devices=4))
    for host in start_two_hosts(*arguments, "--workdir", tmp_path / "multiple", "--config.accumulate=2", devices=2):
        wait_for_exit(host)
    assert_equal_up_to_rounding(tmp_path / "multiple", tmp_path / "single")


@pytest.mark.multiprocess
def test_a_run_resumes_from_the_local_disk_of_a_host_that_is_no_longer_process_0(workdirs, scenes, tmp_path):
    arguments = helpers.make_train_arguments("plain", scenes)
    run_command(*arguments, "--workdir", tmp_path / "host1", "--config.steps=3")
    local_workdirs = [("--workdir", tmp_path / f"host{index}") for index in range(2)]
    outputs = [wait_for_exit(host) for host in start_two_hosts(*arguments, host_arguments=local_workdirs)]
    assert "Resuming from step 3" in outputs[0]
    assert not (tmp_path / "host0").exists()
    actual, expected = ([row["loss"] for row in read_metrics(path)] for path in (tmp_path / "host1", workdirs("plain")))
    assert actual == pytest.approx(expected, rel=1e-4)
    assert (tmp_path / "host1/checkpoints/6").exists()
    for host in start_two_hosts(*arguments, "--config.seed=1", host_arguments=local_workdirs):
        assert "seed: 0 -> 1" in wait_for_exit(host, 1)


@pytest.mark.multiprocess
def test_two_hosts_score_five_images_as_one_device_does(workdirs, scenes, tmp_path):
    arguments = ["evaluate", "--model", workdirs("pcanet"), workdirs("synergy"), "--data", scenes / "val"]
    arguments.append("--dtype=float32")
    hosts = start_two_hosts(*arguments, "--out", tmp_path / "multiple", devices=2)
    assert ["synergy" in wait_for_exit(host) for host in hosts] == [True, False]
    run_command(*arguments, "--out", tmp_path / "single")
    rows = (json.loads((tmp_path / name / "scores.json").read_text()) for name in ("multiple", "single"))
    for actual, expected in zip(*rows, strict=True):
        assert actual["images"] == 5
        assert [actual[key] for key in expected["intervals"]] == pytest.approx(
            [expected[key] for key in expected["intervals"]], abs=1e-4
        )


@pytest.mark.multiprocess
def test_a_host_exits_when_the_other_is_killed_and_both_save_when_one_is_terminated(scenes, tmp_path):
    arguments = [*helpers.make_train_arguments("plain", scenes), "--workdir", tmp_path, "--config.steps=100000"]
    first, second = start_two_hosts(*arguments)
    wait_for_step(first, tmp_path, 6)
    second.kill()
    wait_for_exit(second, -9)
    first.communicate(timeout=100)
    assert first.returncode != 0

    last_step = len(read_metrics(tmp_path))
    first, second = start_two_hosts(*arguments)
    wait_for_step(first, tmp_path, last_step + 2)
    second.terminate()
    output, steps = wait_for_exit(first, 143), [row["step"] for row in read_metrics(tmp_path)]
    wait_for_exit(second, 143)
    assert "Resuming from step" in output
    assert steps == list(range(1, len(steps) + 1))
    assert (tmp_path / "checkpoints" / str(steps[-1])).exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pcanet", "synergy", "rgbd_small"])
@pytest.mark.parametrize(("platform", "kernel_target"), [("tpu", "tpu"), ("cuda", "gpu")])
def test_steps_lower_for_accelerators(name, platform, kernel_target):
    method = load_method(name, {"dtype": "bfloat16"})
    network, size, preprocessing = method.module, method.config.size, method.default_preprocessing
    state = jax.eval_shape(lambda: init_random_state(method))
    batches = {key: make_random_fields(fields, 2, size) for key, fields in method.fields_by_stream.items()}
    train = jax.jit(make_pmapped_step(method, preprocessing, kernel_target))
    predict = jax.jit(lambda *arguments: forward(network, preprocessing, ["saliency"], kernel_target, *arguments))
    for function, arguments in [
        (train, (state, shard_batches(batches, 1), np.zeros(1, np.int32), np.zeros(1, np.int32))),
        (predict, ({"params": state.params["network"]}, make_random_fields(network.inputs, 2, size))),
    ]:
        text = jax.export.export(function, platforms=[platform])(*arguments).mlir_module()
        assert "xbf16>" in text
        assert "f64" not in text
        assert "callback" not in text
