"""SynergyNet as in the paper: masks from DUTS-TR, and depth from 1,485 NJUD and 700 NLPR frames.

sod-jax prepare duts --source DUTS-TR.zip
sod-jax prepare njud --source NJUD.zip --depth-kind KIND --split train=njud_train.txt --split test=njud_test.txt
sod-jax prepare nlpr --source NLPR.zip --split train=nlpr_train.txt --split test=nlpr_test.txt
sod-jax train synergy --workdir runs/synergy
"""

from ml_collections import ConfigDict

from sod_jax.configs import base

TEST_SETS = ("njud", "nlpr", "lfsd", "stereo797", "rgbd135", "sip", "dut_rgbd")


def get_config() -> ConfigDict:
    config = base.get_base_config("synergy")
    config.model = {"backbone": "vgg19", "width": 1.0, "attention": True, "depth_branch": True, "drop_path_rate": None}
    config.size = 256
    config.steps = 40_000
    config.batch_size = 16  # Half from each set.
    config.optimizer = base.make_optimizer_config("adam", 1e-4)
    config.discriminator_optimizer = base.make_optimizer_config("adam", 5e-5)
    # The lambdas of Eq. 14.
    config.loss = {"s": 1.75, "d": 1.0, "init": 0.2, "adv_s": 0.002, "adv_d": 0.001, "adversarial": True}
    config.data.rgb = ("duts:train",)
    config.data.rgbd = ("njud:train", "nlpr:train")
    config.data.test = tuple(f"{name}:test" for name in TEST_SETS)
    return config
