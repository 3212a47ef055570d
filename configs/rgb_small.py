"""The second of the three runs that make `rgb-small`: at its full size, with the learning rate decaying to zero.

sod-jax train rgb_small --init runs/rgb_small_start --workdir runs/rgb_small
"""

from ml_collections import ConfigDict

from sod_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_base_config("lean")
    config.model = {"backbone": "dinov2-small", "width": 1.0, "depth": "predicted", "drop_path_rate": None}
    config.size = 352
    config.steps = 770
    config.seed = 1
    config.batch_size = 8
    config.rgb_per_rgbd = 7  # The number of RGB images in a batch for each RGB-D image.
    config.rgbd_masks = False  # Whether the RGB-D set also has masks and supervises saliency.
    config.checkpoint_every = 100
    config.augment.crop = 0.05
    config.optimizer = base.make_optimizer_config("adam", 2.5e-4, warmup_steps=20, weight_decay=1e-2, clip_norm=2.0)
    config.loss = {"saliency": 1.0, "coarse": 0.4, "absolute": 0.0, "depth": 0.15}
    config.data.rgb = ("duts:train[200:]",)
    config.data.rgbd = ("nlpr:train[:630]",)
    config.data.val = ("duts:train[:200]", "nlpr:train[630:]")
    return config
