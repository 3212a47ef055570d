"""The Grain pipeline. A batch is a pure function of the seed and the step, so resuming needs no iterator state."""

import dataclasses
import functools
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import cv2
import grain
import numpy as np

from sod_jax.data.augmentation import CropBox, Degradations, jitter_colors
from sod_jax.data.dataset import Dataset
from sod_jax.data.fields import FIELDS, get_roles
from sod_jax.data.pipeline.decode_cache import DecodeCache, get_max_cache_bytes
from sod_jax.data.pipeline.prefetch import BatchIterator
from sod_jax.data.preprocess import Preprocessing

type Example = dict[str, np.ndarray]

# Each option has a random generator of its own, so that enabling it changes no other random number.
SIZE_KEY, ROTATION_KEY, JITTER_KEY = 2, 3, 4


class ExampleSource:
    """Concatenated datasets, as arrays of the network's input size. It can be pickled for worker processes."""

    def __init__(self, datasets: Sequence[Dataset], fields: Collection[str], preprocessing: Preprocessing) -> None:
        """Computes the depth fields of every example, unless they are cached.

        Args:
            datasets: The datasets, which must supply `fields`.
            fields: The arrays of an example: keys of `FIELDS`.
            preprocessing: The input size and the form of depth.
        """
        get_roles(fields)  # Rejects unknown fields.
        self.datasets, self.fields, self.preprocessing = datasets, fields, preprocessing
        self._precomputed: dict[str, list[Any]] = {
            field: [dataset.precompute_field(field, preprocessing) for dataset in datasets]
            for field in fields
            if FIELDS[field].is_precomputed
        }
        self._start_indices = np.cumsum([0, *map(len, datasets)])
        self._decode_cache = DecodeCache(len(FIELDS) * len(self), get_max_cache_bytes())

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
        row = index - int(self._start_indices[dataset_index])
        preprocessing = dataclasses.replace(self.preprocessing, size=size) if size else self.preprocessing
        record = None

        def decode(field: str) -> np.ndarray:
            nonlocal record
            record = record or self.datasets[dataset_index][row]
            return self.preprocessing.downscale(getattr(record, FIELDS[field].roles[0])(), crop_box)

        def read(field: str) -> np.ndarray:
            if field in self._precomputed:
                array = self._precomputed[field][dataset_index][row]
                # OpenCV converts float16 many times faster than NumPy.
                return cv2.multiply(array, (1.0,), dtype=cv2.CV_32F) if array.dtype == np.float16 else np.asarray(array)
            if crop_box is None:
                return decode(field)
            key = index * len(FIELDS) + list(FIELDS).index(field)
            return self._decode_cache.get_or_decode(key, lambda: decode(field))

        return {
            field: np.atleast_3d(preprocessing.crop_and_resize(read(field), crop_box))
            for field in fields or self.fields
        }


@dataclasses.dataclass(frozen=True)
class Stream:
    """An endless sequence of augmented examples, shuffled anew for each epoch.

    Attributes:
        examples: The examples.
        batch_size: The global batch size, over all hosts.
        seed: The seed of the order and of the augmentation.
        crop: The largest fraction that is cropped off each border.
        flip: Whether to mirror half of the examples.
        degradations: The probabilities of degrading the image and the depth input.
        rotation: The largest rotation in degrees, in either direction.
        color_jitter: Brightness, contrast and saturation are each scaled by a factor within 1 +- this.
        sizes: For multi-scale training, the sizes from which each step's is drawn.
        size_seed: Streams with equal `sizes` and `size_seed` have the same size at every step.
    """

    examples: ExampleSource
    batch_size: int
    seed: int
    crop: float = 0.1
    flip: bool = True
    degradations: Degradations = dataclasses.field(default_factory=Degradations)
    rotation: float = 0.0
    color_jitter: float = 0.0
    sizes: tuple[int, ...] = ()
    size_seed: int = 0

    @functools.cached_property
    def _order(self) -> grain.MapDataset:
        return grain.MapDataset.range(len(self.examples)).shuffle(seed=self.seed).repeat()

    @property
    def max_batch_bytes(self) -> int:
        """The size of the largest global batch."""
        pixel_count = self.batch_size * max(self.sizes or [self.examples.preprocessing.size]) ** 2
        return pixel_count * sum(FIELDS[field].bytes_per_pixel for field in self.examples.fields)

    def get_size(self, step: int) -> int:
        """Returns the height and width of the batch of `step`."""
        if not self.sizes:
            return self.examples.preprocessing.size
        return self.sizes[np.random.default_rng([self.size_seed, step, SIZE_KEY]).integers(len(self.sizes))]

    def make_batch(self, step: int, host_index: int = 0, host_count: int = 1) -> Example:
        """Returns one host's shard of the batch of `step`. Only that shard is read."""
        shard_size, size = self.batch_size // host_count, self.get_size(step)
        start = step * self.batch_size + host_index * shard_size
        batch = {
            field: np.empty((shard_size, size, size, FIELDS[field].channel_count), FIELDS[field].dtype)
            for field in self.examples.fields
        }
        for row in range(shard_size):
            for field, array in self._make_example(start + row, size).items():
                batch[field][row] = array
        return batch

    def _make_example(self, position: int, size: int) -> Example:
        rng = np.random.default_rng([self.seed, position])
        crop_box = CropBox.sample(rng, self.crop, self.flip)
        if self.rotation:
            rotation_rng = np.random.default_rng([self.seed, position, ROTATION_KEY])
            crop_box = crop_box._replace(angle=self.rotation * rotation_rng.uniform(-1, 1))
        example = self.examples.load(self._order[position], crop_box, size=size)
        if self.color_jitter:
            jitter_rng = np.random.default_rng([self.seed, position, JITTER_KEY])
            example["image"] = jitter_colors(example["image"], jitter_rng, self.color_jitter)
        example["image"] = self.degradations.augment_image(example["image"], rng)
        if "depth" in example:
            other_index = int(rng.integers(len(self.examples)))
            example["depth"] = self.degradations.augment_depth(
                example["depth"], rng, lambda: self.examples.load(other_index, crop_box, ["depth"], size)["depth"]
            )
        return example


def make_batch_iterator(
    streams: Mapping[str, Stream],
    steps: range,
    *,
    host_index: int = 0,
    host_count: int = 1,
    worker_count: int | None = None,
    use_processes: bool | None = None,
) -> BatchIterator[dict[str, Example]]:
    """Returns an iterator over the batches of `steps`, which are computed ahead of time.

    The batches are the same for any `worker_count` and `use_processes`.

    Args:
        streams: The streams, by name.
        steps: The steps.
        host_index: This host's index.
        host_count: The number of hosts that share each batch.
        worker_count: The number of threads or processes. By default one for each core.
        use_processes: True for worker processes and False for threads. By default threads are used, and replaced by
            processes once the consumer has waited for several seconds.

    Returns:
        For each step, this host's shard of every stream's batch, by the stream's name. Call its `close` method when
        it is not read to the end.
    """
    return BatchIterator(
        lambda step: {name: stream.make_batch(step, host_index, host_count) for name, stream in streams.items()},
        steps,
        worker_count=worker_count or os.process_cpu_count() or 1,
        batch_bytes=sum(stream.max_batch_bytes for stream in streams.values()) // host_count,
        use_processes=use_processes,
    )
