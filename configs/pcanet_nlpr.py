"""`pcanet` on NLPR's training frames alone, with model-labelled masks, in a run that suits a CPU.

scripts/train-shipped DUTS-TR NLPR rgb labels
sod-jax train pcanet_nlpr --workdir runs/pcanet_nlpr
"""

from ml_collections import ConfigDict

from sod_jax.configs import pcanet


def get_config() -> ConfigDict:
    config = pcanet.get_config()
    config.size = 128
    config.steps = 1200
    config.batch_size = 4
    config.validate_every = config.checkpoint_every = 400
    config.optimizer.warmup_steps = 30
    config.data.rgbd = ("nlpr_labelled:train[:630]",)
    config.data.val = ("nlpr_labelled:train[630:]",)
    config.data.test = ("nlpr:test",)
    return config
