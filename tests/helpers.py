"""Functions that several test files use."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from PIL import Image

from sod_jax.cli import commands

SOD_JAX = Path(sys.executable).with_name("sod-jax")
REPOSITORY = Path(__file__).parents[1]
STEPS = 6
# cuDNN is not installed, and JAX has no public way to lower its attention without it.
CUDNN_VERSION_CHECK = "jax._src.cudnn.fused_attention_stablehlo.check_cudnn_version"
FULL_SIZE_XLA_FLAGS = "--xla_backend_optimization_level=1"  # For processes that compute longer than they compile.
TIMEOUT_SECONDS = 400
STARTED_PROCESSES = []  # conftest.py kills them after each test.


def run_command(*arguments):
    """Runs a command in this process and returns its output. A `SodError` propagates."""
    result = CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def start_command(*arguments, devices=1, environment=(), **options):
    """Starts the installed command in a new process."""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)} | dict(environment)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    STARTED_PROCESSES.append(subprocess.Popen([SOD_JAX, *map(str, arguments)], env=environment, **pipes, **options))
    return STARTED_PROCESSES[-1]


def start_two_hosts(*arguments, devices=1, host_arguments=((), ())):
    """Starts a command as two processes of one cluster on 127.0.0.1."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        cluster = ["--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--hosts=2"]
    return [start_command(*arguments, *cluster, f"--host={i}", *host_arguments[i], devices=devices) for i in range(2)]


def wait_for_exit(process, code=0):
    output = process.communicate(timeout=TIMEOUT_SECONDS)[0]
    assert process.returncode == code, output
    return output


def wait_for_step(process, workdir, step):
    """Waits until a training process has logged `step`."""
    log, deadline = workdir / "metrics.jsonl", time.monotonic() + TIMEOUT_SECONDS
    while not (log.exists() and f'"step": {step},' in log.read_text()):
        assert process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.005)


def format_overrides(settings):
    return [f"--config.{key}={value}" for key, value in settings.items()]


def make_train_arguments(name, scenes):
    """Returns the arguments of a short run of "pcanet", "synergy" or "plain": SynergyNet's baseline, quick to compile.

    SGD keeps rounding errors small, whereas Adam would turn a gradient's last bit into a whole update.
    """
    settings = {"steps": STEPS, "checkpoint_every": 2, "validate_every": 3, "log_every": 1, "size": 32}
    settings |= {"dtype": "float32", "model.width": 1 / 16}
    if name == "plain":
        settings |= {"model.depth_branch": False, "model.attention": False}
    else:
        settings |= {"optimizer.name": "sgd", "optimizer.learning_rate": 0.05, "batch_size": 16}
    data = ["--rgbd", scenes / "train"] if name == "pcanet" else ["--rgb", scenes / "train", "--rgbd", scenes / "more"]
    config = "pcanet_tiny" if name == "pcanet" else "synergy_tiny"
    return ["train", config, *data, "--val", scenes / "val", *format_overrides(settings)]


def load_method(name, overrides=None):
    from sod_jax.training.config.loading import load_config
    from sod_jax.training.config.resolution import resolve_config
    from sod_jax.training.methods import make_method

    return make_method(resolve_config(load_config(name, overrides)))


def read_metrics(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def read_latest_checkpoint(workdir):
    """Returns the arrays of the newest checkpoint, by name."""
    import orbax.checkpoint as ocp

    latest = max((workdir / "checkpoints").iterdir(), key=lambda path: int(path.name))
    return {name: np.asarray(value) for name, value in ocp.PyTreeCheckpointer().restore(latest / "arrays").items()}


def assert_identical_runs(workdir, expected_workdir):
    np.testing.assert_equal(read_latest_checkpoint(workdir), read_latest_checkpoint(expected_workdir))
    assert read_metrics(workdir) == read_metrics(expected_workdir)
    assert (workdir / "model.safetensors").read_bytes() == (expected_workdir / "model.safetensors").read_bytes()


def save_image(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)
    return path


def load_image(path):
    with Image.open(path) as image:
        return np.array(image)


def sample_normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def assert_close(actual, expected, tolerance=1e-4):
    """Asserts that each leaf's largest difference is within `tolerance` times its largest expected value."""
    import jax

    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    largest = max(np.abs(leaf).max() for leaf in jax.tree.leaves(expected))
    for (path, leaf), expected_leaf in zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True):
        assert np.shape(leaf) == np.shape(expected_leaf), path
        # A key's bias shifts all logits of a softmax equally: its true gradient is zero, and only rounding is left.
        scale = np.abs(expected_leaf).max() if np.abs(expected_leaf).max() > 1e-9 * largest else largest
        assert np.abs(np.asarray(leaf, float) - expected_leaf).max() <= tolerance * scale, jax.tree_util.keystr(path)


def make_random_variables(module, inputs):
    import jax

    rng = np.random.default_rng(0)
    abstract_variables = jax.eval_shape(module.init, jax.random.key(0), *inputs)
    return jax.tree.map(lambda x: (0.3 * rng.normal(size=x.shape)).astype(np.float32), abstract_variables)
