"""The compute dtype, and the matrix precision and compiler options that depend on it."""

import contextlib
from typing import Any

import jax
import jax.numpy as jnp

from sod_jax.errors import make_unknown_name_error
from sod_jax.runtime import cpu, gpu

DTYPE_NAMES = ("auto", "float32", "bfloat16")


def resolve_dtype(name: str = "auto") -> Any:
    """Returns the dtype that networks compute in on the default backend, and warns if that leaves a GPU unused.

    Args:
        name: "float32", "bfloat16", or "auto" for bfloat16 on hardware where it is faster and float32 elsewhere.

    Raises:
        SodError: If `name` is none of these.
    """
    if not isinstance(name, str) or name not in DTYPE_NAMES:
        raise make_unknown_name_error("dtype", str(name), DTYPE_NAMES)
    gpu.warn_if_gpu_is_unused()
    if name == "auto":
        return jnp.bfloat16 if _has_fast_bfloat16(jax.local_devices()[0]) else jnp.float32
    return getattr(jnp, name)


def _has_fast_bfloat16(device: Any) -> bool:
    if device.platform == "cpu":
        return cpu.has_fast_bfloat16()
    architecture = gpu.get_cuda_architecture(device)
    return architecture is None or architecture >= gpu.FIRST_BFLOAT16_ARCHITECTURE


def matmul_precision(dtype: Any) -> contextlib.AbstractContextManager[Any]:
    """Returns a context in which matrix products and convolutions have the full precision of `dtype`.

    By default JAX rounds float32 operands to TF32 on recent GPUs and to bfloat16 on TPUs. The context must enclose
    the tracing of both the forward and the backward pass.

    Args:
        dtype: The compute dtype. None means float32, the dtype of the parameters.
    """
    return contextlib.nullcontext() if dtype == jnp.bfloat16 else jax.default_matmul_precision("highest")


def get_compiler_options(dtype: Any, *, deterministic: bool = False) -> dict[str, Any]:
    """Returns the XLA options for one program on the default backend. Unlike `XLA_FLAGS`, they affect no other.

    Args:
        dtype: The program's compute dtype.
        deterministic: Whether a GPU must produce bit-identical results in every run, at some cost in speed. It
            excludes kernels that use atomic additions, and autotuning. CPUs and TPUs are deterministic already.
    """
    platform = jax.default_backend()
    if platform == "gpu" and deterministic:
        return {"xla_gpu_deterministic_ops": True}
    if platform != "cpu":
        return {}
    options = {"xla_cpu_prefer_vector_width": 512}  # By default XLA's own loops leave AVX-512 unused.
    if dtype == jnp.bfloat16 and cpu.has_fast_bfloat16():
        # Without oneDNN, bfloat16 convolutions run at the speed of float32.
        options["xla_cpu_experimental_onednn_custom_call"] = True
    return options
