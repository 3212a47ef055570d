"""The `jax.pmap` training step."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from sod_jax.backbones.partition import merge_params
from sod_jax.data.preprocess import Preprocessing
from sod_jax.models.base import Variables
from sod_jax.nn import tuned_for
from sod_jax.runtime.dtypes import matmul_precision
from sod_jax.training.batches import normalize_batch
from sod_jax.training.methods import Method, Players
from sod_jax.training.methods.base import DEVICE_AXIS, StepContext
from sod_jax.training.objectives import Terms
from sod_jax.training.optimizers import get_update_count, make_schedule
from sod_jax.training.state import TrainState, get_model_variables

type Batches = Mapping[str, Mapping[str, Any]]  # Arrays by stream, then by field, as the pipeline yields them.


class StepMetrics(NamedTuple):
    """Step metrics, reduced over all devices and identical on every process."""

    scalars: Terms  # The loss terms, "loss", "gradient_norm" and "learning_rate".
    is_finite: jax.Array  # If false, the update was not applied.
    stop_signal: jax.Array  # The highest signal number that any process has received, or 0.


def make_step_context(state: TrainState, step: jax.Array, rng: jax.Array) -> StepContext:
    return StepContext(step, rng, state.collections, DEVICE_AXIS, get_model_variables(state), state.teachers)


def compute_gradients(
    method: Method, preprocessing: Preprocessing, params: Players, batches: Batches, context: StepContext
) -> tuple[Players, Terms, Variables]:
    """Returns the gradients of the trainable parameters, the loss terms and the updated collections."""
    trainable_params, frozen_params = method.partition_params(params)
    normalized_batches = {stream: normalize_batch(preprocessing, fields) for stream, fields in batches.items()}

    def compute_objective(trainable_params: Players) -> tuple[jax.Array, tuple[Terms, Variables]]:
        bound_method = method.bind(context)
        losses, terms = bound_method.losses(merge_params(trainable_params, frozen_params), normalized_batches)
        total = sum(losses.values(), jnp.zeros(()))
        return total, ({"loss": losses["network"], **terms}, bound_method.context.collections)

    with matmul_precision(method.module.dtype):
        gradients, (terms, collections) = jax.grad(compute_objective, has_aux=True)(trainable_params)
    return gradients, terms, collections


def train_step(
    method: Method,
    preprocessing: Preprocessing,
    platform: str,
    state: TrainState,
    batches: Batches,
    step: jax.Array,
    stop_signal: jax.Array,
) -> tuple[TrainState, StepMetrics]:
    """Runs one device's part of a step. Arrays in `batches` are [microbatches, images, ...]; `step` counts from 0."""
    config = method.config
    _, training_key = jax.random.split(jax.random.key(config.seed))
    device_key = jax.random.fold_in(jax.random.fold_in(training_key, step), jax.lax.axis_index(DEVICE_AXIS))

    def process_microbatch(microbatch: Batches, index: jax.Array) -> tuple[Players, Terms, Variables]:
        context = make_step_context(state, step, jax.random.fold_in(device_key, index))
        gradients, terms, collections = compute_gradients(method, preprocessing, state.params, microbatch, context)
        return gradients, jax.tree.map(jnp.float32, terms), optax.tree.cast_like(collections, state.collections)

    with tuned_for(platform, "training"):
        gradients, scalars, collections = _average_results(process_microbatch, batches)

    trainable_params, frozen_params = method.partition_params(state.params)
    new_params, optimizer_states = {}, {}
    for group, optimizer in method.optimizers.items():
        updates, optimizer_states[group] = optimizer.update(
            gradients[group], state.optimizers[group], trainable_params[group]
        )
        new_params[group] = optax.apply_updates(trainable_params[group], updates)
    update_count = get_update_count(state.optimizers["network"])
    average = _update_average(state.average, new_params["network"], collections, config.ema_decay, update_count)

    # A norm is finite only if the square of every gradient is, and Adam stores those squares.
    norms = {group: optax.tree.norm(gradients[group]) for group in gradients}
    scalars["gradient_norm"] = norms["network"]
    scalars["learning_rate"] = jnp.float32(make_schedule(config.optimizer, config.steps)(update_count))
    is_finite = jnp.isfinite(jnp.stack([*scalars.values(), *norms.values()])).all()
    new_state = jax.tree.map(
        functools.partial(jnp.where, is_finite),
        TrainState(new_params, optimizer_states, collections, average),
        state._replace(params=trainable_params, teachers={}),
    )
    new_state = new_state._replace(params=merge_params(new_state.params, frozen_params), teachers=state.teachers)
    return new_state, StepMetrics(scalars, is_finite, jax.lax.pmax(stop_signal, DEVICE_AXIS))


def make_pmapped_step(method: Method, preprocessing: Preprocessing, platform: str) -> Any:
    """Returns `train_step` mapped over all devices, with the state replicated and donated."""
    step = functools.partial(train_step, method, preprocessing, platform)
    return jax.pmap(step, DEVICE_AXIS, in_axes=(None, 0, 0, 0), out_axes=None, donate_argnums=0)


def _average_results(function: Callable[[Batches, jax.Array], Any], batches: Batches) -> Any:
    """Returns the mean of `function(microbatch, index)` over all microbatches and devices, in each result's dtype.

    float32 would round a large integer, so an integer's quotient and remainder by the count are summed instead.
    """
    microbatch_count = len(jax.tree.leaves(batches)[0])
    count = microbatch_count * jax.lax.axis_size(DEVICE_AXIS)
    structure, dtypes = None, []

    def split_result(x: jax.Array) -> list[jax.Array]:
        if jnp.issubdtype(x.dtype, jnp.floating):
            return [x.astype(jnp.float32)]
        return list(jnp.divmod(x if x.dtype.itemsize >= 4 else x.astype(jnp.int32), count))

    def apply(microbatches: Batches, indices: jax.Array) -> list[list[jax.Array]]:
        nonlocal structure, dtypes
        leaves, structure = jax.tree.flatten(function(*jax.tree.map(lambda x: x[0], (microbatches, indices))))
        dtypes = [leaf.dtype for leaf in leaves]
        return list(map(split_result, leaves))

    accumulate = optax.microbatch(apply, (0, 1), 1 if microbatch_count > 1 else None)
    sums = jax.lax.psum(accumulate(batches, jnp.arange(microbatch_count)), DEVICE_AXIS)
    means = [x[0] / count if len(x) == 1 else x[0] + jnp.round(x[1] / count).astype(x[0].dtype) for x in sums]
    return jax.tree.unflatten(structure, [mean.astype(dtype) for mean, dtype in zip(means, dtypes, strict=True)])


def _update_average(
    average: Variables, params: Any, collections: Variables, decay: float, update_count: jax.Array
) -> Variables:
    """Updates the moving average, if there is one. The decay warms up, so that the initial weights fade quickly."""
    if not average:
        return average
    step_size = 1 - jnp.minimum(decay, (1 + update_count) / (10 + update_count))

    def update(new: jax.Array, old: jax.Array) -> jax.Array:
        if not jnp.issubdtype(new.dtype, jnp.floating):
            return new
        return jnp.asarray(optax.incremental_update(new, old, step_size), new.dtype)

    return jax.tree.map(update, {"params": params, **collections}, average)
