"""JAX primitives that have no ONNX operator, written in terms of those that do."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from sod_jax.inference.onnx import indexing
from sod_jax.inference.onnx.graph import invert_permutation

MAX_UNROLLED_LENGTH = 32  # Unrolling makes each step's weights constants. Longer scans become ONNX loops.

# Pools [N, C, *spatial] with ONNX's attributes. It is only traced, never run.
pool_p = core.Primitive("pool")
pool_p.def_abstract_eval(lambda x, *, shape, **_: x.update(shape=shape))


def _decompose_split(x: jax.Array, *, sizes: Sequence[Any], axis: int) -> list[jax.Array]:
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [lax.slice_in_dim(x, start, stop, axis=axis) for start, stop in bounds]


def _decompose_tile(x: jax.Array, *, reps: Sequence[Any]) -> jax.Array:
    shape = [side for pair in zip(reps, x.shape, strict=True) for side in pair]
    repeated = lax.broadcast_in_dim(x, shape, range(1, 2 * x.ndim, 2))
    return repeated.reshape([count * side for count, side in zip(reps, x.shape, strict=True)])


def _decompose_pad(x: jax.Array, value: jax.Array, *, padding_config: Sequence[tuple[int, int, int]]) -> jax.Array:
    """Replaces interior and negative padding with plain padding and slices."""
    for axis, (low, high, interior) in enumerate(padding_config):
        if interior:
            shape, config = list(x.shape), [(0, interior * (i == axis + 1), 0) for i in range(x.ndim + 1)]
            shape[axis] *= interior + 1
            x = lax.pad(jnp.expand_dims(x, axis + 1), value, config).reshape(shape)
            x = lax.slice_in_dim(x, 0, shape[axis] - interior, axis=axis)
        x = lax.pad(x, value, [(max(low, 0), max(high, 0), 0) if i == axis else (0, 0, 0) for i in range(x.ndim)])
        x = lax.slice_in_dim(x, max(-low, 0), x.shape[axis] + min(high, 0), axis=axis)
    return x


def _decompose_convolution(x: jax.Array, kernel: jax.Array, **params: Any) -> jax.Array:
    """Moves the input's dilation and padding into a `pad`."""
    config = [(0, 0, 0)] * x.ndim
    spatial_axes = params["dimension_numbers"].lhs_spec[2:]
    for axis, (low, high), dilation in zip(spatial_axes, params["padding"], params["lhs_dilation"], strict=True):
        config[axis] = (low, high, dilation - 1)
    params |= {"padding": "VALID", "lhs_dilation": None}
    return lax.conv_general_dilated(lax.pad(x, jnp.zeros((), x.dtype), config), kernel, **params)


def _has_onnx_convolution(params: dict[str, Any]) -> bool:
    """Returns whether Conv or ConvTranspose computes a `conv_general_dilated`."""
    is_transposed = max(params["lhs_dilation"]) > 1
    is_plain = max(*params["window_strides"], params["feature_group_count"]) == 1
    return min(map(min, params["padding"])) >= 0 and (is_plain or not is_transposed)


def _decompose_pooling(op_type: str, x: jax.Array, **params: Any) -> jax.Array:
    """Applies "MaxPool" or "AveragePool" over a `reduce_window`'s windows."""
    sizes, strides, padding = params["window_dimensions"], params["window_strides"], params["padding"]
    dilations, dtype = params["window_dilation"], x.dtype
    shape = jax.eval_shape(functools.partial(lax.reduce_window_sum_p.bind, **params), x.astype(jnp.float32)).shape
    x = x.astype(jnp.float32)
    has_small_pads = all(0 <= pad < size for pads, size in zip(padding, sizes, strict=True) for pad in pads)
    if max(params["base_dilation"]) > 1 or not has_small_pads:
        config = [(*pads, dilation - 1) for pads, dilation in zip(padding, params["base_dilation"], strict=True)]
        x, padding = lax.pad(x, -jnp.inf if op_type == "MaxPool" else 0.0, config), [(0, 0)] * x.ndim
    axes = [axis for axis in range(x.ndim) if (sizes[axis], strides[axis]) != (1, 1)]
    if not axes:
        return x.astype(dtype)
    axes = [1, 2] if x.ndim == 4 and set(axes) <= {1, 2} else axes
    order = [*(axis for axis in range(x.ndim) if axis not in axes), *axes]
    x, shape = x.transpose(order), tuple(shape[axis] for axis in order)
    if x.ndim != len(axes) + 2:
        x = x.reshape(-1, 1, *x.shape[-len(axes) :])
    attributes = {"kernel_shape": sizes, "strides": strides, "dilations": dilations}
    attributes = {name: tuple(values[axis] for axis in axes) for name, values in attributes.items()}
    attributes["pads"] = tuple(padding[axis][side] for side in (0, 1) for axis in axes)
    y = pool_p.bind(x, shape=(*x.shape[:2], *shape[-len(axes) :]), op_type=op_type, **attributes)
    y = y.reshape(shape).transpose(invert_permutation(order))
    if op_type == "AveragePool":
        y *= math.prod(sizes)
    return (y if jnp.issubdtype(dtype, jnp.floating) else jnp.rint(y)).astype(dtype)


def _decompose_cumulative(combine: Callable[..., jax.Array], x: jax.Array, *, axis: int, reverse: bool) -> jax.Array:
    return lax.associative_scan(combine, x, reverse, axis)


def _decompose_cond(index: jax.Array, *operands: jax.Array, branches: Sequence[Any], **_: Any) -> list[jax.Array]:
    """Computes every branch, and selects the results of one."""
    results = [core.jaxpr_as_fun(branch)(*operands) for branch in branches]
    return [lax.select_n(index, *cases) for cases in zip(*results, strict=True)]


def split_scan_operands[T](operands: Sequence[T], params: dict[str, Any]) -> tuple[Sequence[T], ...]:
    """Returns a scan's constants, initial carry and scanned arrays."""
    return tuple(map(list, params["ft_in"].update(operands).unpack()))


def _unroll_scan(*operands: jax.Array, **params: Any) -> list[jax.Array]:
    constants, carry, arrays = split_scan_operands(operands, params)
    step, results = -1 if params["reverse"] else 1, []
    for index in range(params["length"])[::step]:
        slices = [lax.index_in_dim(x, index, keepdims=False) for x in arrays]
        outputs = core.jaxpr_as_fun(params["jaxpr"])(*constants, *carry, *slices)
        carry = outputs[: len(carry)]
        results.append(outputs[len(carry) :])
    return [*carry, *(jnp.stack(values) for values in zip(*results[::step], strict=True))]


def _compute_atan2(y: jax.Array, x: jax.Array) -> jax.Array:
    angle = jnp.where(y == 0, 0, jnp.arctan(y / x))
    return jnp.where(x < 0, angle + jnp.where(y < 0, -jnp.pi, jnp.pi), angle)


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "add_any": lax.add,
    "atan2": _compute_atan2,
    "cbrt": lambda x, **_: jnp.sign(x) * jnp.abs(x) ** (1 / 3),
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "cond": _decompose_cond,
    "cumlogsumexp": functools.partial(_decompose_cumulative, jnp.logaddexp),
    "cummax": functools.partial(_decompose_cumulative, lax.max),
    "cummin": functools.partial(_decompose_cumulative, lax.min),
    "cumprod": functools.partial(_decompose_cumulative, lax.mul),
    "dynamic_slice": indexing.decompose_dynamic_slice,
    "dynamic_update_slice": indexing.decompose_dynamic_update_slice,
    "exp2": lambda x, **_: jnp.exp(x * math.log(2)),
    "expm1": lambda x, **_: jnp.exp(x) - 1,
    "gather": indexing.decompose_gather,
    "is_finite": lambda x: jnp.abs(x) < jnp.inf,
    "log1p": lambda x, **_: jnp.log(1 + x),
    "log2": lambda x, **_: jnp.log(x) / math.log(2),
    "ne": lambda x, y: ~(x == y),
    "one_minus_square": lambda x, **_: (1 + x) * (1 - x),
    "reduce_and": lambda x, *, axes, **_: x.astype(jnp.int32).min(axes) > 0,
    "reduce_or": lambda x, *, axes, **_: x.astype(jnp.int32).max(axes) > 0,
    "reduce_window_max": functools.partial(_decompose_pooling, "MaxPool"),
    "reduce_window_min": lambda x, **params: -_decompose_pooling("MaxPool", -x, **params),
    "reduce_window_sum": functools.partial(_decompose_pooling, "AveragePool"),
    "split": _decompose_split,
    "stack": lambda *arrays, axis: jnp.concatenate([jnp.expand_dims(x, axis) for x in arrays], axis),
    "tile": _decompose_tile,
    "unstack": lambda x, *, axis: [lax.index_in_dim(x, i, axis, keepdims=False) for i in range(x.shape[axis])],
    **{
        name: functools.partial(indexing.decompose_scatter, reduction)
        for name, reduction in indexing.SCATTER_REDUCTIONS.items()
    },
}


def select_decomposition(equation: Any) -> Callable[..., Any] | None:
    """Returns a function of the equation's operands that computes its results, or None if it needs none."""
    params = equation.params
    function: Callable[..., Any] | None
    match equation.primitive.name:
        case "pad" if any(min(low, high) < 0 or interior for low, high, interior in params["padding_config"]):
            function = _decompose_pad
        case "conv_general_dilated" if not _has_onnx_convolution(params):
            function = _decompose_convolution
        case "scan" if not jax.export.is_symbolic_dim(params["length"]) and params["length"] <= MAX_UNROLLED_LENGTH:
            function = _unroll_scan
        case name:
            function = DECOMPOSITIONS.get(name)
    return None if function is None else functools.partial(function, **params)
