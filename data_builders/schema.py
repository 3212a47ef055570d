"""The stored form of an example in a prepared dataset, and its encoding and decoding."""

import dataclasses
import functools
import zlib
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.example_parser import ExampleParserNp

from sod_jax.data.depth.maps import Depth, DepthSettings
from sod_jax.io import images


def make_features() -> tfds.features.FeaturesDict:
    """Returns the features, which are the same for every dataset. A map that the source lacks has no pixels."""

    def make_map_feature(dtype: type, doc: str, *channels: int) -> tfds.features.Tensor:
        feature = tfds.features.Tensor(shape=(None, None, *channels), dtype=dtype, encoding="zlib", doc=doc)
        # Examples arrive encoded by `encode_map`. A subclass would be named in the stored dataset, and reading that
        # would then need this package.
        feature.encode_example = lambda encoded: encoded
        return feature

    return tfds.features.FeaturesDict(
        {
            "name": tfds.features.Text(),
            "image": tfds.features.Image(shape=(None, None, 3)),
            "mask": make_map_feature(np.uint8, "255 on the salient object and 0 elsewhere, at the mask file's size."),
            "depth": make_map_feature(
                np.float32, "The file's own values and size. NaN is missing, as are 0 and 65535 in metric depth."
            ),
            "depth_kind": tfds.features.Text(doc="metric, near-bright or near-dark."),
            "depth_scale": tfds.features.Scalar(np.float32, doc="Units per metre; 0 if relative or unknown."),
            "intrinsics": tfds.features.Tensor(shape=(4,), dtype=np.float32, doc="fx, fy, cx, cy; 0 if unknown."),
            "hha": make_map_feature(np.uint8, "An HHA image that came with the source.", 3),
        }
    )


def encode_map(array: np.ndarray) -> dict[str, Any]:
    """Encodes like a TFDS zlib tensor, but on the caller's thread and at level 1, which is five times as fast."""
    return {"value": zlib.compress(array.tobytes(), level=1), "shape": array.shape}


@dataclasses.dataclass(frozen=True)
class StoredRecord:
    """One example of `source`. It implements `sod_jax.data.dataset.Record`."""

    fields: Mapping[str, Any]
    source: StoredRecords

    def _decode(self, key: str) -> Any:
        return self.source.features[key].decode_example_np(self.fields[key])

    def image(self) -> np.ndarray:
        content = self.fields["image"]
        if b"ICC_PROFILE\0" in content or b"iCCP" in content:  # Release 0.3.0 stored images with any profile.
            return images.read_image(content)
        # The file was validated, and is 8-bit RGB. OpenCV decodes it without copies or the GIL.
        bgr: Any = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
        return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB, bgr)

    def image_shape(self) -> tuple[int, int]:
        with images.open_image(self.fields["image"]) as image:
            return image.height, image.width

    def mask(self) -> np.ndarray:
        """Returns uint8 [H, W], 0 or 255."""
        return self._decode("mask")

    def hha(self) -> np.ndarray:
        return self._decode("hha")

    def depth(self) -> Depth:
        camera = tuple(map(float, self.fields["intrinsics"]))
        kind, scale = self.fields["depth_kind"].decode(), float(self.fields["depth_scale"]) or None
        settings = self.source.settings.with_defaults(DepthSettings(kind, scale, camera if any(camera) else None))
        if settings.kind == "metric" and not settings.scale:
            settings = dataclasses.replace(settings, scale=scale)
        name = self.fields["name"].decode()
        return Depth.restore(self._decode("depth"), settings, name, is_scale_stated=self.source.is_scale_stated)


@dataclasses.dataclass
class StoredRecords:
    """A prepared split. It implements `sod_jax.data.dataset.RecordSource`, and can be pickled.

    Attributes:
        directory: The dataset's local directory.
        version: Changes when the dataset does.
        split: The split's name.
        settings: Override the stored depth settings.
        is_scale_stated: Whether the depth scale comes from the user, and is not the default.
    """

    directory: str
    version: str
    split: str
    settings: DepthSettings
    is_scale_stated: bool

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
