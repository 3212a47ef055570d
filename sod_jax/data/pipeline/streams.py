"""The Grain pipeline. A batch is a pure function of the seed and the step, so resuming needs no iterator state."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import grain
import numpy as np

from sod_jax.data.augmentation import GEOMETRY_OPTIONS, AugmentationContext, CropBox
from sod_jax.data.pipeline.examples import Example, ExampleSource
from sod_jax.data.pipeline.prefetch import BatchIterator

# Each option has a random generator of its own, so that enabling it changes no other random number.
SIZE_KEY, ROTATION_KEY = 2, 3


@dataclasses.dataclass(frozen=True)
class Stream:
    """An endless sequence of augmented examples, shuffled again for each epoch.

    Attributes:
        examples: The examples.
        batch_size: The global batch size, over all hosts.
        seed: The seed of the order and of the augmentation.
        options: The keys of `config.augment`.
        size_seed: Streams with equal `options["sizes"]` and `size_seed` have the same size at every step.
    """

    examples: ExampleSource
    batch_size: int
    seed: int
    options: Mapping[str, Any] = dataclasses.field(default_factory=lambda: GEOMETRY_OPTIONS)
    size_seed: int = 0

    @property
    def sizes(self) -> Sequence[int]:
        """The sizes from which each step's is drawn."""
        return self.options.get("sizes") or [self.examples.preprocessing.size]

    @functools.cached_property
    def _order(self) -> grain.MapDataset:
        return grain.MapDataset.range(len(self.examples)).shuffle(seed=self.seed).repeat()

    @property
    def max_batch_bytes(self) -> int:
        """The size of the largest global batch."""
        pixel_count = self.batch_size * max(self.sizes) ** 2
        fields = self.examples.fields.values()
        return pixel_count * sum(field.channel_count * np.dtype(field.dtype).itemsize for field in fields)

    def get_size(self, step: int) -> int:
        """Returns the height and width of the batch of `step`."""
        return self.sizes[int(np.random.default_rng([self.size_seed, step, SIZE_KEY]).integers(len(self.sizes)))]

    def make_batch(self, step: int, host_index: int = 0, host_count: int = 1) -> Example:
        """Returns one host's shard of the batch of `step`. Only that shard is read."""
        shard_size, size = self.batch_size // host_count, self.get_size(step)
        start = step * self.batch_size + host_index * shard_size
        batch = {
            name: np.empty((shard_size, size, size, field.channel_count), field.dtype)
            for name, field in self.examples.fields.items()
        }
        for row in range(shard_size):
            for field, array in self._make_example(start + row, size).items():
                batch[field][row] = array
        return batch

    def _make_example(self, position: int, size: int) -> Example:
        options, seed = {**GEOMETRY_OPTIONS, **self.options}, (self.seed, position)
        rng = np.random.default_rng(seed)
        crop_box = CropBox.sample(rng, options["crop"], options["flip"])
        if options["rotation"]:
            rotation_rng = np.random.default_rng([*seed, ROTATION_KEY])
            crop_box = crop_box._replace(angle=options["rotation"] * rotation_rng.uniform(-1, 1))
        example = self.examples.load(self._order[position], crop_box, size=size)

        def load_field(name: str, index: int) -> np.ndarray:
            return self.examples.load(index, crop_box, [name], size)[name]

        for name, field in sorted(self.examples.fields.items(), key=lambda item: item[0] != "image"):
            if field.augment:
                context = AugmentationContext(
                    options, rng, seed, len(self.examples), functools.partial(load_field, name)
                )
                example[name] = field.augment(example[name], context)
        return example


def make_batch_iterator(
    streams: Mapping[str, Stream],
    steps: range,
    *,
    host_index: int = 0,
    host_count: int = 1,
    worker_count: int | None = None,
    use_processes: bool = False,
) -> BatchIterator[dict[str, Example]]:
    """Returns an iterator over the batches of `steps`, which are computed ahead of time.

    The batches are the same for any `worker_count` and `use_processes`.

    Args:
        streams: The streams, by name.
        steps: The steps.
        host_index: This host's index.
        host_count: The number of hosts that share each batch.
        worker_count: The number of threads or processes. By default one for each core.
        use_processes: Whether the workers are processes, if the memory allows, rather than threads.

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
