"""CPU feature detection. This module imports no JAX, so that the PyTorch benchmark can use it."""

from pathlib import Path

CPUINFO = Path("/proc/cpuinfo")


def has_fast_bfloat16() -> bool:
    """Returns whether the CPU computes faster in bfloat16 than in float32."""
    tokens = set(CPUINFO.read_text().split()) if CPUINFO.exists() else set()
    # On Intel's CPUs, AVX-512 BF16 without AMX runs the networks at about half float32's rate.
    return "amx_bf16" in tokens or {"AuthenticAMD", "avx512_bf16"} <= tokens
