"""The stored form of an example in a prepared dataset, and its encoding and decoding."""

import dataclasses
import functools
import hashlib
from collections.abc import Collection, Mapping
from typing import Any

import cv2
import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.example_parser import ExampleParserNp

from sod_jax.data.depth.maps import DepthSettings
from sod_jax.data_builders.depth_storage import DepthStorage, HHAStorage
from sod_jax.data_builders.storage import MaskStorage, RoleStorage
from sod_jax.io import images

# Every dataset has these features. It has another role's only if its source has such files.
STANDARD_STORAGES = {item.role: item for item in (MaskStorage("mask"), DepthStorage("depth"), HHAStorage("hha"))}


def get_storage(role: str) -> RoleStorage:
    """Returns the storage of any role but the image."""
    return STANDARD_STORAGES.get(role) or RoleStorage(role)


def list_stored_roles(present_roles: Collection[str]) -> list[str]:
    """Returns the roles besides the image that a dataset with files of `present_roles` has features for."""
    return [*STANDARD_STORAGES, *sorted(set(present_roles) - {"image", *STANDARD_STORAGES})]


def make_features(roles: Collection[str]) -> tfds.features.FeaturesDict:
    features = {"name": tfds.features.Text(), "image": tfds.features.Image(shape=(None, None, 3))}
    for role in roles:
        features |= get_storage(role).make_features()
    return tfds.features.FeaturesDict(features)


@dataclasses.dataclass(frozen=True)
class StoredRecord:
    """One example of `source`. It implements `sod_jax.data.dataset.Record`."""

    fields: Mapping[str, Any]
    source: StoredRecords

    def decode_feature(self, key: str) -> Any:
        return self.source.features[key].decode_example_np(self.fields[key])

    def read(self, role: str) -> Any:
        return self._decode_image() if role == "image" else get_storage(role).decode(self)

    def _decode_image(self) -> np.ndarray:
        content = self.fields["image"]
        if b"ICC_PROFILE\0" in content or b"iCCP" in content:  # Release 0.3.0 stored images with any profile.
            return images.read_image(content)
        # The file was validated, and is 8-bit RGB. OpenCV decodes it without copies or the GIL.
        bgr: Any = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
        return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB, bgr)

    def image_shape(self) -> tuple[int, int]:
        with images.open_image(self.fields["image"]) as image:
            return image.height, image.width

    def compute_digest(self, role: str) -> bytes:
        values, settings = get_storage(role).get_digest_inputs(self)
        digest = hashlib.sha256(repr((values.shape, settings)).encode())
        digest.update(np.ascontiguousarray(values).data)
        return digest.digest()


@dataclasses.dataclass
class StoredRecords:
    """A prepared split. It implements `sod_jax.data.dataset.RecordSource`, and can be pickled.

    Attributes:
        directory: The dataset's local directory.
        version: Changes when the dataset does.
        split: The split's name.
        settings: Override the stored depth settings.
        metadata: The split's metadata, without the lists of its examples.
    """

    directory: str
    version: str
    split: str
    settings: DepthSettings
    metadata: Mapping[str, Any]

    def __post_init__(self) -> None:
        self.variant = repr((self.split, self.settings))

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("features", "_reader")}

    @functools.cached_property
    def features(self) -> tfds.features.FeaturesDict:
        return tfds.features.FeatureConnector.from_config(self.directory)

    @functools.cached_property
    def _reader(self) -> tuple[Any, ExampleParserNp]:
        builder = tfds.builder_from_directory(self.directory)
        data_source = builder.as_data_source(self.split, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES)
        return data_source, ExampleParserNp(self.features.get_serialized_info())

    def __getitem__(self, index: int) -> StoredRecord:
        data_source, parser = self._reader
        return StoredRecord(parser.parse_example(data_source[index]), self)
