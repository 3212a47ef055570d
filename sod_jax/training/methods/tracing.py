"""A method's losses as a function of its variables alone, for tracing them without data or devices."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from sod_jax.data.fields import get_field
from sod_jax.models.base import Variables
from sod_jax.training.batches import normalize_batch
from sod_jax.training.methods.base import DEVICE_AXIS, Method, Players, StepContext

EXAMPLE_COUNT = 2


def make_traceable_losses(method: Method, size: int) -> Callable[[Players, Variables], Any]:
    """Returns a function from parameters and collections to the losses of batches of zeros, on one device."""

    def make_zeros(field: str) -> jax.Array:
        return jnp.zeros((EXAMPLE_COUNT, size, size, get_field(field).channel_count), get_field(field).dtype)

    def compute_losses(params: Players, collections: Variables) -> Any:
        batches = {
            stream: normalize_batch(method.default_preprocessing, {field: make_zeros(field) for field in fields})
            for stream, fields in method.fields_by_stream.items()
        }
        teachers = {name: jax.tree.map(jnp.zeros_like, x.variables) for name, x in method.teacher_models.items()}
        average = {"params": params["network"], **collections}
        step = jax.lax.axis_index(DEVICE_AXIS)  # 0, but not a constant.
        context = StepContext(step, jax.random.key(0), collections, DEVICE_AXIS, average, teachers)
        return method.bind(context).losses(params, batches)[0]

    return jax.vmap(compute_losses, in_axes=None, axis_name=DEVICE_AXIS, axis_size=1)
