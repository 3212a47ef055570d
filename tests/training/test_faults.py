"""Real processes that are signalled, killed, or cannot write."""

import resource
import signal

import pytest

from sod_jax.training.stopping import capture_stop_signals
from tests import helpers
from tests.helpers import assert_identical_runs, read_metrics, run_command, start_command, wait_for_exit, wait_for_step

ENDLESS = ["--config.steps=100000"]
# Kills the process just before it renames the written checkpoint of step 4 to its final name.
KILL_DURING_SAVE = """
import os, signal, sys

def kill_before_rename(event, arguments):
    if event == "os.rename" and os.fspath(arguments[1]).endswith("checkpoints/4"):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill_before_rename)
"""


@pytest.mark.multiprocess
def test_sigterm_and_sigint_save_and_exit(scenes, tmp_path):
    arguments = [*helpers.make_train_arguments("plain", scenes), "--workdir", tmp_path, *ENDLESS]
    step = 0
    for number in (signal.SIGTERM, signal.SIGINT):
        process = start_command(*arguments, "--config.checkpoint_every=100000", "--config.validate_every=100000")
        wait_for_step(process, tmp_path, step + 1)
        process.send_signal(number)
        output, step = wait_for_exit(process, 128 + number), len(read_metrics(tmp_path))
        assert f"Stopped and saved at step {step}." in output
        assert (tmp_path / "checkpoints" / str(step)).exists()
        assert (tmp_path / "model.safetensors").exists()


def test_a_second_sigint_interrupts_at_once():
    with capture_stop_signals() as request:
        signal.raise_signal(signal.SIGINT)
        assert request.signal == signal.SIGINT
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


@pytest.mark.multiprocess
@pytest.mark.parametrize("name", ["pcanet", "synergy"])
def test_a_run_killed_during_a_save_ends_bit_identical(name, workdirs, scenes, tmp_path, tmp_path_factory):
    """`benchmarks/kills.py` kills at many random moments."""
    expected, arguments = workdirs(name), [*helpers.make_train_arguments(name, scenes), "--workdir", tmp_path]
    (hook := tmp_path_factory.mktemp("hook") / "kill_during_save.py").write_text(KILL_DURING_SAVE)
    wait_for_exit(start_command("--import", hook, *arguments), -signal.SIGKILL)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir() if path.name.isdecimal()] == ["2"]
    assert list((tmp_path / "checkpoints").glob("4?*"))  # Orbax's temporary directory.
    run_command(*arguments)
    assert_identical_runs(tmp_path, expected)


@pytest.mark.multiprocess
def test_a_failed_write_is_a_clear_error_and_loses_nothing(scenes, tmp_path):
    arguments = [*helpers.make_train_arguments("plain", scenes), "--config.validate_every=100000", "--workdir"]
    process = start_command(*arguments, tmp_path / "actual", *ENDLESS)
    wait_for_step(process, tmp_path / "actual", 6)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
    output = wait_for_exit(process, 1)
    assert "Could not write a checkpoint" in output
    assert "Traceback" not in output
    steps = f"--config.steps={len(read_metrics(tmp_path / 'actual')) + 2}"
    for name in ("actual", "expected"):
        run_command(*arguments, tmp_path / name, steps)
    assert_identical_runs(tmp_path / "actual", tmp_path / "expected")
