from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest

from sod_jax import SodError
from sod_jax.nn import Conv
from sod_jax.runtime import cpu
from sod_jax.runtime.dtypes import get_compiler_options, matmul_precision, resolve_dtype


@pytest.mark.parametrize(
    ("vendor", "flags", "expected"),
    [
        ("AuthenticAMD", "avx2", jnp.float32),
        ("AuthenticAMD", "avx2 avx512f avx512_bf16", jnp.bfloat16),
        ("GenuineIntel", "avx2 avx512f avx512_bf16", jnp.float32),
        ("GenuineIntel", "avx2 avx512f avx512_bf16 amx_bf16 amx_tile", jnp.bfloat16),
    ],
)
def test_bfloat16_is_the_default_only_on_cpus_that_gain_by_it(vendor, flags, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(cpu, "CPUINFO", tmp_path / "cpuinfo")
    assert resolve_dtype() == jnp.float32
    cpu.CPUINFO.write_text(f"processor\t: 0\nvendor_id\t: {vendor}\nflags\t\t: {flags}\n")
    assert resolve_dtype() == expected
    assert resolve_dtype("bfloat16") == jnp.bfloat16


@pytest.mark.parametrize(
    ("capability", "expected"),
    [
        ("7.0", jnp.float32),
        ("7.5", jnp.float32),
        ("8.0", jnp.bfloat16),
        ("12.0", jnp.bfloat16),
        ("gfx942", jnp.bfloat16),
    ],
)
def test_bfloat16_is_the_default_on_gpus_from_ampere_on(capability, expected, monkeypatch):
    monkeypatch.setattr(jax, "local_devices", lambda: [SimpleNamespace(platform="gpu", compute_capability=capability)])
    assert resolve_dtype() == expected


@pytest.mark.parametrize("name", ["float16", None, 32, ["float32"]])
def test_an_invalid_dtype_is_rejected(name):
    with pytest.raises(SodError, match="Unknown dtype"):
        resolve_dtype(name)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize(("dtype", "expected"), [(jnp.float32, 4), (jnp.bfloat16, 0)])
@pytest.mark.parametrize("kernel_size", [1, 3])
def test_float32_lowers_with_full_precision_in_both_passes(platform, dtype, expected, kernel_size):
    module, x = Conv(4, kernel_size, dtype=dtype), jnp.ones((1, 4, 4, 2))
    variables = jax.eval_shape(module.init, jax.random.key(0), x)

    def compute_gradients(variables, x):
        with matmul_precision(dtype):
            return jax.grad(lambda *arguments: module.apply(*arguments).sum(), (0, 1))(variables, x)

    text = jax.jit(compute_gradients).trace(variables, x).lower(lowering_platforms=(platform,)).as_text()
    assert text.count("HIGHEST") == expected  # Both operands of both gradients.


def test_xla_accepts_the_deterministic_option_for_gpus(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    options = get_compiler_options(jnp.float32, deterministic=True)
    assert (get_compiler_options(jnp.float32), options) == ({}, {"xla_gpu_deterministic_ops": True})
    assert jax.jit(jnp.negative, compiler_options=options)(1) == -1  # XLA rejects unknown option names.
