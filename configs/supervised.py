"""Any registered network, trained on images with masks. Every output is supervised.

sod-jax --import my_net.py train supervised --config.network=my_net --rgbd DATA --workdir runs/mine
"""

from ml_collections import ConfigDict

from sod_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_base_config("supervised")
    config.network = ""  # A name given to `register_network`.
    config.model = {}  # The module's constructor arguments. `load_config` adds their defaults.
    config.size = 256
    config.steps = 2000
    config.batch_size = 8
    config.validate_every = config.checkpoint_every = 500
    config.optimizer = base.make_optimizer_config("adam", 3e-4, warmup_steps=20, weight_decay=1e-2, clip_norm=5.0)
    # `load_config` adds every other registered loss with the weight 0. `sides` scales the side outputs' losses.
    config.loss = {"cross_entropy": 1.0, "iou": 1.0, "sides": 1.0, "depth": 1.0}
    return config
