"""The host's memory: its limit, and keeping its peak low around XLA."""

import ctypes
import platform
from pathlib import Path

import numpy as np
import psutil
from numpy.typing import ArrayLike

XLA_ALIGNMENT = 64  # Bytes.
CGROUP_LIST_PATH, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
CGROUP_LIMIT_FILENAMES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # By controller: versions 2 and 1.


def get_memory_limit() -> int:
    """Returns the bytes that this process may use: the host's memory, or the limit of its container or Slurm job."""
    limits = [psutil.virtual_memory().total]
    for line in CGROUP_LIST_PATH.read_text().splitlines() if CGROUP_LIST_PATH.exists() else ():
        _, controller, group = line.split(":", 2)
        if filename := CGROUP_LIMIT_FILENAMES.get(controller):
            directory = Path(group.lstrip("/"))
            paths = [CGROUP_ROOT / controller / ancestor / filename for ancestor in (directory, *directory.parents)]
            limits += [int(text) for path in paths if path.exists() and (text := path.read_text().strip()) != "max"]
    return min(limits)


def copy_aligned(values: ArrayLike) -> np.ndarray:
    """Returns a copy whose memory `jax.device_put` shares on a CPU. It duplicates an array that is not aligned."""
    array = np.asarray(values)
    buffer = np.empty(array.nbytes + XLA_ALIGNMENT, np.uint8)
    aligned = np.ndarray(array.shape, array.dtype, buffer, offset=-buffer.ctypes.data % XLA_ALIGNMENT)
    aligned[...] = array
    return aligned


def release_free_heap() -> None:
    """Returns glibc's free heap pages to the kernel. Compiling a large program leaves up to a gigabyte of them."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
