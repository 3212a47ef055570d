"""Writing a model as StableHLO, ONNX or a model file."""
