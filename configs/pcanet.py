"""PCANet on the paper's data, with Adam.

sod-jax prepare njud --source NJUD.zip --depth-kind KIND --draw-splits 0
sod-jax prepare nlpr --source NLPR.zip --draw-splits 0
sod-jax train pcanet --workdir runs/pcanet
"""

from ml_collections import ConfigDict

from sod_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_base_config("pcanet")
    config.model = {"backbone": "vgg16", "width": 1.0, "cross_modal": True, "bpdc": True}
    config.model.update(depth_backbone="", decoder_width=1.0, conv6_size=13, drop_path_rate=None)
    config.size = 224
    config.depth_input = "stretched-hha"  # Or "hha", with Gupta's constants, or "plain".
    config.steps = 10_000
    config.batch_size = 8
    config.optimizer = base.make_optimizer_config("adam", 1e-4, warmup_steps=100, weight_decay=1e-2, clip_norm=20.0)
    config.loss = {"level_wise": True, "sum_over_pixels": False}
    config.data.rgbd = ("njud:drawn_train", "nlpr:drawn_train")
    config.data.val = ("njud:drawn_val", "nlpr:drawn_val")
    config.data.test = ("njud:drawn_test", "nlpr:drawn_test", "stereo797:test")
    return config
