"""Modalities: the inputs that are aligned with an image. `MODALITIES` holds them by name. Nothing here imports JAX."""

from sod_jax.data.modalities import depth, image, thermal
from sod_jax.data.modalities.base import (
    MODALITIES,
    Field,
    InputReader,
    Modality,
    Role,
    list_other_modalities,
    register_modality,
)

__all__ = [
    "MODALITIES",
    "Field",
    "InputReader",
    "Modality",
    "Role",
    "depth",
    "image",
    "list_other_modalities",
    "register_modality",
    "thermal",
]
