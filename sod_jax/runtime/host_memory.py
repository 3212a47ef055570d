"""Keeping the host's peak memory low around XLA."""

import ctypes
import platform

import numpy as np
from numpy.typing import ArrayLike

XLA_ALIGNMENT = 64  # Bytes.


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
