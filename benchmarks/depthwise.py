"""Times depthwise convolution on a CPU beside PyTorch's: python -m benchmarks.depthwise."""

import json
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.networks import run_worker
from benchmarks.timing import REFERENCE_PYTHON
from sod_jax.runtime.timing import time_calls

BATCH_SIZE = 4
CASES = [(7, 1, 56, 96), (7, 1, 14, 384), (3, 1, 56, 512), (3, 2, 112, 96), (5, 1, 28, 120)]  # K, stride, side, C.


def make_torch_calls(x: np.ndarray, kernel: np.ndarray, dy: np.ndarray, stride: int) -> list[Callable[[], Any]]:
    import torch

    x, dy = (torch.from_numpy(array).permute(0, 3, 1, 2).requires_grad_() for array in (x, dy))  # Channels-last.
    weight = torch.from_numpy(kernel).permute(3, 2, 0, 1).contiguous().requires_grad_()

    def convolve() -> torch.Tensor:
        return torch.conv2d(x, weight, stride=stride, padding=len(kernel) // 2, groups=len(weight))

    return [torch.no_grad()(convolve), lambda: torch.autograd.grad(convolve(), (x, weight), dy)]


def make_jax_calls(x: np.ndarray, kernel: np.ndarray, dy: np.ndarray, stride: int) -> list[Callable[[], Any]]:
    import jax

    from sod_jax.nn import tuned_for
    from sod_jax.nn.conv_ops import conv2d
    from sod_jax.runtime.dtypes import get_compiler_options

    def convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
        with tuned_for("cpu", "training"):
            return conv2d(x, kernel, stride)

    def differentiate(x: jax.Array, kernel: jax.Array, dy: jax.Array) -> Any:
        y, backward = jax.vjp(convolve, x, kernel)
        return y, backward(dy)

    arrays = jax.device_put((x, kernel, dy))
    forward, both = (jax.jit(f, compiler_options=get_compiler_options(np.float32)) for f in (convolve, differentiate))
    return [lambda: forward(*arrays[:2]).block_until_ready(), lambda: jax.block_until_ready(both(*arrays))]


def measure_cases(library: str) -> list[list[float]]:
    rng, results = np.random.default_rng(0), []
    for size, stride, side, channels in CASES:
        shapes = [(BATCH_SIZE, side, side, channels), (size, size, 1, channels)]
        shapes.append((BATCH_SIZE, side // stride, side // stride, channels))
        make_calls = make_torch_calls if library == "torch" else make_jax_calls
        calls = make_calls(*(rng.standard_normal(shape, np.float32) for shape in shapes), stride)
        results.append([1e3 * time_calls(call, 0.7)["median"] for call in calls])
    return results


def main() -> None:
    actual = run_worker(sys.executable, "depthwise", "jax").result
    peer = run_worker(REFERENCE_PYTHON, "depthwise", "torch").result
    print("Milliseconds, forward / forward with both gradients.\n")
    print("| Case | sod-jax | PyTorch | Ratio of times |\n|---|---|---|---|")
    for (size, stride, side, channels), *times in zip(CASES, actual, peer, np.divide(actual, peer), strict=True):
        cells = " | ".join(f"{forward:.1f} / {both:.1f}" for forward, both in times)
        print(f"| {size}x{size}, stride {stride}, on {side}x{side}x{channels} | {cells} |")


if __name__ == "__main__":
    print(json.dumps(measure_cases(sys.argv[1]))) if sys.argv[1:] else main()
