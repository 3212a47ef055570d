import contextlib
import os
import socket
import types
from pathlib import Path

import filelock
import pytest

from tests import helpers
from tests.reference.client import Reference

# Set before JAX is imported, and for subprocesses too. Most of the time is compilation, so LLVM optimises little.
os.environ |= {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_backend_optimization_level=0", "HF_HUB_OFFLINE": "1"}
os.environ["PYTHONPATH"] = str(Path(__file__).with_name("subprocess_site"))


# These files start first, so that both workers end together. The first and the second need different fixtures.
SLOWEST_FILES = ("test_docs.py", "test_train.py", "test_distributed.py", "test_fine_tuning.py", "test_examples.py")


def pytest_collection_modifyitems(items):
    ranks = {name: rank for rank, name in enumerate(SLOWEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.path.name, len(ranks)))


def pytest_itemcollected(item):
    if "reference" in item.fixturenames:
        item.add_marker("reference")
    if "workdirs" in item.fixturenames:
        item.add_marker("slow")


@pytest.fixture(scope="session")
def shared_directory(tmp_path_factory):
    """A directory that all xdist workers share."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def isolate_caches(shared_directory, tmp_path_factory):
    import jax

    os.environ |= {
        "SOD_JAX_CACHE": str(shared_directory / "cache"),
        # Without a size limit, JAX does not read the whole directory at each write.
        "JAX_COMPILATION_CACHE_DIR": str(shared_directory / "cache/compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "TFDS_DATA_DIR": str(tmp_path_factory.mktemp("tfds")),
    }
    jax.config.update("jax_compilation_cache_dir", str(shared_directory / "cache/compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)


@pytest.fixture(autouse=True)
def forbid_network(monkeypatch):
    """Fails a test in which anything looked up a host or opened an IP connection."""
    attempts, connect = [], socket.socket.connect

    def reject(*arguments, **options):
        attempts.append(arguments)
        raise OSError("The tests have no network.")

    def connect_locally(self, address):
        return connect(self, address) if self.family == socket.AF_UNIX else reject(address)

    monkeypatch.setattr(socket, "getaddrinfo", reject)
    monkeypatch.setattr(socket.socket, "connect", connect_locally)
    yield
    assert not attempts


@pytest.fixture
def restore_registries():
    """Removes whatever a test registered."""
    from sod_jax.backbones import BACKBONES
    from sod_jax.data.modalities import MODALITIES
    from sod_jax.losses import LOSSES
    from sod_jax.models.registry import NETWORKS
    from sod_jax.targets import TARGETS
    from sod_jax.training.methods import METHODS

    registries = (BACKBONES, LOSSES, METHODS, MODALITIES, NETWORKS, TARGETS)
    snapshots = [(registry, dict(registry)) for registry in registries]
    yield
    for registry, snapshot in snapshots:
        registry.clear()
        registry.update(snapshot)


@pytest.fixture(scope="session")
def reference():
    with contextlib.closing(Reference()) as call:
        yield call


@pytest.fixture(scope="session")
def scenes(isolate_caches, shared_directory):
    """Directories of generated scenes: `train` (12), `more` (7) and `val` (5). Tests must not modify them."""
    from sod_jax.data.synthetic import write_scenes

    root = shared_directory / "scenes"
    with filelock.FileLock(shared_directory / "scenes.lock"):
        for name, seeds in {"train": range(12), "more": range(20, 27), "val": range(40, 45)}.items():
            if not (root / name).exists():
                write_scenes(root / name, seeds)
    return root


@pytest.fixture(scope="session")
def workdirs(scenes, shared_directory):
    """workdirs(name) is a finished run of `helpers.make_train_arguments(name, scenes)`. Tests must not modify it."""

    def get_workdir(name):
        workdir = shared_directory / "workdirs" / name
        with filelock.FileLock(shared_directory / f"{name}.lock"):
            if not workdir.exists():
                helpers.run_command(*helpers.make_train_arguments(name, scenes), "--workdir", workdir)
        return workdir

    return get_workdir


@pytest.fixture(scope="session")
def demo(isolate_caches, shared_directory):
    """The `directory` and the printed `output` of one run of `sod-jax demo`. Tests must not modify it."""
    directory, log = shared_directory / "demo-output", shared_directory / "demo.txt"
    with filelock.FileLock(shared_directory / "demo.lock"):
        if not log.exists():
            process = helpers.start_command(
                "demo", "--out", directory, environment={"XLA_FLAGS": helpers.FULL_SIZE_XLA_FLAGS}
            )
            log.write_text(helpers.wait_for_exit(process))
    return types.SimpleNamespace(directory=directory, output=log.read_text())


@pytest.fixture(autouse=True)
def kill_started_processes():
    yield
    while helpers.STARTED_PROCESSES:
        with helpers.STARTED_PROCESSES.pop() as process:
            process.kill()
