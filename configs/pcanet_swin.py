"""PCANet on two Swin-T streams, with a transformer's recipe: AdamW, a lower backbone rate and stochastic depth.

sod-jax train pcanet_swin --rgbd DATA --workdir runs/pcanet_swin
"""

from ml_collections import ConfigDict

from sod_jax.configs import pcanet


def get_config() -> ConfigDict:
    config = pcanet.get_config()
    # Attention already gives level 6 the whole image, for which the paper needs a 13x13 kernel.
    config.model.update(backbone="timm/swin_tiny_patch4_window7_224.ms_in1k", conv6_size=3, drop_path_rate=0.2)
    config.size = 352
    config.epochs = 60.0
    config.ema_decay = 0.999
    config.optimizer.update(
        learning_rate=3e-4, backbone_rate_factor=0.2, warmup_steps=500, weight_decay=0.05, clip_norm=5.0
    )
    return config
