"""What is derived from a network's logits: cut-outs, object geometry and smoothing over time."""
