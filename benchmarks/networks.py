"""Times the networks beside PyTorch, ONNX Runtime and OpenVINO. Each figure comes from a separate process.

python -m benchmarks.networks --modes infer --batches 1                            # A CPU.
python -m benchmarks.networks --batches 1 32 --torch-python CUDA_VENV/bin/python --peers plain tuned compiled  # A GPU.
python -m benchmarks.networks --networks backbones --peers plain tuned               # Each family, beside timm.

"plain", "tuned" and "compiled" are the PyTorch variants of `torch_worker`. They have no implementation of rgb-small.
ONNX Runtime and OpenVINO run the network's ONNX export on the CPU, for inference only. "int8" is ONNX Runtime on the
quantised export: it computes another function, so it is never the best peer.
"""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import REFERENCE_PYTHON, ProcessResult, run
from sod_jax.runtime.process import HUGE_PAGE_TUNABLE

TORCH_NETWORKS, TORCH_PEERS = ("pcanet", "synergy"), ("plain", "tuned", "compiled")
BACKBONES = (
    "timm/resnet18",
    "timm/mobilenetv2_100",
    "timm/mobilenetv3_large_100",
    "timm/convnext_tiny",
    "timm/pvt_v2_b0",
    "timm/swin_tiny_patch4_window7_224",
    "facebook/sam2.1-hiera-tiny",
)
# The runtime and the file of each ONNX peer.
ONNX_PEERS = {
    "onnxruntime": ("onnxruntime", "float32.onnx"),
    "openvino": ("openvino", "float32.onnx"),
    "int8": ("onnxruntime", "int8.onnx"),
}
# The commands enable huge pages. Every process gets them here, so that they favour none.
ENVIRONMENT = {"GLIBC_TUNABLES": f"{HUGE_PAGE_TUNABLE}=1"}


def run_worker(python: str, worker: str, *arguments: object, **environment: str) -> ProcessResult:
    return run(python, "-m", f"benchmarks.{worker}", *arguments, **ENVIRONMENT, **environment)


def measure_row(network: str, mode: str, batch_size: int, options: argparse.Namespace) -> dict[str, ProcessResult]:
    """Runs sod-jax and each peer that supports the network and the mode."""
    runs = {"sod-jax": run_worker(sys.executable, "jax_worker", "time", network, mode, batch_size)}
    with tempfile.TemporaryDirectory() as directory:
        is_backbone = "/" in network and not Path(network).exists()
        has_export = mode == "infer" and not is_backbone
        if has_export and ONNX_PEERS.keys() & options.peers:
            run_worker(sys.executable, "jax_worker", "export", network, directory)
        for peer in options.peers:
            if peer in ONNX_PEERS and has_export:
                runtime, file_name = ONNX_PEERS[peer]
                runs[peer] = run_worker(
                    REFERENCE_PYTHON, "onnx_worker", runtime, Path(directory, file_name), batch_size
                )
            elif peer in TORCH_PEERS and (network in TORCH_NETWORKS or is_backbone):
                arguments = (network, mode, batch_size, peer)
                runs[peer] = run_worker(
                    options.torch_python, "torch_worker", *arguments, TORCHINDUCTOR_CACHE_DIR=directory
                )
    return runs


def format_cells(runs: dict[str, ProcessResult], batch_size: int, names: list[str]) -> list[str]:
    rates = {name: batch_size / process.result["median"] for name, process in runs.items()}
    peaks = {name: process.result.get("device_megabytes") or process.peak_megabytes for name, process in runs.items()}
    best_rate = max((rate for name, rate in rates.items() if name not in ("sod-jax", "int8")), default=None)
    return [
        *(f"{rates[name]:.2f} ({peaks[name]:.0f} MB)" if name in runs else "-" for name in names),
        f"{rates['sod-jax'] / best_rate:.2f}" if best_rate else "-",
        " / ".join(f"{runs[name].result['first']:.0f}" for name in ("sod-jax", "compiled") if name in runs),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--networks", nargs="+", default=[*TORCH_NETWORKS, "rgb-small"], help="Configs, models or backbones."
    )
    parser.add_argument("--modes", nargs="+", choices=["infer", "train"], default=["infer", "train"])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 4])
    peers = [*TORCH_PEERS, *ONNX_PEERS]
    parser.add_argument("--peers", nargs="+", choices=peers, default=peers)
    parser.add_argument("--torch-python", default=REFERENCE_PYTHON)
    options = parser.parse_args()

    device = run_worker(sys.executable, "jax_worker", "device").result
    print(f"{device['name']}; matrix products run at {device['flops'] / 1e9:.0f} GFLOP/s.")
    print("Each cell has images a second and peak memory.\n")
    names = ["sod-jax", *options.peers]
    headings = ["network", "mode", "batch", *names, "ratio to the best peer", "first call, s (sod-jax / compiled)"]
    print(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    networks = BACKBONES if options.networks == ["backbones"] else options.networks
    for network, mode, batch_size in itertools.product(networks, options.modes, options.batches):
        batch_size += batch_size % 2 * (mode == "train" and network != "pcanet")  # These train on two datasets at once.
        cells = format_cells(measure_row(network, mode, batch_size, options), batch_size, names)
        print(f"| {' | '.join([network, mode, str(batch_size), *cells])} |", flush=True)


if __name__ == "__main__":
    main()
