"""XLA's gather, scatter and dynamic slices, in terms of ONNX's GatherND and ScatterElements."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from sod_jax.exporting.onnx.graph import Shape, invert_permutation

# These are only traced, never run. The first takes coordinates [..., N] into the operand's first N axes, and the second
# takes the row of each element of a matrix of updates.
gather_nd_p, scatter_rows_p = core.Primitive("gather_nd"), core.Primitive("scatter_rows")
gather_nd_p.def_abstract_eval(lambda x, index: x.update(shape=index.shape[:-1] + x.shape[index.shape[-1] :]))
scatter_rows_p.def_abstract_eval(lambda x, rows, updates, reduction: x)

SCATTER_REDUCTIONS = {
    "scatter": "none",
    "scatter-add": "add",
    "scatter-mul": "mul",
    "scatter-max": "max",
    "scatter-min": "min",
}


class Windows:
    """The windows of an operand that a gather reads or a scatter writes.

    Attributes:
        operand_order: The operand's axes: those that need a coordinate, then those that each window spans fully.
        coordinates: [*index batch, *window sizes of the first kind of axes, number of those axes], within bounds.
        is_in_bounds: [*index batch]: whether the window was within bounds before it was clamped.
        block_order: The permutation from [*index batch, *window sizes in axis order] to `gather_nd_p`'s result.
    """

    def __init__(self, shape: Shape, indices: jax.Array, sizes: Shape, numbers: lax.GatherDimensionNumbers) -> None:
        batch_shape = indices.shape[:-1]
        starts = {axis: indices[..., i].astype(jnp.int32) for i, axis in enumerate(numbers.start_index_map)}
        for axis, index_axis in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True):
            starts[axis] = lax.broadcasted_iota(jnp.int32, batch_shape, index_axis)
        indexed_axes = [axis for axis in range(len(shape)) if sizes[axis] != shape[axis]] or [len(shape) - 1]
        grid_shape = (*batch_shape, *(sizes[axis] for axis in indexed_axes))
        self.is_in_bounds = jnp.array(True)
        for axis in numbers.start_index_map:
            self.is_in_bounds &= (starts[axis] >= 0) & (starts[axis] <= shape[axis] - sizes[axis])
        columns = []
        for grid_axis, axis in enumerate(indexed_axes, len(batch_shape)):
            start = jnp.clip(starts.get(axis, jnp.zeros(batch_shape, jnp.int32)), 0, shape[axis] - sizes[axis])
            start = lax.broadcast_in_dim(start, grid_shape, range(len(batch_shape)))
            columns.append(start + lax.broadcasted_iota(jnp.int32, grid_shape, grid_axis))
        self.coordinates = jnp.stack(columns, axis=-1)
        self.operand_order = [*indexed_axes, *(axis for axis in range(len(shape)) if axis not in indexed_axes)]
        self.block_order = [*range(len(batch_shape)), *(len(batch_shape) + axis for axis in self.operand_order)]


def _get_result_order(ndim: int, window_axes: Sequence[int]) -> list[int]:
    """Returns the axes of a gather's result or a scatter's updates, with those of the index batch first."""
    return [*(axis for axis in range(ndim) if axis not in window_axes), *window_axes]


def decompose_gather(
    x: jax.Array,
    indices: jax.Array,
    *,
    dimension_numbers: Any,
    slice_sizes: Shape,
    mode: Any,
    fill_value: Any,
    **_: Any,
) -> jax.Array:
    windows, batch_ndim = Windows(x.shape, indices, slice_sizes, dimension_numbers), indices.ndim - 1
    y = gather_nd_p.bind(x.transpose(windows.operand_order), windows.coordinates)
    y = y.transpose(invert_permutation(windows.block_order))
    if mode == lax.GatherScatterMode.FILL_OR_DROP:
        y = jnp.where(jnp.expand_dims(windows.is_in_bounds, range(-x.ndim, 0)), y, jnp.array(fill_value, y.dtype))
    collapsed_axes = (*dimension_numbers.collapsed_slice_dims, *dimension_numbers.operand_batching_dims)
    y = y.squeeze([batch_ndim + axis for axis in collapsed_axes])
    return y.transpose(invert_permutation(_get_result_order(y.ndim, dimension_numbers.offset_dims)))


def decompose_scatter(
    reduction: str, x: jax.Array, indices: jax.Array, updates: jax.Array, *, dimension_numbers: Any, mode: Any, **_: Any
) -> jax.Array:
    numbers, batch_ndim = lax.GatherDimensionNumbers(*dimension_numbers), indices.ndim - 1
    collapsed_axes = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    updates = updates.transpose(_get_result_order(updates.ndim, numbers.offset_dims))
    updates = jnp.expand_dims(updates, [batch_ndim + axis for axis in collapsed_axes])
    windows = Windows(x.shape, indices, updates.shape[batch_ndim:], numbers)
    x, coordinates = x.transpose(windows.operand_order), jnp.unstack(windows.coordinates, axis=-1)
    # ONNX Runtime's ScatterND loses updates of one element from several threads, so the operand becomes a matrix.
    rows = sum(index * math.prod(x.shape[axis + 1 : len(coordinates)]) for axis, index in enumerate(coordinates))
    row_count, column_count = math.prod(x.shape[: len(coordinates)]), math.prod(x.shape[len(coordinates) :])
    y = x.reshape(row_count, column_count)
    if mode != lax.GatherScatterMode.CLIP:  # Updates that are out of bounds go to an extra row, which is dropped.
        rows = jnp.where(jnp.expand_dims(windows.is_in_bounds, range(-len(coordinates), 0)), rows, row_count)
        y = jnp.pad(y, [(0, 1), (0, 0)])
    updates = updates.transpose(windows.block_order).reshape(-1, column_count)
    y = scatter_rows_p.bind(
        y, jnp.broadcast_to(jnp.reshape(rows, (-1, 1)), updates.shape), updates, reduction=reduction
    )
    return lax.slice_in_dim(y, 0, row_count).reshape(x.shape).transpose(invert_permutation(windows.operand_order))


def decompose_dynamic_slice(x: jax.Array, *starts: jax.Array, slice_sizes: Shape) -> jax.Array:
    axes = tuple(axis for axis in range(x.ndim) if slice_sizes[axis] != x.shape[axis])
    if not axes:
        return x
    numbers = lax.GatherDimensionNumbers(tuple(range(x.ndim)), (), axes)
    return lax.gather(x, jnp.stack([starts[axis] for axis in axes]), numbers, slice_sizes, mode="clip")


def decompose_dynamic_update_slice(x: jax.Array, update: jax.Array, *starts: jax.Array) -> jax.Array:
    if update.shape == x.shape:
        return update
    axes = tuple(range(x.ndim))
    return lax.scatter(x, jnp.stack(starts), update, lax.ScatterDimensionNumbers(axes, (), axes), mode="clip")
