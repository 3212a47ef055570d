"""The digests by which `evaluate` tells whether two model files come from runs that differ only in seed."""

from typing import Any

import jax
import jax.numpy as jnp

from sod_jax.evaluation.provenance import compute_function_digest, compute_json_digest
from sod_jax.inference.model_file import SavedModel, compute_weights_checksum
from sod_jax.training.inputs import TrainingData
from sod_jax.training.methods import Batch, Method, Players
from sod_jax.training.methods.base import StepContext
from sod_jax.training.state import TrainState
from sod_jax.training.step import AXIS


def compute_run_digests(
    method: Method, state: TrainState, data: TrainingData, initial_model: SavedModel | None
) -> dict[str, str]:
    """Returns digests of the traced losses, the data and the initial weights. `state` may be abstract."""
    config = method.config

    def make_batch(stream: str, fields: tuple[str, ...]) -> Batch:
        size = max(config.augment.sizes, default=config.size)
        image, target = (jnp.zeros((method.get_batch_size(stream), size, size, channels)) for channels in (3, 1))
        targets = (target if field in fields else None for field in ("mask", "depth_target"))
        return Batch((image,) * len(method.module.inputs), *targets)

    def compute_losses(params: Players, collections: Any, step: jax.Array) -> Any:
        batches = {stream: make_batch(stream, fields) for stream, fields in method.fields_by_stream.items()}
        return method.bind(StepContext(step, jax.random.key(0), collections, AXIS)).losses(params, batches)[0]

    mapped_losses = jax.vmap(compute_losses, in_axes=None, axis_name=AXIS, axis_size=1)  # A loss may use collectives.

    depth_settings = [config.data[key] for key in ("depth_kind", "depth_scale", "intrinsics")]
    return {
        "code": compute_function_digest(mapped_losses, state.params, state.collections, jnp.int32(0)),
        "data": compute_json_digest([data.fingerprints, depth_settings]),
        "weights": compute_json_digest(compute_weights_checksum(initial_model) if initial_model else config.weights),
    }
