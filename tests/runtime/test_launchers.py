"""Cluster detection from environment variables. `test_processes.py` joins real processes."""

import importlib.util
import os
from unittest import mock

import jax
import psutil
import pytest

from sod_jax import SodError
from sod_jax.runtime import gpu
from sod_jax.runtime.distributed import initialize_distributed
from sod_jax.runtime.dtypes import resolve_dtype

EIGHT_GPUS = "0,1,2,3,4,5,6,7"
NO_ARGUMENTS = {"detect": False, "coordinator": None, "hosts": None, "host": None}
OPEN_MPI = {"SIZE": "4", "RANK": "3", "LOCAL_SIZE": "2", "LOCAL_RANK": "1"}


def make_slurm_environment(tasks_per_node, task_count, local_rank=0, node_index=0, **others):
    variables = {"JOB_ID": 1, "STEP_NODELIST": "127.0.0.1", "NTASKS": task_count, "STEP_NUM_TASKS": task_count}
    variables |= {"PROCID": task_count - 1, "LOCALID": local_rank, "NODEID": node_index}
    variables |= {"STEP_TASKS_PER_NODE": tasks_per_node, **others}
    return {f"SLURM_{name}": str(value) for name, value in variables.items()}


@pytest.fixture
def join_cluster(monkeypatch):
    """Returns a function that joins with an environment. It returns `initialize`'s arguments and JAX's settings."""
    arguments, settings = {}, {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: arguments.update(options))
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    monkeypatch.setattr(jax, "process_count", lambda: 1)
    monkeypatch.setattr(os, "environ", {})

    def join(environment, **options):
        os.environ.update(environment)
        initialize_distributed(**NO_ARGUMENTS | options)
        return arguments, settings

    return join


@pytest.mark.parametrize(
    ("environment", "visible_gpus", "expected"),
    [
        pytest.param(make_slurm_environment("1", 1), EIGHT_GPUS, [], id="one task"),
        pytest.param(make_slurm_environment("1(x2)", 2, node_index=1), EIGHT_GPUS, [], id="one task a node"),
        pytest.param(make_slurm_environment("8", 8, 7), EIGHT_GPUS, [7], id="one task a GPU"),
        pytest.param(make_slurm_environment("1(x2),2", 4, 1, 2), EIGHT_GPUS, [4, 5, 6, 7], id="two tasks on the node"),
        pytest.param(make_slurm_environment("8", 8, 7, GPUS_PER_TASK=1), "0", [], id="--gpus-per-task=1"),
        pytest.param(make_slurm_environment("2", 2, 1, GPUS_PER_TASK="a100:2"), "0,1", [], id="--gpus-per-task=2"),
        pytest.param(make_slurm_environment("2", 2, 1, GPUS_PER_TASK=1), "0,1", [1], id="--gpu-bind=none"),
        pytest.param(make_slurm_environment("2", 2, 1, GPUS_ON_NODE=4), "2,3", [], id="--gpu-bind=closest"),
        pytest.param(make_slurm_environment("1", 1) | {"JAX_LOCAL_DEVICE_IDS": "2,3"}, EIGHT_GPUS, None, id="explicit"),
    ],
)
def test_slurm_tasks_use_all_gpus_and_no_gpu_twice(environment, visible_gpus, expected, join_cluster):
    """No indices select all visible GPUs, and None leaves the choice to `JAX_LOCAL_DEVICE_IDS`."""
    arguments, _ = join_cluster(environment | {"CUDA_VISIBLE_DEVICES": visible_gpus}, detect=True)
    assert arguments["local_device_ids"] == expected


def test_idle_gpus_are_reported(join_cluster, monkeypatch):
    monkeypatch.setattr("sod_jax.runtime.launchers.log", log := mock.Mock())
    join_cluster(make_slurm_environment("3", 3, 2) | {"CUDA_VISIBLE_DEVICES": EIGHT_GPUS})
    assert log.warning.call_args.args[1:3] == (2, 8)


@pytest.mark.parametrize(("task_count", "expected"), [(1, False), (2, True)])
def test_only_a_slurm_step_with_several_tasks_is_joined_by_default(task_count, expected, join_cluster):
    arguments, _ = join_cluster(make_slurm_environment(task_count, task_count))
    assert (arguments.get("cluster_detection_method") == "slurm") == expected


@pytest.mark.parametrize(("terminal", "expected"), [("/dev/pts/0", False), (None, True)])
def test_a_command_typed_in_an_interactive_step_waits_for_no_other_task(terminal, expected, join_cluster, monkeypatch):
    """Without a terminal, the process is a task of an `srun` that was typed in that shell."""
    monkeypatch.setattr(psutil.Process, "terminal", lambda _: terminal)
    arguments, _ = join_cluster(make_slurm_environment("4", 4, PROCID=0, PTY_PORT=40000))
    assert (arguments.get("cluster_detection_method") == "slurm") == expected


@pytest.mark.parametrize(
    ("coordinator", "environment", "expected"),
    [
        ("node0:5000", {}, None),  # JAX's default is every interface.
        ("127.0.0.1:5000", {}, "127.0.0.1:5000"),
        ("localhost:5000", {}, "localhost:5000"),
        ("node0:5000", {"JAX_COORDINATOR_BIND_ADDRESS": "127.0.0.1:6000"}, "127.0.0.1:6000"),
    ],
)
def test_the_coordinator_listens_where_the_other_hosts_can_reach_it(coordinator, environment, expected, join_cluster):
    arguments, _ = join_cluster(environment, coordinator=coordinator, hosts=2, host=0)
    assert arguments["coordinator_bind_address"] == expected


@pytest.mark.parametrize(
    ("environment", "options", "expected"),
    [
        pytest.param(
            {"OMPI_MCA_orte_hnp_uri": "4096.0;tcp://127.0.0.1:5000"},
            {"detect": True},
            {"cluster_detection_method": "ompi"},
            id="4",
        ),
        pytest.param(
            {},
            {"coordinator": "127.0.0.1:61441"},
            {"coordinator_address": "127.0.0.1:61441", "num_processes": 4, "process_id": 3},
            id="5",
        ),
    ],
)
def test_open_mpi_supplies_the_rank_and_the_gpu_shard(environment, options, expected, join_cluster):
    environment = environment | {f"OMPI_COMM_WORLD_{name}": value for name, value in OPEN_MPI.items()}
    arguments, _ = join_cluster(environment | {"CUDA_VISIBLE_DEVICES": EIGHT_GPUS}, **options)
    assert {key: arguments[key] for key in expected} == expected
    assert arguments["local_device_ids"] == [4, 5, 6, 7]


def test_open_mpi_5_without_mpi4py_names_both_remedies(join_cluster, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(SodError, match=r"--coordinator.*mpi4py"):
        join_cluster({f"OMPI_COMM_WORLD_{name}": value for name, value in OPEN_MPI.items()}, detect=True)


@pytest.mark.parametrize(
    ("coordinator", "hosts", "host", "message"),
    [
        (None, 2, 0, "ADDRESS:PORT; got None"),
        ("127.0.0.1", 2, 0, "ADDRESS:PORT"),
        ("127.0.0.1:http", 2, 0, "ADDRESS:PORT"),
        ("127.0.0.1:70000", 2, 0, "ADDRESS:PORT"),
        ("127.0.0.1:5000", None, None, "hosts=None"),
        ("127.0.0.1:5000", "2", 0, "hosts='2'"),
        ("127.0.0.1:5000", 2, 2, "host=2"),
        ("127.0.0.1:5000", 2, -1, "host=-1"),
    ],
)
def test_invalid_cluster_arguments_are_rejected(coordinator, hosts, host, message, join_cluster):
    with pytest.raises(SodError, match=message):
        join_cluster({}, coordinator=coordinator, hosts=hosts, host=host)


@pytest.mark.parametrize(
    ("platform", "process_count", "environment", "expected"),
    [
        ("gpu", 2, {}, False),
        ("gpu", 1, {}, True),
        ("cpu", 2, {}, True),
        ("gpu", 2, {"JAX_COMPILATION_CACHE_DIR": "a"}, True),
    ],
)
def test_several_gpu_hosts_use_no_local_compilation_cache(
    platform, process_count, environment, expected, join_cluster, monkeypatch
):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    monkeypatch.setattr(jax, "process_count", lambda: process_count)
    _, settings = join_cluster(environment, coordinator="127.0.0.1:5000", hosts=process_count, host=0)
    assert settings.get("jax_enable_compilation_cache", True) == expected


@pytest.mark.parametrize(
    ("device_files", "environment", "platform", "expected"),
    [
        (["nvidia0"], {}, "cpu", 1),
        (["nvidia0"], {}, "gpu", 0),
        (["nvidia0"], {"CUDA_VISIBLE_DEVICES": ""}, "cpu", 0),
        (["nvidia0"], {"CUDA_VISIBLE_DEVICES": "-1"}, "cpu", 0),
        (["nvidiactl"], {"CUDA_VISIBLE_DEVICES": "0"}, "cpu", 0),
    ],
)
def test_an_unused_gpu_is_reported_once(device_files, environment, platform, expected, tmp_path, monkeypatch):
    for name in device_files:
        (tmp_path / name).touch()
    monkeypatch.setattr(gpu, "DEVICE_DIRECTORY", tmp_path)
    monkeypatch.setattr(gpu, "log", mock.Mock())
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    gpu.warn_if_gpu_is_unused.cache_clear()
    for _ in range(2):
        resolve_dtype("float32")
    assert gpu.log.warning.call_count == expected
