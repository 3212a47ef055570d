"""Process-wide settings, in real processes. Clusters run on 127.0.0.1."""

import contextlib
import os
import signal
import socket
import subprocess
import sys

import pytest

from tests.helpers import CUDNN_VERSION_CHECK, REPOSITORY
from tests.runtime.test_launchers import make_slurm_environment

pytestmark = pytest.mark.multiprocess

TIMEOUT_SECONDS = 120
JOIN = """
import os, signal, sys, jax
from sod_jax.cli.options import start_jax
start_jax(False, os.environ.get("COORDINATOR"), None, None)
"""


@contextlib.contextmanager
def start_python(arguments, environment):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, *arguments], env=os.environ | environment, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def run_python(arguments, environment):
    with start_python(arguments, environment) as process:
        output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == 0, errors
    return output.strip(), errors


@pytest.fixture
def address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def make_open_mpi_environment(address, rank, size):
    variables = {"SIZE": size, "RANK": rank, "LOCAL_SIZE": size, "LOCAL_RANK": rank}
    return {f"OMPI_COMM_WORLD_{name}": str(value) for name, value in variables.items()} | {"COORDINATOR": address}


@pytest.mark.parametrize("launcher", ["slurm", "open mpi 5"])
def test_two_processes_join_and_exchange_data(launcher, address):
    def make_environment(rank):
        if launcher == "open mpi 5":
            return make_open_mpi_environment(address, rank, 2)
        ports = {"JAX_COORDINATOR_BIND_ADDRESS": address, "JAX_COORDINATOR_PORT": address.partition(":")[2]}
        return make_slurm_environment("2", 2, rank, PROCID=rank) | ports

    script = JOIN + "from jax.experimental.multihost_utils import process_allgather\n"
    script += "print(process_allgather(jax.process_index()).tolist())"
    with start_python(["-c", script], make_environment(0)) as primary_process:
        outputs = run_python(["-c", script], make_environment(1)), primary_process.communicate(timeout=TIMEOUT_SECONDS)
    assert [output.splitlines()[-1] for output, _ in outputs] == ["[0, 1]"] * 2


def test_sigterm_ends_a_process_that_has_joined_a_cluster(address):
    script = JOIN + "signal.raise_signal(signal.SIGTERM)"
    with start_python(["-c", script], make_open_mpi_environment(address, 0, 1)) as process:
        process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == -signal.SIGTERM


def test_the_compilation_cache_is_bounded_and_a_truncated_entry_is_compiled_again(tmp_path):
    script = "import jax, sod_jax; sod_jax.tune_process(); print(jax.jit(lambda x: x + 1)(2))"
    environment = {"SOD_JAX_CACHE": str(tmp_path), "JAX_COMPILATION_CACHE_DIR": ""}
    (tmp_path / "compiled").mkdir()
    (old_entry := tmp_path / "compiled/old-cache").touch()
    os.truncate(old_entry, 2**30)  # A sparse file.
    run_python(["-c", script], environment)
    (entry,) = tmp_path.glob("compiled/*-cache")
    assert entry != old_entry
    os.truncate(entry, 100)
    assert run_python(["-c", script], environment)[0] == "3"


def test_freed_scratch_buffers_do_not_stay_resident():
    script = """
import time, jax, psutil, sod_jax
sod_jax.tune_process()
compute = jax.jit(lambda x: jax.lax.optimization_barrier(jax.numpy.full(2**26, x)).sum())  # 256 MiB of scratch.
compute = compute.lower(1.0).compile()
before = psutil.Process().memory_info().rss
compute(1.0).block_until_ready()
deadline = time.monotonic() + 10  # XLA frees the buffer after the result is ready.
while psutil.Process().memory_info().rss - before > 2**27 and time.monotonic() < deadline:
    time.sleep(0.01)
print((psutil.Process().memory_info().rss - before) // 2**20)
"""
    assert int(run_python(["-c", script], {})[0]) < 128


@pytest.mark.parametrize(
    ("name", "mode", "tunables", "expected"),
    [
        ("sod-jax", "always [madvise] never", "", "glibc.malloc.hugetlb=1"),
        ("sod-jax", "always [madvise] never", "glibc.malloc.check=0", "glibc.malloc.check=0:glibc.malloc.hugetlb=1"),
        ("sod-jax", "always [madvise] never", "glibc.malloc.hugetlb=0", "glibc.malloc.hugetlb=0"),
        ("sod-jax", "always madvise [never]", "", ""),
        ("other.py", "always [madvise] never", "", ""),
    ],
)
def test_only_the_command_restarts_with_huge_pages(name, mode, tunables, expected, tmp_path):
    (tmp_path / "mode").write_text(mode)
    (tmp_path / name).write_text("""
import os, pathlib, platform, sys
from sod_jax.runtime import process
platform.libc_ver = lambda: ("glibc", "2.36")
process.HUGE_PAGE_MODE_PATH = pathlib.Path(__file__).with_name("mode")
process.restart_with_huge_pages()
print(sys.argv[1:], os.environ["GLIBC_TUNABLES"])
""")
    output, _ = run_python([tmp_path / name, "two words"], {"GLIBC_TUNABLES": tunables})
    assert output == f"['two words'] {expected}".strip()


def test_a_script_that_sets_the_commands_arguments_runs_once(tmp_path):
    (tmp_path / "mode").write_text("always [madvise] never")
    (tmp_path / "script.py").write_text("""
import pathlib, sys
from sod_jax import cli
from sod_jax.runtime import process
process.HUGE_PAGE_MODE_PATH = pathlib.Path(__file__).with_name("mode")
print("started", flush=True)
sys.argv = ["sod-jax", "--version"]
cli.main()
""")
    assert run_python([tmp_path / "script.py"], {"GLIBC_TUNABLES": ""})[0].count("started") == 1


def test_exiting_with_an_unfinished_predict_batch_prints_nothing():
    script = "import numpy; from tests.inference.stubs import RednessPredictor\n"
    script += "results = RednessPredictor().predict_batch([numpy.zeros((8, 8, 3), 'uint8')] * 99); next(results)"
    assert run_python(["-c", f"import sys; sys.path.append({str(REPOSITORY)!r})\n{script}"], {}) == ("", "")


def test_prediction_on_several_gpus_lowers_without_a_partitioning_callback():
    """The callback's address would be part of the compilation cache's key."""
    script = """
import sys, types, flax.linen as nn, jax, numpy as np, sod_jax
from unittest import mock
from sod_jax.data.preprocess import Preprocessing
from sod_jax.inference.forward import make_jitted_forward
from sod_jax.models.base import init_variables
from sod_jax.models.registry import make_network

@sod_jax.register_network("net")
class Net(nn.Module):
    dtype: object = None

    @nn.compact
    def __call__(self, image):
        return sod_jax.nn.NonLocalAttention(8, dtype=self.dtype)(image)[..., :1]

network, mesh = make_network("net", {}, size=32, dtype=jax.numpy.bfloat16), jax.sharding.Mesh(jax.devices(), "batch")
variables = jax.eval_shape(lambda: init_variables(network, 32))
batch = {"image": jax.ShapeDtypeStruct((4, 32, 32, 3), np.uint8, sharding=jax.NamedSharding(mesh, jax.P("batch")))}
mock.patch(sys.argv[1], lambda: 93000).start()
jax.default_backend, jax.local_devices = lambda: "gpu", lambda: [types.SimpleNamespace(compute_capability="9.0")]
forward = make_jitted_forward(network, Preprocessing(32), ("saliency",), mesh)
text = forward.trace(variables, batch).lower(lowering_platforms=("cuda",)).as_text()
print("__cudnn$fmha" in text, "CustomSPMDPartitioning" in text)
"""
    assert run_python(["-c", script, CUDNN_VERSION_CHECK], {"JAX_NUM_CPU_DEVICES": "2"})[0] == "True False"
