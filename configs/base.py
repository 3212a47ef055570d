"""The keys that every method has."""

from ml_collections import ConfigDict

from sod_jax.data.augmentation import GEOMETRY_OPTIONS
from sod_jax.data.modalities import MODALITIES

# The data streams that have an option of their own. A method may declare any others.
STANDARD_STREAMS = ("rgb", "rgbd", "rgbt")


def make_optimizer_config(name: str, learning_rate: float, **overrides: object) -> ConfigDict:
    """Returns an optimiser's keys. `name` is "adam", "muon" or "sgd"."""
    defaults = {
        "schedule": "cosine",  # Or "constant", "polynomial" or "step". Cosine and polynomial end at zero.
        "warmup_steps": 0,
        "power": 0.9,  # The polynomial schedule's exponent.
        "decay_every": 1000,  # The step schedule multiplies the rate by `decay_factor` at this interval.
        "decay_factor": 0.1,
        "backbone_rate_factor": 1.0,  # The backbones' learning rate, relative to `learning_rate`.
        "momentum": 0.9,  # Adam's beta 1.
        "weight_decay": 0.0,  # Of kernels only. Added to the gradient by SGD, decoupled by the others.
        "clip_norm": 0.0,  # 0 disables clipping.
    }
    return ConfigDict({"name": name, "learning_rate": learning_rate, **defaults, **overrides})


def get_base_config(method: str) -> ConfigDict:
    """Returns the shared keys. A method's config adds `model`, `size`, `steps`, `batch_size`, `optimizer`, `loss`."""
    config = ConfigDict()
    config.method = method
    config.weights = "imagenet"  # Or "random", a hub name or a safetensors file.
    config.init = ""  # A model to start from, instead of `weights`.
    config.only = ()  # The top-level submodules to train. Empty means all.
    config.epochs = 0.0  # If positive, it sets `steps`: this many passes over the labelled data.
    config.seed = 0
    config.dtype = "auto"
    config.deterministic = False  # Restricts GPUs to deterministic kernels.
    config.accumulate = 1  # Gradient accumulation: each device splits its batch into this many microbatches.
    config.ema_decay = 0.0  # If positive, the saved model is an exponential moving average of the weights.
    config.log_every = 10
    config.validate_every = 1000
    config.checkpoint_every = 1000
    config.profile_steps = 0  # The number of steps to record in a profiler trace.
    config.augment = dict(GEOMETRY_OPTIONS)
    config.data = dict.fromkeys((*STANDARD_STREAMS, "val", "test"), ())
    for modality in MODALITIES.values():  # Their encodings, augmentation and reading settings.
        config.update(modality.get_config_defaults())
    return config


def apply_tiny_overrides(config: ConfigDict) -> ConfigDict:
    """Sets an eighth of the width, random initial weights and no default data, so that nothing is downloaded."""
    config.model.width = 0.125
    config.weights = "random"
    config.size = 64
    config.steps = 300
    config.batch_size = 8
    config.validate_every = config.checkpoint_every = 100
    config.optimizer = make_optimizer_config("adam", 1e-3, schedule="constant", warmup_steps=10, clip_norm=5.0)
    config.data = get_base_config(config.method).data
    return config
