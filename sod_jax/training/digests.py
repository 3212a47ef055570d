"""The digests by which `evaluate` tells whether two model files come from runs that differ only in seed."""

from sod_jax.data.modalities import MODALITIES
from sod_jax.evaluation.provenance import compute_function_digest, compute_json_digest
from sod_jax.inference.model_file import SavedModel, compute_weights_checksum
from sod_jax.training.inputs import TrainingData
from sod_jax.training.methods import Method
from sod_jax.training.methods.tracing import make_traceable_losses
from sod_jax.training.state import TrainState


def compute_run_digests(
    method: Method, state: TrainState, data: TrainingData, initial_model: SavedModel | None
) -> dict[str, str]:
    """Returns digests of the traced losses, the data and the initial weights. `state` may be abstract."""
    config = method.config
    compute_losses = make_traceable_losses(method, max(config.augment.sizes, default=config.size))
    settings = [config.data[key] for modality in MODALITIES.values() for key in modality.setting_names]
    return {
        "code": compute_function_digest(compute_losses, state.params, state.collections),
        "data": compute_json_digest([data.fingerprints, settings]),
        "weights": compute_json_digest(compute_weights_checksum(initial_model) if initial_model else config.weights),
    }
