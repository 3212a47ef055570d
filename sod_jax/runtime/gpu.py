"""The presence and capabilities of NVIDIA GPUs."""

import functools
import logging
import os
from pathlib import Path
from typing import Any

import jax

log = logging.getLogger(__name__)

DEVICE_DIRECTORY = Path("/dev")
FIRST_BFLOAT16_ARCHITECTURE = 8  # Ampere.


def get_cuda_architecture(device: Any) -> int | None:
    """Returns the major compute capability of an NVIDIA GPU, or None for any other device."""
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return int(major) if major.isdigit() else None  # AMD's GPUs report names such as "gfx942".


def count_visible_gpus() -> int:
    """Returns the number of GPUs that CUDA would offer this process, without initialising CUDA."""
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return _count_device_files()
    # An index, or the UUID of a GPU or a MIG instance. Anything else, such as -1, names no device.
    names = os.environ["CUDA_VISIBLE_DEVICES"].replace(" ", "").split(",")
    return sum(name.isdigit() or name.startswith(("GPU-", "MIG-")) for name in names)


def _count_device_files() -> int:
    return len(list(DEVICE_DIRECTORY.glob("nvidia[0-9]*")))


@functools.cache
def warn_if_gpu_is_unused() -> None:
    """Logs a warning, once in a process, if an NVIDIA GPU is visible and JAX computes on the CPU."""
    if _count_device_files() and count_visible_gpus() and jax.default_backend() == "cpu":
        platforms = jax.config.values["jax_platforms"]
        hint = (
            f"Unset JAX_PLATFORMS={platforms} to use it."
            if platforms
            else 'Install "sod-jax[cuda]", or "sod-jax[cuda12]" for a V100 or a driver older than 580.'
        )
        log.warning("An NVIDIA GPU is present, but JAX is running on the CPU. %s", hint)
