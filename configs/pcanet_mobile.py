"""PCANet on two MobileNetV3 streams, with a narrow decoder and `pcanet_swin`'s recipe.

sod-jax train pcanet_mobile --rgbd DATA --workdir runs/pcanet_mobile
"""

from ml_collections import ConfigDict

from sod_jax.configs import pcanet_swin


def get_config() -> ConfigDict:
    config = pcanet_swin.get_config()
    config.model.update(backbone="timm/mobilenetv3_large_100.ra_in1k", decoder_width=0.125, drop_path_rate=0.0)
    config.size = 320
    config.optimizer.update(learning_rate=1e-3, backbone_rate_factor=0.1, weight_decay=0.01)
    return config
