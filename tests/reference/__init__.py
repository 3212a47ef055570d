"""Plain PyTorch networks and PySODMetrics, to compare with. They run in `.venv-reference`, by way of `client`."""
