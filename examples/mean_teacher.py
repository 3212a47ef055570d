"""Mean teacher (Tarvainen and Valpola, 2017): a stream of unlabelled images, taught by the weights' moving average.

sod-jax train examples/mean_teacher.py --rgb LABELLED --config.data.unlabelled=IMAGES --workdir runs/mean_teacher
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from sod_jax.configs import supervised
from sod_jax.training.methods import METHODS, Batch, Players, SupervisedMethod
from sod_jax.training.objectives import Terms


class MeanTeacher(SupervisedMethod):
    @property
    def fields_by_stream(self) -> dict[str, tuple[str, ...]]:
        return {"rgb": ("image", "mask"), "unlabelled": ("image", "clean/image")}

    def losses(self, params: Players, batches: Mapping[str, Batch]) -> tuple[Terms, Terms]:
        losses, terms = super().losses(params, {"rgb": batches["rgb"]})
        # The student sees the degraded image, and the teacher the same crop without degradation.
        student = self.forward(params, {"unlabelled": batches["unlabelled"]}).saliency
        teacher = self.apply_average(batches["unlabelled"].clean_inputs).saliency
        terms["consistency"] = jnp.mean((jax.nn.sigmoid(student) - jax.nn.sigmoid(teacher)) ** 2)
        ramp = jnp.minimum(4 * self.context.step / self.config.steps, 1)  # The early teacher knows nothing.
        return {"network": losses["network"] + ramp * self.config.consistency_weight * terms["consistency"]}, terms


METHODS["mean_teacher"] = MeanTeacher


def get_config() -> ConfigDict:
    config = supervised.get_config()
    config.update(method="mean_teacher", network="lean", epochs=20, ema_decay=0.99, consistency_weight=10.0)
    config.model = {"backbone": "resnet18", "depth": "none"}
    config.augment.update(color_jitter=0.4, blur=0.5)
    return config
