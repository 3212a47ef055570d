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

from sod_jax.exporting.onnx import indexing
from sod_jax.exporting.onnx.empty_arrays import select_empty_decomposition
from sod_jax.exporting.onnx.graph import invert_permutation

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
    """Applies "MaxPool" or "SumPool" over a `reduce_window`'s windows."""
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
    return y.astype(dtype)


def _decompose_min_pooling(x: jax.Array, **params: Any) -> jax.Array:
    return (-_decompose_pooling("MaxPool", -x.astype(jnp.float32), **params)).astype(x.dtype)


def _decompose_cumulative(combine: Callable[..., jax.Array], x: jax.Array, *, axis: int, reverse: bool) -> jax.Array:
    return lax.associative_scan(combine, x, reverse, axis)


def split_scan_operands[T](operands: Sequence[T], params: dict[str, Any]) -> tuple[Sequence[T], ...]:
    """Returns a scan's constants, initial carry and scanned arrays."""
    return tuple(map(list, params["ft_in"].update(operands).unpack()))


def _unroll_scan(*operands: jax.Array, **params: Any) -> list[jax.Array]:
    constants, carry, arrays = split_scan_operands(operands, params)
    if not params["length"]:
        return [*carry, *(jnp.zeros((0, *y.shape), y.dtype) for y in params["jaxpr"].out_avals[len(carry) :])]
    step, results = -1 if params["reverse"] else 1, []
    for index in range(params["length"])[::step]:
        slices = [lax.index_in_dim(x, index, keepdims=False) for x in arrays]
        outputs = core.jaxpr_as_fun(params["jaxpr"])(*constants, *carry, *slices)
        carry = outputs[: len(carry)]
        results.append(outputs[len(carry) :])
    return [*carry, *(jnp.stack(values) for values in zip(*results[::step], strict=True))]


def _compute_atan2(y: jax.Array, x: jax.Array) -> jax.Array:
    def has_sign_bit(value: jax.Array) -> jax.Array:
        return (value < 0) | (1 / value < 0)

    ratio = jnp.where(jnp.abs(y) == jnp.abs(x), jnp.abs(jnp.sign(y)), jnp.abs(y / x))  # Also for 0 / 0 and inf / inf.
    angle = jnp.where(has_sign_bit(x), jnp.pi - jnp.arctan(ratio), jnp.arctan(ratio))
    return jnp.where(has_sign_bit(y), -angle, angle)


def _compute_log1p(x: jax.Array, **_: Any) -> jax.Array:
    return jnp.where(jnp.abs(x) < 0.5, 2 * jnp.arctanh(x / (2 + x)), jnp.log(1 + x))


def _compute_integer_power(x: jax.Array, *, y: int) -> jax.Array:
    """Multiplies, because Pow goes through floating point and does not wrap around."""
    return functools.reduce(lax.mul, [x] * y, jnp.ones_like(x))


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "add_any": lax.add,
    "atan2": _compute_atan2,
    "cbrt": lambda x, **_: jnp.sign(x) * jnp.abs(x) ** (1 / 3),
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "cumlogsumexp": functools.partial(_decompose_cumulative, jnp.logaddexp),
    "cummax": functools.partial(_decompose_cumulative, lax.max),
    "cummin": functools.partial(_decompose_cumulative, lax.min),
    "cumprod": functools.partial(_decompose_cumulative, lax.mul),
    "dynamic_slice": indexing.decompose_dynamic_slice,
    "dynamic_update_slice": indexing.decompose_dynamic_update_slice,
    "exp2": lambda x, **_: jnp.exp(x * math.log(2)),
    "expm1": lambda x, **_: jnp.tanh(x / 2) * (jnp.exp(x) + 1),  # exp(x) - 1 cancels near 0.
    "gather": indexing.decompose_gather,
    "is_finite": lambda x: jnp.abs(x) < jnp.inf,
    "log1p": _compute_log1p,
    "log2": lambda x, **_: jnp.log(x) / math.log(2),
    "ne": lambda x, y: ~(x == y),
    "one_minus_square": lambda x, **_: (1 + x) * (1 - x),
    "reduce_and": lambda x, *, axes, **_: x.astype(jnp.int32).min(axes) > 0,
    "reduce_or": lambda x, *, axes, **_: x.astype(jnp.int32).max(axes) > 0,
    "reduce_window_max": functools.partial(_decompose_pooling, "MaxPool"),
    "reduce_window_min": _decompose_min_pooling,
    "reduce_window_sum": functools.partial(_decompose_pooling, "SumPool"),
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
    if simplification := select_empty_decomposition(equation):
        return simplification
    params = equation.params
    function: Callable[..., Any] | None
    match equation.primitive.name:
        case "pad" if any(min(low, high) < 0 or interior for low, high, interior in params["padding_config"]):
            function = _decompose_pad
        case "conv_general_dilated" if not _has_onnx_convolution(params):
            function = _decompose_convolution
        case "scan" if not jax.export.is_symbolic_dim(params["length"]) and params["length"] <= MAX_UNROLLED_LENGTH:
            function = _unroll_scan
        case "integer_pow" if jnp.issubdtype(equation.outvars[0].aval.dtype, jnp.integer):
            function = _compute_integer_power
        case "scatter" if params["update_jaxpr"] is not None:  # `.at[...].apply` has no ONNX operator.
            function = None
        case name:
            function = DECOMPOSITIONS.get(name)
    return None if function is None else functools.partial(function, **params)
