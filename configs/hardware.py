"""Hardware overlays, named after a config as in `synergy+gpu8`. Each keeps `steps * batch_size` constant."""

from collections.abc import Callable
from functools import partial

from ml_collections import ConfigDict

from sod_jax.arithmetic import ceil_div


def accumulate_in_two_microbatches(config: ConfigDict) -> None:
    """Roughly halves the memory of activations."""
    config.accumulate = max(config.accumulate, 2)
    _limit_rgb_ratio(config, config.accumulate)


def scale_batch_size(config: ConfigDict, factor: int, device_count: int) -> None:
    """Multiplies the batch size by `factor` and the learning rates by its square root, and divides the steps by it."""
    config.batch_size *= factor
    config.accumulate = 1
    _limit_rgb_ratio(config, device_count)
    for key in ("steps", "validate_every", "checkpoint_every"):
        config[key] = ceil_div(config[key], factor)
    for key, optimizer in config.items():
        if key.endswith("optimizer"):
            optimizer.learning_rate *= factor**0.5
            optimizer.warmup_steps = max(optimizer.warmup_steps, config.steps // 20)
            if optimizer.schedule == "step":
                optimizer.decay_every = ceil_div(optimizer.decay_every, factor)


def _limit_rgb_ratio(config: ConfigDict, microbatch_count: int) -> None:
    """Lowers `rgb_per_rgbd` until every microbatch holds an image with depth."""
    if "rgb_per_rgbd" in config:
        config.rgb_per_rgbd = min(config.rgb_per_rgbd, config.batch_size // microbatch_count - 1)


OVERLAYS: dict[str, Callable[[ConfigDict], None]] = {
    "gpu1": accumulate_in_two_microbatches,
    "gpu8": partial(scale_batch_size, factor=4, device_count=8),
    "tpu32": partial(scale_batch_size, factor=8, device_count=32),
}
