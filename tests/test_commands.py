"""`info`, `benchmark`, `doctor` and `--import`."""

import itertools
import sys
import types

import flax.linen as nn
import jax
import pytest
from click.testing import CliRunner

import sod_jax
from sod_jax import SodError, benchmarking, diagnostics
from sod_jax.cli import commands
from sod_jax.nn import conv_ops, kernel_checks, resize
from tests.helpers import format_overrides, run_command

BASELINE = {"model.depth_branch": False, "model.attention": False, "model.width": 1 / 16, "size": 32}
BASELINE_ARGUMENTS = ["synergy_tiny", *format_overrides(BASELINE), "--seconds=0"]


@pytest.mark.usefixtures("restore_registries")
def test_info_counts_parameters_and_the_flops_that_saliency_depends_on():
    @sod_jax.register_network("counted")
    class CountedNet(nn.Module):
        features: int = 4

        @nn.compact
        def __call__(self, image):
            x = nn.Conv(self.features, (3, 3), strides=2)(image)
            x, _ = jax.lax.scan(lambda x, _: (x @ x.mT @ x, None), x, length=3)
            return {"saliency": resize(nn.Dense(1)(x), (32, 32)), "side": nn.Conv(1, (5, 5))(x)}

    output = run_command("info", "supervised", "--config.network=counted", "--config.model.features=8")
    assert "Outputs: saliency, side" in output
    assert "model.features: 8" in output
    actual = sod_jax.info("supervised", {"network": "counted", "size": 32})
    assert actual.parameter_count == (27 * 4 + 4) + (4 + 1) + (25 * 4 + 1)
    assert actual.flops == 2 * 16 * 16 * (27 * 4 + 3 * 2 * 16 * 4 + 4)


def test_info_of_a_model_equals_that_of_its_config(workdirs):
    actual, expected = sod_jax.info(workdirs("plain")), sod_jax.info("synergy_tiny", BASELINE)
    assert (actual.parameter_count, actual.flops) == (expected.parameter_count, expected.flops)
    assert (actual.config["size"], actual.config["optimizer.learning_rate"]) == (32, 1e-3)
    assert actual.config["saved_at_step"] == sod_jax.load(workdirs("plain")).model.step
    with pytest.raises(SodError, match="apply only to a config"):
        sod_jax.info(workdirs("plain"), {"size": 64})


@pytest.mark.parametrize("mode", ["infer", "train"])
def test_benchmark_divides_the_batch_by_the_median_time(mode, workdirs, monkeypatch):
    monkeypatch.setattr(benchmarking, "time_calls", lambda call, _: (call(), {"first": 9.0, "median": 0.5})[1])
    output = run_command("benchmark", workdirs("plain"), "--mode", mode, "--batch=3")
    assert "batch 3 at 32x32" in output
    assert float(output.splitlines()[-1]) == 6


@pytest.mark.multiprocess
def test_benchmark_times_the_input_pipeline_on_the_given_data(scenes):
    arguments = ["benchmark", *BASELINE_ARGUMENTS, "--mode=input"]
    assert float(run_command(*arguments, "--rgb", scenes / "train").splitlines()[-1]) > 0
    with pytest.raises(SodError, match="--rgb DATA"):
        run_command(*arguments)


@pytest.mark.multiprocess
def test_doctor_passes_correct_kernels_and_fails_a_wrong_gradient(monkeypatch):
    output = run_command("doctor", *BASELINE_ARGUMENTS)
    assert output.count("agrees") == 3 + len(kernel_checks.make_checks())
    assert all(label in output for label in ("Devices: 1 x cpu", "Training step:", "Peak memory:", "Input pipeline:"))

    convolve = conv_ops._conv_with_custom_vjp

    def convolve_with_wrong_gradient(x, *arguments):
        return convolve(2 * x - jax.lax.stop_gradient(x), *arguments)

    monkeypatch.setattr(conv_ops, "_conv_with_custom_vjp", convolve_with_wrong_gradient)
    monkeypatch.setattr(benchmarking, "time_calls", lambda *_: {"first": 1.0, "median": 1.0})
    result = CliRunner().invoke(commands, ["doctor", *BASELINE_ARGUMENTS], catch_exceptions=False)
    assert result.exit_code == 1
    failed_names = [line.split()[0] for line in result.output.splitlines() if "DISAGREES" in line]
    assert failed_names == ["conv", "conv", "conv", "gradients"]


def test_doctor_runs_without_a_cpu_backend(monkeypatch):
    def list_devices(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return ["gpu"]

    monkeypatch.setattr(jax, "local_devices", list_devices)
    assert diagnostics._get_reference_device() == "gpu"


def test_the_input_rate_is_measured_after_one_epoch(scenes, monkeypatch):
    """In this clock, a batch takes 1 s in the first epoch and 0.25 s later."""
    clock = types.SimpleNamespace(seconds=0.0)

    def generate_batches(*_, **__):
        for step in itertools.count():
            clock.seconds += 1 if step < 12 else 0.25
            yield {}

    monkeypatch.setattr("sod_jax.data.pipeline.streams.make_batch_iterator", generate_batches)
    monkeypatch.setattr(benchmarking, "time", types.SimpleNamespace(perf_counter=lambda: clock.seconds))
    output = run_command("benchmark", *BASELINE_ARGUMENTS, "--mode=input", "--batch=1", "--rgb", scenes / "train")
    assert float(output.splitlines()[-1]) == 4


@pytest.mark.parametrize(("key", "expected"), [("step", "steps"), ("learning_rate", "optimizer.learning_rate")])
def test_a_misspelt_config_key_gets_only_the_nearest(key, expected):
    with pytest.raises(SodError, match=f"^Unknown config key '{key}'. Did you mean '{expected}'\\?$"):
        sod_jax.load_config("pcanet", {key: 1})


@pytest.mark.parametrize(
    ("source", "message"), [("absent.py", "does not exist"), ("absent", "neither"), ("nets/", "neither")]
)
def test_import_of_a_missing_module_is_a_clear_error(source, message, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(SodError, match=message):
        run_command("--import", source, "info", "pcanet")


@pytest.mark.usefixtures("restore_registries")
def test_an_imported_file_sees_its_siblings_and_replaces_no_module(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "sibling_loss.py").write_text("import sod_jax\nsod_jax.register_loss('sibling')(min)")
    (tmp_path / "json.py").write_text("import sibling_loss")
    with pytest.raises(SodError, match="Unknown config 'absent'"):
        run_command("--import", tmp_path / "json.py", "info", "absent")
    assert "sibling" in sod_jax.load_config("supervised").loss
    assert hasattr(sys.modules["json"], "loads")
