"""Compiles a bfloat16 training step for an H100 without a GPU, and prints its memory use and memory traffic.

    pip install "jax[cuda13]"
    python -m benchmarks.gpu_compile pcanet batch_size=16 [KEY=VALUE...] [--hlo FILE]

Nothing is executed, so the figures are not timings. Traffic is the size of the operands and results of every
top-level kernel: it ignores the L2 cache, counts the whole of a sliced operand and omits loop bodies. Autotuning and
cuDNN attention need a device, so both are off.
"""

import argparse
import collections
import functools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jax.experimental import topologies

import benchmarks.fpn  # noqa: F401  It registers the network "fpn".
from sod_jax.training.batches import make_random_fields
from sod_jax.training.config.loading import load_config
from sod_jax.training.methods import make_method
from sod_jax.training.state import init_random_state
from sod_jax.training.step import DEVICE_AXIS, train_step

# XLA's GpuTargetConfigProto, in text format.
H100_TARGET = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
runtime_version { major: 13 }
dnn_version_info { major: 9 minor: 30 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  clock_rate_ghz: 1.98  core_count: 132  fpus_per_core: 128
  device_memory_size: 85000000000  l2_cache_size: 52428800  memory_bandwidth: 3352320000000
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448  shared_memory_per_core: 233472
  threads_per_block_limit: 1024  threads_per_core_limit: 2048  threads_per_warp: 32
}
"""
# Autotuning needs a device. The other two options shorten code generation, which follows all HLO passes.
COMPILER_OPTIONS = {
    "xla_gpu_autotune_level": 0,
    "xla_backend_optimization_level": 0,
    "xla_gpu_disable_gpuasm_optimizations": True,
}
INSTRUCTION_PATTERN = re.compile(r"%(?P<name>\S+) = (?P<shape>.*?) (?P<opcode>[\w-]+)\((?P<operands>.*?)\)(,|$)")
OPCODES_WITHOUT_KERNEL = {"bitcast", "constant", "get-tuple-element", "parameter", "tuple"}


class Kernel(NamedTuple):
    kind: str  # The instruction's name without its number, such as "loop_add_fusion".
    traffic_bytes: int


def compile_step(config_name: str, overrides: dict[str, str]) -> jax.stages.Compiled:
    config = load_config(config_name, {"dtype": "bfloat16"} | overrides)
    method = make_method(config)
    batches = {
        stream: make_random_fields(fields, method.get_batch_size(stream), config.size)
        for stream, fields in method.fields_by_stream.items()
    }
    microbatches = jax.tree.map(lambda x: x.reshape(config.accumulate, -1, *x.shape[1:]), batches)
    state = jax.eval_shape(functools.partial(init_random_state, method))

    # pmap takes only attached devices, so this uses the shard_map that pmap is built on.
    topology = topologies.get_topology_desc("h100", "cuda", topology="1x1x1", target_config=H100_TARGET)
    replicated = jax.NamedSharding(jax.sharding.Mesh(np.array(topology.devices), DEVICE_AXIS), jax.P())
    step = functools.partial(train_step, method, method.default_preprocessing, "gpu")
    step = jax.shard_map(step, mesh=replicated.mesh, in_specs=jax.P(), out_specs=jax.P(), check_vma=False)
    arguments = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=replicated),
        (state, microbatches, np.int32(0), np.int32(0)),
    )
    return jax.jit(step, donate_argnums=0).lower(*arguments).compile(COMPILER_OPTIONS)


def count_bytes(shape: str) -> int:
    """Returns the size of an HLO shape such as "(bf16[2,3]{1,0}, pred[4]{0})"."""
    return sum(
        int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", dimensions)))
        for bits, dimensions in re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", shape)
    )


def parse_kernels(hlo_text: str) -> Iterator[Kernel]:
    """Yields the kernels of the entry computation."""
    result_bytes = {}
    for line in hlo_text.partition("\nENTRY")[2].partition("\n}")[0].splitlines():
        if match := INSTRUCTION_PATTERN.search(line):
            name = match["name"]
            result_bytes[name] = count_bytes(match["shape"])
            if match["opcode"] not in OPCODES_WITHOUT_KERNEL:
                operand_bytes = sum(result_bytes[operand] for operand in re.findall(r"%([\w.-]+)", match["operands"]))
                yield Kernel(name.partition(".")[0], result_bytes[name] + operand_bytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--hlo", type=Path, help="Write the optimised HLO to this file.")
    arguments = parser.parse_args()

    jax.config.update("jax_platforms", "cpu")
    compiled = compile_step(arguments.config, dict(item.split("=", 1) for item in arguments.overrides))
    hlo_text, memory = compiled.as_text(), compiled.memory_analysis()
    if arguments.hlo:
        arguments.hlo.write_text(hlo_text)

    kernels, traffic_by_kind = list(parse_kernels(hlo_text)), collections.Counter()
    for kernel in kernels:
        traffic_by_kind[kernel.kind] += kernel.traffic_bytes
    print(f"Arguments: {memory.argument_size_in_bytes >> 20} MiB. Temporaries: {memory.temp_size_in_bytes >> 20} MiB.")
    print(f"Traffic: {traffic_by_kind.total() / 1e9:.1f} GB in {len(kernels)} kernels, of which")
    for kind, traffic_bytes in traffic_by_kind.most_common(12):
        print(f"{traffic_bytes / 1e9:6.1f} GB  {kind}")


if __name__ == "__main__":
    main()
