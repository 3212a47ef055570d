"""What the environment of Slurm or Open MPI says about this process and its GPUs."""

import logging
import os
import re

import psutil

from sod_jax.runtime import gpu

log = logging.getLogger(__name__)


def is_slurm_step_with_several_tasks() -> bool:
    """Returns whether `srun` started this process together with others.

    Under `srun --pty`, only task 0 has the terminal and runs what is typed there. The tasks of an `srun` that is typed
    in that shell inherit `SLURM_PTY_PORT`, but have no terminal.
    """
    is_interactive = "SLURM_PTY_PORT" in os.environ and psutil.Process().terminal() is not None
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1 and not is_interactive


def get_open_mpi_rank() -> tuple[int, int] | None:
    """Returns (process count, process index) if Open MPI's `mpirun` started this process, or else None."""
    if "OMPI_COMM_WORLD_SIZE" not in os.environ:
        return None
    return int(os.environ["OMPI_COMM_WORLD_SIZE"]), int(os.environ["OMPI_COMM_WORLD_RANK"])


def select_local_device_ids() -> list[int] | None:
    """Returns `local_device_ids` for `jax.distributed.initialize`.

    By default JAX gives each process the one GPU whose index is its local rank. That leaves GPUs idle if a node has
    more GPUs than processes, and fails if each process sees only its own GPUs, numbered from 0.

    Returns:
        The indices of this process's shard of the visible GPUs; an empty list for all of them; or None to leave the
        choice to JAX, if `JAX_LOCAL_DEVICE_IDS` is set or no NVIDIA GPU is visible.
    """
    if os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    process_count, local_rank = _get_local_rank()
    if process_count == 1:
        return []
    if not (gpu_count := gpu.count_visible_gpus()):
        return None
    if gpu_count < process_count or _are_gpus_bound_to_task(gpu_count):
        return []
    shard_size, idle_count = divmod(gpu_count, process_count)
    if idle_count:
        log.warning(
            "%d of %d GPUs are idle: each of %d processes gets %d.", idle_count, gpu_count, process_count, shard_size
        )
    return list(range(local_rank * shard_size, (local_rank + 1) * shard_size))


def _get_local_rank() -> tuple[int, int]:
    """Returns the number of processes on this node, and this one's index among them."""
    # Open MPI comes first: under Slurm, its processes inherit the variables of the step that runs its daemons.
    if "OMPI_COMM_WORLD_LOCAL_SIZE" in os.environ:
        return int(os.environ["OMPI_COMM_WORLD_LOCAL_SIZE"]), int(os.environ["OMPI_COMM_WORLD_LOCAL_RANK"])
    if "SLURM_STEP_TASKS_PER_NODE" not in os.environ:
        return 1, 0
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_STEP_TASKS_PER_NODE"])  # "2(x3),1" is 2, 2, 2, 1.
    task_counts = [int(count) for count, repetitions in runs for _ in range(int(repetitions or 1))]
    return task_counts[int(os.environ["SLURM_NODEID"])], int(os.environ["SLURM_LOCALID"])


def _are_gpus_bound_to_task(visible_count: int) -> bool:
    """Returns whether Slurm shows this task only its own GPUs, as with --gpus-per-task or --gpu-bind."""
    per_task_count = os.environ.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]  # "2" or "a100:2".
    is_subset = visible_count < int(os.environ.get("SLURM_GPUS_ON_NODE", "0"))
    return get_open_mpi_rank() is None and (per_task_count == str(visible_count) or is_subset)
