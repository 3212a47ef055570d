"""The fields of a batch, and the roles of the files that each is made from."""

import dataclasses
from collections.abc import Collection

import numpy as np

from sod_jax.errors import make_unknown_name_error


@dataclasses.dataclass(frozen=True)
class Field:
    """One array of a batch.

    Attributes:
        roles: The file roles that can supply the field. Any one of them is sufficient.
        description: What messages call those files.
        dtype: The array's type.
        channel_count: The size of the array's last axis.
        is_precomputed: Whether `Dataset.precompute_field` makes it once for all examples. Any other field is decoded
            by the `Record` method that is named after its role.
    """

    roles: tuple[str, ...]
    description: str
    dtype: type[np.generic]
    channel_count: int
    is_precomputed: bool = False

    @property
    def bytes_per_pixel(self) -> int:
        return self.channel_count * np.dtype(self.dtype).itemsize

    def is_available(self, roles: Collection[str]) -> bool:
        """Returns whether a dataset with files of `roles` supplies this field."""
        return any(role in roles for role in self.roles)


FIELDS = {
    "image": Field(("image",), "images", np.uint8, 3),
    "mask": Field(("mask",), "masks", np.uint8, 1),
    # The network's depth input, in the form that `Preprocessing.depth` names.
    "depth": Field(("depth", "hha"), "depth maps", np.uint8, 3, is_precomputed=True),
    # Relative depth, with NaN in the holes.
    "depth_target": Field(("depth",), "depth maps", np.float32, 1, is_precomputed=True),
}


def get_roles(fields: Collection[str]) -> set[str]:
    """Returns the file roles that can supply any of `fields`."""
    for field in fields:
        if field not in FIELDS:
            raise make_unknown_name_error("batch field", field, FIELDS)
    return {role for field in fields for role in FIELDS[field].roles}
