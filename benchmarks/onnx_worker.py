"""Times one ONNX file for `networks`: RUNTIME FILE BATCH, where RUNTIME is "onnxruntime" or "openvino".

Each runtime uses all cores, and knows the batch size when it compiles the model.
"""

import json
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from sod_jax.runtime.timing import time_calls


def make_images(shape: Any) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, tuple(shape), np.uint8)


def make_onnxruntime_call(path: str, batch_size: int) -> Callable[[], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = os.process_cpu_count()
    options.add_free_dimension_override_by_name("batch", batch_size)
    session = onnxruntime.InferenceSession(path, options)
    inputs = {x.name: make_images(x.shape) for x in session.get_inputs()}
    return lambda: session.run(None, inputs)


def make_openvino_call(path: str, batch_size: int) -> Callable[[], Any]:
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({x.any_name: [batch_size, *list(x.partial_shape)[1:]] for x in model.inputs})
    compiled_model = core.compile_model(model, "CPU", {"PERFORMANCE_HINT": "LATENCY"})
    inputs = [make_images(x.shape) for x in compiled_model.inputs]
    return lambda: compiled_model(inputs)


if __name__ == "__main__":
    runtime, path, batch_size = sys.argv[1:]
    make_call = {"onnxruntime": make_onnxruntime_call, "openvino": make_openvino_call}[runtime]
    print(json.dumps(time_calls(make_call(path, int(batch_size)))))
