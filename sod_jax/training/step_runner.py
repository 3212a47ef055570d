"""Placing state and batches on the devices, and calling the compiled step."""

import collections
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from sod_jax.data.preprocess import Preprocessing
from sod_jax.errors import SodError
from sod_jax.runtime.dtypes import get_compiler_options
from sod_jax.runtime.host_memory import release_free_heap
from sod_jax.training.methods import Method
from sod_jax.training.methods.base import DEVICE_AXIS
from sod_jax.training.state import TrainState
from sod_jax.training.step import Batches, StepMetrics, make_pmapped_step

PREFETCHED_BATCH_COUNT = 1  # Beyond the batch of the step that is being dispatched.


def validate_batch_size(method: Method) -> None:
    """Rejects a batch size that does not give every microbatch of every device whole images from every stream."""
    config, device_count, ratio_sum = method.config, jax.device_count(), sum(method.batch_ratios.values())
    if config.batch_size % (unit := device_count * ratio_sum * config.accumulate):
        raise SodError(
            f"config.batch_size={config.batch_size} must be a multiple of {unit} (device_count={device_count} x "
            f"sum of stream ratios={ratio_sum} x config.accumulate={config.accumulate})."
        )


def replicate_state(state: TrainState) -> TrainState:
    """Places the state on this host's devices as the step returns it, so that the step compiles only once."""
    return jax.device_put(state, _make_local_sharding())


def shard_batches(batches: Batches, microbatch_count: int) -> Batches:
    """Reshapes a host's batches to [devices, microbatches, images, ...].

    Image i goes to microbatch i % microbatch_count, so a microbatch, and the statistics that BatchNorm pools over it,
    do not depend on the number of devices.
    """

    def shard(x: np.ndarray) -> np.ndarray:
        return x.reshape(jax.local_device_count(), -1, microbatch_count, *x.shape[1:]).swapaxes(1, 2)

    return jax.tree.map(shard, batches)


def prefetch_to_devices(source: Iterable[Batches], microbatch_count: int) -> Iterator[Batches]:
    """Yields sharded batches whose transfers to the devices were started ahead of their steps."""
    sharding, queue = _make_local_sharding(DEVICE_AXIS), collections.deque[Batches]()
    for batches in source:
        queue.append(jax.device_put(shard_batches(batches, microbatch_count), sharding))
        if len(queue) > PREFETCHED_BATCH_COUNT:
            yield queue.popleft()
    yield from queue


class StepRunner:
    """Calls the pmapped step on sharded batches. It compiles once for each input size."""

    def __init__(self, method: Method, preprocessing: Preprocessing) -> None:
        self._step = make_pmapped_step(method, preprocessing, jax.default_backend())
        self._options = get_compiler_options(method.module.dtype, deterministic=method.config.deterministic)
        self._compiled_by_shape: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def __call__(
        self, state: TrainState, batches: Batches, step: int, stop_signal: int = 0
    ) -> tuple[TrainState, StepMetrics]:
        arguments = (state, batches, *(np.full(jax.local_device_count(), x, np.int32) for x in (step, stop_signal)))
        # pmap takes compiler options only when it is compiled ahead of time, and then it needs global arrays.
        shape = tuple(x.shape for x in jax.tree.leaves(batches))
        if shape not in self._compiled_by_shape:
            self._compiled_by_shape[shape] = self._step.lower(*arguments).compile(self._options)
            release_free_heap()
        if jax.process_count() == 1:
            return self._compiled_by_shape[shape](*arguments)
        mesh, specs = (
            jax.sharding.Mesh(np.array(_list_pmap_devices()), DEVICE_AXIS),
            (jax.P(), *[jax.P(DEVICE_AXIS)] * 3),
        )
        results = self._compiled_by_shape[shape](
            *multihost_utils.host_local_array_to_global_array(arguments, mesh, specs)
        )
        return multihost_utils.global_array_to_host_local_array(results, mesh, jax.P())


def _list_pmap_devices() -> list[jax.Device]:
    return [device for index in range(jax.process_count()) for device in jax.local_devices(index)]


def _make_local_sharding(*axes: str) -> jax.NamedSharding:
    return jax.NamedSharding(jax.sharding.Mesh(np.array(jax.local_devices()), DEVICE_AXIS), jax.P(*axes))
