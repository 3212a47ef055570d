"""Reading a dataset's examples as arrays of a network's input size."""

from collections.abc import Collection, Sequence
from typing import Any

import cv2
import numpy as np

from sod_jax.data.augmentation import CropBox
from sod_jax.data.dataset import Dataset
from sod_jax.data.fields import get_field
from sod_jax.data.pipeline.decode_cache import DecodeCache, get_max_cache_bytes
from sod_jax.data.preprocess import Preprocessing
from sod_jax.data.resampling import crop_and_resize, downscale

type Example = dict[str, np.ndarray]


class ExampleSource:
    """Concatenated datasets. It can be pickled for worker processes, in which no user's modality is registered."""

    def __init__(self, datasets: Sequence[Dataset], fields: Collection[str], preprocessing: Preprocessing) -> None:
        """Computes the precomputed fields of every example, unless they are cached.

        Args:
            datasets: The datasets, which must supply `fields`.
            fields: The names of an example's arrays.
            preprocessing: The input size, and each input's encoding.
        """
        self.datasets, self.preprocessing = datasets, preprocessing
        self.fields = {name: get_field(name) for name in fields}
        self._precomputed: dict[str, list[Any]] = {
            name: [field.precompute(dataset, preprocessing) for dataset in datasets]
            for name, field in self.fields.items()
            if field.precompute
        }
        self._start_indices = np.cumsum([0, *map(len, datasets)])
        self._decode_cache = DecodeCache(len(self.fields) * len(self), get_max_cache_bytes())

    def __len__(self) -> int:
        return int(self._start_indices[-1])

    def __getstate__(self) -> dict[str, Any]:
        """Replaces the memory maps by their paths, as pickling would copy their content."""
        paths = {field: [array.filename for array in arrays] for field, arrays in self._precomputed.items()}
        return vars(self) | {"_precomputed": paths}

    def __setstate__(self, state: dict[str, Any]) -> None:
        arrays = {field: [np.load(path, "r") for path in paths] for field, paths in state["_precomputed"].items()}
        vars(self).update(state, _precomputed=arrays)

    def load(
        self, index: int, crop_box: CropBox | None = None, fields: Collection[str] = (), size: int | None = None
    ) -> Example:
        """Returns one example, with each field as [size, size, channels].

        Args:
            index: The example's index.
            crop_box: The crop of every field. Training passes one, and only then are decoded images cached.
            fields: By default all fields of this source.
            size: By default that of `preprocessing`.
        """
        dataset_index = int(np.searchsorted(self._start_indices, index, "right")) - 1
        row, record = index - int(self._start_indices[dataset_index]), None

        def decode(name: str) -> np.ndarray:
            nonlocal record
            record, decode_field = record or self.datasets[dataset_index][row], self.fields[name].decode
            assert decode_field is not None
            return downscale(decode_field(record, self.preprocessing), self.preprocessing.size, crop_box)

        def read(name: str) -> np.ndarray:
            if name in self._precomputed:
                array = self._precomputed[name][dataset_index][row]
                # OpenCV converts float16 many times faster than NumPy.
                return cv2.multiply(array, (1.0,), dtype=cv2.CV_32F) if array.dtype == np.float16 else np.asarray(array)
            if crop_box is None:
                return decode(name)
            key = index * len(self.fields) + list(self.fields).index(name)
            return self._decode_cache.get_or_decode(key, lambda: decode(name))

        size = size or self.preprocessing.size
        return {name: np.atleast_3d(crop_and_resize(read(name), size, crop_box)) for name in fields or self.fields}
