"""PCANet's training method."""

from collections.abc import Mapping

from sod_jax.losses import compute_weighted_loss
from sod_jax.training import objectives
from sod_jax.training.methods.base import Batch, Method, Players
from sod_jax.training.objectives import Terms


class PCANetMethod(Method):
    """Supervises every side output with the masks of one RGB-D stream."""

    network = "pcanet"
    loss_keys = ("level_wise", "sum_over_pixels")

    @property
    def fields_by_stream(self) -> dict[str, tuple[str, ...]]:
        return {"rgbd": ("image", "depth", "mask")}

    def losses(self, params: Players, batches: Mapping[str, Batch]) -> tuple[Terms, Terms]:
        output, mask = self.forward(params, batches), batches["rgbd"].mask
        assert mask is not None
        terms = objectives.pcanet_terms(output, mask, level_wise=self.config.loss.level_wise)
        weight = output.saliency[0].size if self.config.loss.sum_over_pixels else 1
        return {"network": compute_weighted_loss(terms, dict.fromkeys(terms, weight))}, terms
