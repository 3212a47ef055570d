"""Runs ONNX models where JAX is not installed."""

import importlib.util

import onnxruntime

assert importlib.util.find_spec("jax") is None


def run_model(model, batches):
    """Returns the metadata and, for each batch of inputs by name, the outputs by name. `model` is a path or bytes."""
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    outputs = [dict(zip(names, session.run(None, batch), strict=True)) for batch in batches]
    return session.get_modelmeta().custom_metadata_map, outputs
