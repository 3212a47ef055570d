"""The fields of a batch: the mask, and those that the modalities declare."""

from collections.abc import Collection

import numpy as np

from sod_jax.data.modalities import MODALITIES, Field
from sod_jax.errors import make_unknown_name_error

CLEAN_PREFIX = "clean/"  # "clean/image" has the crop of "image", but none of its other augmentation.
MASK_FIELD = Field(("mask",), "masks", np.uint8, 1, lambda record, _preprocessing: record.read("mask"))


def get_field(name: str) -> Field:
    """Returns the record of a batch field."""
    fields = {"mask": MASK_FIELD}
    for modality_name, modality in MODALITIES.items():
        fields |= modality.fields
        fields[CLEAN_PREFIX + modality_name] = fields[modality_name]._replace(augment=None)
    if name not in fields:
        raise make_unknown_name_error("batch field", name, fields)
    return fields[name]


def get_field_roles(fields: Collection[str]) -> set[str]:
    """Returns the file roles that can supply any of `fields`."""
    return {role for field in fields for role in get_field(field).roles}


def list_field_modalities(fields: Collection[str]) -> list[str]:
    """Returns the names of the modalities whose inputs are among `fields`, in their order."""
    names = (field.removeprefix(CLEAN_PREFIX) for field in fields)
    return list(dict.fromkeys(name for name in names if name in MODALITIES))
