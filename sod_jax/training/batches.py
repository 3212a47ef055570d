"""A stream's batch as a method receives it, and random batches for tracing and timing."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sod_jax.data.fields import CLEAN_PREFIX, get_field
from sod_jax.data.preprocess import Preprocessing
from sod_jax.errors import make_unknown_name_error
from sod_jax.targets import TARGETS

ATTRIBUTE_BY_FIELD = {"mask": "mask", "depth_target": "depth"}


class Batch(NamedTuple):
    """One stream's examples, as float32 [B, H, W, C].

    Attributes:
        inputs: The network's normalised arguments.
        mask: The ground truth, in 0..1.
        depth: The depth target: relative, with near = 1 and NaN in the holes.
        extras: Every other field of the stream, by name, in 0..1.
        clean_inputs: `inputs`, with the stream's fields `clean/NAME` in place of `NAME`. They have the same crop, and
            none of the other augmentation.
    """

    inputs: tuple[jax.Array, ...]
    mask: jax.Array | None = None
    depth: jax.Array | None = None
    extras: Mapping[str, jax.Array] = {}
    clean_inputs: tuple[jax.Array, ...] = ()

    def make_target(self, name: str) -> jax.Array:
        """Returns the target `name`, made from its field."""
        if name not in TARGETS:
            raise make_unknown_name_error("target", name, TARGETS)
        field = TARGETS[name].field
        values = getattr(self, ATTRIBUTE_BY_FIELD[field]) if field in ATTRIBUTE_BY_FIELD else self.extras[field]
        return TARGETS[name].make(values)


def normalize_batch(preprocessing: Preprocessing, fields: Mapping[str, Any]) -> Batch:
    """Returns the `Batch` of the arrays that the pipeline yields. It runs on the device."""
    extras = {name: jnp.asarray(x, jnp.float32) / (255 if x.dtype == np.uint8 else 1) for name, x in fields.items()}
    attributes = {attribute: extras.pop(field, None) for field, attribute in ATTRIBUTE_BY_FIELD.items()}
    clean_fields = {name: fields.get(CLEAN_PREFIX + name, fields[name]) for name in preprocessing.encodings}
    inputs, clean_inputs = map(preprocessing.normalize, (fields, clean_fields))
    return Batch(inputs, **attributes, extras=extras, clean_inputs=clean_inputs)


def make_random_fields(fields: Collection[str], count: int, size: int) -> dict[str, np.ndarray]:
    """Returns `count` examples as the pipeline yields them."""
    rng, arrays = np.random.default_rng(0), {}
    for name in fields:
        shape, dtype = (count, size, size, get_field(name).channel_count), get_field(name).dtype
        arrays[name] = rng.integers(0, 256, shape, np.uint8) if dtype == np.uint8 else rng.random(shape, np.float32)
    return arrays
