"""Joins the processes of a multi-host run through `jax.distributed`."""

import importlib.util
import os
import re
from typing import Any

import jax

from sod_jax.errors import SodError
from sod_jax.runtime import launchers

HEARTBEAT_TIMEOUT_SECONDS = 60  # After this long without a heartbeat from one host, the others exit.
SHUTDOWN_TIMEOUT_SECONDS = 600  # Process 0 may still be writing a checkpoint when the others finish.


def initialize_distributed(*, detect: bool, coordinator: str | None, hosts: int | None, host: int | None) -> None:
    """Joins a cluster if the arguments name one. Call it before any JAX computation.

    A Slurm step with several tasks is always joined, because its tasks would otherwise train separately in one
    workdir.

    Args:
        detect: Whether to read the cluster from the environment of Cloud TPU, Slurm or Open MPI.
        coordinator: The ADDRESS:PORT at which the others reach process 0.
        hosts: The number of processes, with `coordinator`. Under Open MPI it defaults to the world size.
        host: This process's index, with `coordinator`. Under Open MPI it defaults to the rank.

    Raises:
        SodError: If the arguments are inconsistent, or `detect` finds no cluster.
    """
    if (coordinator, hosts, host) != (None, None, None):
        options = _make_explicit_options(coordinator, hosts, host)
    elif detect and launchers.get_open_mpi_rank():
        options = _make_open_mpi_options()
    elif launchers.is_slurm_step_with_several_tasks():
        options = {"cluster_detection_method": "slurm"}
    elif detect:
        options = {}
    else:
        return

    # This service installs a SIGTERM handler that only records the signal, so the process would keep running.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            local_device_ids=launchers.select_local_device_ids(),
            heartbeat_timeout_seconds=HEARTBEAT_TIMEOUT_SECONDS,
            shutdown_timeout_seconds=SHUTDOWN_TIMEOUT_SECONDS,
            **options,
        )
    except ValueError as error:
        raise SodError(
            f"No cluster was detected ({error}) Set coordinator, hosts and host (--coordinator, --hosts, --host)."
        ) from None

    # Only process 0 writes the compilation cache, and XLA shards GPU autotuning among all processes. After a cache
    # hit on process 0 alone, the others would wait for its shard forever. An explicit directory is taken as shared.
    if jax.process_count() > 1 and jax.default_backend() == "gpu" and not os.environ.get("JAX_COMPILATION_CACHE_DIR"):
        jax.config.update("jax_enable_compilation_cache", False)


def _make_explicit_options(coordinator: str | None, hosts: int | None, host: int | None) -> dict[str, Any]:
    if hosts is None and host is None:
        hosts, host = launchers.get_open_mpi_rank() or (None, None)
    address, _, port = str(coordinator).rpartition(":")
    if not (address and port.isdecimal() and 0 < int(port) < 2**16):
        raise SodError(f"Set coordinator (--coordinator) to ADDRESS:PORT; got {coordinator!r}.")
    if not (isinstance(hosts, int) and isinstance(host, int) and 0 <= host < hosts):
        raise SodError(
            f"Set hosts (--hosts) to the number of processes N, and host (--host) to an index from 0 to N - 1; "
            f"got hosts={hosts!r} and host={host!r}."
        )
    # Otherwise JAX listens on every interface: on host 0, a name may resolve to loopback, and a NAT address to nothing.
    is_loopback = re.fullmatch(r"localhost|127(\.\d+){3}|\[::1\]", address)
    return {
        "coordinator_address": coordinator,
        "coordinator_bind_address": os.environ.get(
            "JAX_COORDINATOR_BIND_ADDRESS", coordinator if is_loopback else None
        ),
        "num_processes": hosts,
        "process_id": host,
        "cluster_detection_method": "deactivate",
    }


def _make_open_mpi_options() -> dict[str, Any]:
    # Only Open MPI 4 and earlier put the launcher's address in the environment.
    if "OMPI_MCA_orte_hnp_uri" not in os.environ and importlib.util.find_spec("mpi4py") is None:
        raise SodError(
            "Open MPI 5 does not tell its processes the address of rank 0. Set coordinator (--coordinator) to "
            "ADDRESS:PORT on the host of rank 0, or run `pip install mpi4py`."
        )
    return {"cluster_detection_method": "ompi"}
