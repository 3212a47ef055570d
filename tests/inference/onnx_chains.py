"""Random chains of the operations that the ONNX converter supports.

A step takes a float32 array, whose first axis is the batch, and a random generator. It returns such an array. All
values are short binary fractions, so that sums are exact, and comparisons and sorting give one result in any runtime.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

SIDES = (0, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6)
MAX_ELEMENT_COUNT = 2000
INTEGER_DTYPES = ("int8", "uint8", "int16", "uint16", "int32", "uint32")
STEPS = []


def register_step(step):
    STEPS.append(step)
    return step


def choose(rng, *options):
    return options[rng.integers(len(options))]


def choose_axis(x, rng):
    return int(rng.integers(1, x.ndim))


def sample_values(rng, *shape):
    return np.float32(rng.integers(-8, 9, shape) / 4)


def sample_integers(rng, low, high, count):
    return tuple(rng.integers(low, high, count).tolist())


def sample_operand(x, rng):
    """Returns a constant or computed array that broadcasts to the shape of `x`."""
    constant = sample_values(rng, *(choose(rng, side, 1) for side in x.shape[choose_axis(x, rng) :]))
    return choose(rng, constant, constant, x.sum(choose_axis(x, rng), keepdims=True), x[:1], jnp.flip(x, -1))


@register_step
def combine(x, rng):
    function = choose(rng, jnp.add, jnp.subtract, jnp.multiply, jnp.maximum, jnp.minimum, jnp.greater, jnp.not_equal)
    return function(*[x, sample_operand(x, rng)][:: choose(rng, 1, -1)])


@register_step
def map_elements(x, rng):
    functions = (jnp.abs, jnp.sign, jnp.floor, jnp.ceil, jnp.round, lax.round, jnp.square, jax.nn.relu, jnp.negative)
    return choose(rng, *functions, lambda x: jax.nn.leaky_relu(x, 0.5), lambda x: x % 1.5, lambda x: x // -0.5)(x)


@register_step
def select(x, rng):
    return jnp.where(sample_operand(x, rng) > 0, x, sample_operand(x, rng))


@register_step
def combine_integers(x, rng):
    dtype = choose(rng, *INTEGER_DTYPES)
    operands = [jnp.asarray(40 * y).astype(dtype) for y in jnp.broadcast_arrays(x, sample_operand(x, rng))]
    functions = (jnp.add, jnp.subtract, jnp.multiply, lax.div, lax.rem, jnp.floor_divide, jnp.remainder, jnp.maximum)
    return choose(rng, *functions, jnp.bitwise_xor, jnp.less, lambda x, y: ~x - y**3)(*operands) % 7


def cast_randomly(x, rng):
    return x.astype(choose(rng, "float32", "float32", "float32", "float32", "bool", *INTEGER_DTYPES))


@register_step
def reduce(x, rng):
    axis, x = choose(rng, 0, *[choose_axis(x, rng)] * 4), cast_randomly(x, rng)
    names = ("sum", "any", "all", *(("max", "min", "argmax", "argmin") if x.shape[axis] != 0 else ()))
    if axis == 0:
        return x + getattr(jnp, choose(rng, *names))(x, 0, keepdims=True)
    return getattr(jnp, choose(rng, *names))(x, axis, keepdims=choose(rng, True, x.ndim == 2))


@register_step
def accumulate(x, rng):
    return choose(rng, lax.cumsum, lax.cummax, lax.cummin)(x, choose_axis(x, rng), reverse=choose(rng, True, False))


@register_step
def sort(x, rng):
    axis, x = choose_axis(x, rng), cast_randomly(x, rng)
    count = int(rng.integers(x.shape[-1] + 1))
    return choose(rng, jnp.sort(x, axis), jnp.argsort(x, axis, descending=True), *lax.top_k(x, count))


@register_step
def transpose(x, rng):
    return x.transpose(0, *(1 + rng.permutation(x.ndim - 1)))


@register_step
def reshape(x, rng):
    sides, axis = x.shape[1:], choose_axis(x, rng) - 1
    merged = (*sides[:axis], math.prod(sides[axis : axis + 2]), *sides[axis + 2 :])
    return x.reshape(x.shape[0], *choose(rng, merged, sides[::-1], (*sides[:axis], 1, *sides[axis:])))


@register_step
def slice_axis(x, rng):
    bounds = (choose(rng, None, None, None, 1, -2), choose(rng, None, None, None, -1, 3), choose(rng, 1, 2, -1, -2))
    return x[(slice(None),) * choose_axis(x, rng) + (slice(*bounds),)]


@register_step
def rearrange_batch(x, rng):
    return choose(rng, jnp.flip(x, 0), jnp.concatenate([x[1:], x[:1]]), jnp.tile(x, (2,) + (1,) * (x.ndim - 1))[1::2])


@register_step
def concatenate(x, rng):
    axis = choose_axis(x, rng)
    parts = jnp.split(x, [int(rng.integers(x.shape[axis] + 1))], axis)
    repeated = jnp.repeat(x, choose(rng, 0, 1, 2, 2), axis)
    return choose(rng, jnp.concatenate([*parts[::-1], -x], axis), jnp.stack([x, -x], axis), repeated)


@register_step
def pad(x, rng):
    mode = choose(rng, "constant", "edge", "reflect", "symmetric", "wrap", "maximum") if x.size != 0 else "constant"
    return jnp.pad(cast_randomly(x, rng), [(0, 0), *(sample_integers(rng, 0, 3, 2) for _ in x.shape[1:])], mode)


@register_step
def pad_and_crop(x, rng):
    config, axis = [(0, 0, 0)] * x.ndim, choose_axis(x, rng)
    config[axis] = (int(rng.integers(-x.shape[axis], 3)), choose(rng, 0, 2), choose(rng, 0, 1, 2))
    return lax.pad(x, choose(rng, 0.0, 1.5), config)


@register_step
def gather(x, rng):
    axis = choose_axis(x, rng)
    if x.shape[axis] == 0:
        return x
    options = choose(rng, {"mode": "clip"}, {"mode": "fill", "fill_value": 3})
    constant_indices = rng.integers(-7, 7, choose(rng, *SIDES))
    computed = jnp.take_along_axis(x, (3 * x).astype(jnp.int32), axis, **options)
    return choose(rng, computed, jnp.take(x, constant_indices, axis, **options))


@register_step
def scatter(x, rng):
    axis = choose_axis(x, rng)
    if x.shape[axis] == 0:
        return x
    method = choose(rng, "set", "add", "multiply", "min", "max")
    indices = rng.choice(7, choose(rng, *SIDES), replace=method != "set")
    return getattr(x.at[(slice(None),) * axis + (indices,)], method)(choose(rng, 1.5, x.sum() % 2))


@register_step
def slice_dynamically(x, rng):
    axis, start = choose_axis(x, rng), (x.sum() % 9).astype(jnp.int32) - 3
    window = lax.dynamic_slice_in_dim(x, start, int(rng.integers(x.shape[axis] + 1)), axis)
    return choose(rng, window, lax.dynamic_update_slice_in_dim(x, -window, start + 1, axis))


@register_step
def multiply_matrices(x, rng):
    axis = choose_axis(x, rng)
    kernel = sample_values(rng, x.shape[axis], choose(rng, *SIDES))
    dense = jnp.moveaxis(jnp.tensordot(x, kernel, (axis, 0)), -1, choose(rng, axis, -1))
    return choose(rng, dense, dense, jnp.einsum("b...c,b...d->bcd", x, x + 1))


@register_step
def convolve(x, rng):
    if not 3 <= x.ndim <= 5 or x.shape[-1] == 0:
        return x
    count, group_count = x.ndim - 2, choose(rng, 1, 1, x.shape[-1])
    sides = (*sample_integers(rng, 1, 4, count), x.shape[-1] // group_count, group_count * choose(rng, 1, 2, 3))
    strides, input_dilation, dilation = (sample_integers(rng, 1, choose(rng, 2, 3), count) for _ in range(3))
    padding = [(choose(rng, 0, 1, 2, -min(side, 1)), choose(rng, 0, 1, 3)) for side in x.shape[1:-1]]
    axes = "DHW"[:count]
    numbers = (f"N{axes}C", f"{axes}IO", f"N{axes}C")
    kernel = sample_values(rng, *sides)
    return lax.conv_general_dilated(x, kernel, strides, padding, input_dilation, dilation, numbers, group_count)


@register_step
def pool(x, rng):
    if x.size == 0:
        return x
    count = min(x.ndim - 1, choose(rng, 1, 2, 2, 3))
    window, strides, input_dilation, dilation = (
        (1, *sample_integers(rng, 1, high, count)) + (1,) * (x.ndim - 1 - count)
        for high in (4, 3, choose(rng, 2, 2, 3), choose(rng, 2, 3))
    )
    padding = [sample_integers(rng, 0, side, 2) if side == 1 else (1, choose(rng, 0, 1, 2)) for side in window]
    identity, function = choose(rng, (0.0, lax.add), (-np.inf, lax.max), (np.inf, lax.min))
    y = lax.reduce_window(x, identity, function, window, strides, padding, input_dilation, dilation)
    return y / math.prod(window) if function is lax.add and math.prod(window) in (2, 4, 8) else y


@register_step
def resize(x, rng):
    if x.size == 0:
        return x
    shape = [side * 2 if 0 < axis < 3 else side for axis, side in enumerate(x.shape)]
    return jnp.round(jax.image.resize(x, shape, choose(rng, "nearest", "linear")) + 0.01)


@register_step
def branch(x, rng):
    return lax.switch((x.sum() % 5).astype(jnp.int32) - 1, [jnp.negative, lambda y: y + x, jnp.abs], x)


@register_step
def loop(x, rng):
    axis, reverse = choose_axis(x, rng), choose(rng, True, False)
    rows = jnp.moveaxis(jnp.repeat(x, choose(rng, 1, 17), axis), axis, 0)
    carry, results = lax.scan(lambda total, row: (row - total, total), x.sum(axis), rows, reverse=reverse)
    repeated = lax.while_loop(lambda state: state[0] < 3, lambda state: (state[0] + 1, x - state[1] / 2), (0, x))[1]
    return choose(rng, carry[:, None], jnp.moveaxis(results, 0, axis), repeated)


# Their results are clipped and rounded, because they can be large, infinite or finely divided.
ROUNDED_STEPS = {multiply_matrices, pool, reduce, combine_integers, map_elements}


def sample_chain(seed, step_count=6):
    """Returns the shape of an example, and a function from a batch to the results of the chain's steps."""
    rng = np.random.default_rng(seed)
    shape = tuple(choose(rng, *SIDES) for _ in range(choose(rng, 1, 2, 3, 3, 3, 4)))
    steps = [choose(rng, *STEPS) for _ in range(step_count)]
    # A result that is also an output is never fused with the next step.
    output_indices = [index for index in range(step_count - 1) if rng.random() < 0.3]

    def run_chain(x):
        results = []
        for index, step in enumerate(steps):
            y = step(x, np.random.default_rng([seed, index])).astype(jnp.float32)
            if y.ndim <= 5 and math.prod(y.shape[1:]) <= MAX_ELEMENT_COUNT:
                x = jnp.round(4 * jnp.clip(y, -8, 8)) / 4 if step in ROUNDED_STEPS else y
            results.append(x)
        return [*(results[index] for index in output_indices), x]

    run_chain.__name__ = "_".join(step.__name__ for step in steps)
    return shape, run_chain
