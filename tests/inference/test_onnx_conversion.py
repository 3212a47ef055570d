"""The converter on single layers and operations. JAX computes the expected values."""

import collections

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from jax import lax
from jax.scipy.ndimage import map_coordinates

from sod_jax import SodError
from sod_jax import nn as sod_nn
from sod_jax.backbones import vit
from sod_jax.exporting.onnx.conversion import convert_function
from tests.helpers import sample_normal

SHAPE = (6, 8, 4)
CHANNELS_LAST = ("NHWC", "HWIO", "NHWC")
MATRIX = sample_normal(1, 4, 4) / 2


def apply_layer(module, *arguments):
    """Returns a function that applies `module` with random variables. Variances are positive."""

    def sample_leaf(path, leaf):
        values = 0.4 * sample_normal(len(jax.tree_util.keystr(path)), *leaf.shape)
        return np.abs(values) + 0.5 if path[-1].key == "var" else values

    def apply(x):
        example = jax.ShapeDtypeStruct((1, *x.shape[1:]), x.dtype)
        shapes = jax.eval_shape(lambda x: module.init(jax.random.key(0), x, *arguments), example)
        return module.apply(jax.tree.map_with_path(sample_leaf, shapes), x, *arguments)

    return apply


def convert(function, shape=SHAPE, **options):
    inputs = {"x": jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *shape), jnp.float32)}
    names = [f"y{index}" for index in range(len(jax.tree.leaves(jax.eval_shape(function, inputs["x"]))))]
    model = convert_function(function, inputs, names, **options)
    onnx.checker.check_model(model, full_check=True)
    return model


def run_model(model, x):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})


def count_operators(model):
    return collections.Counter(node.op_type for node in model.graph.node)


def resize(x, height, width, method, **options):
    return jax.image.resize(x, (x.shape[0], height, width, x.shape[3]), method, **options)


def scan_rows(x, repeat_count, reverse):
    def update_state(state, row):
        return jnp.tanh(state @ MATRIX + row + x[:, 0]), state * 2

    return lax.scan(
        update_state, jnp.zeros_like(x[:, 0]), jnp.tile(x.swapaxes(0, 1), (repeat_count, 1, 1, 1)), reverse=reverse
    )


def flatten_map(x):
    return x.reshape(x.shape[0], -1, x.shape[-1])


def compute_indices(x):
    return (x[..., :2] * 3).astype(jnp.int32)


ACTIVATIONS = "relu relu6 leaky_relu gelu silu elu selu celu softplus sigmoid log_sigmoid tanh hard_swish hard_tanh glu"
ACTIVATIONS += " soft_sign softmax log_softmax standardize"
BATCH_NORM = nn.BatchNorm(use_running_average=True)
CASES = {
    "strided_conv": apply_layer(nn.Conv(5, (3, 2), strides=(2, 3))),
    "dilated_conv": apply_layer(nn.Conv(5, (3, 3), kernel_dilation=2)),
    "grouped_conv": apply_layer(nn.Conv(8, (3, 3), feature_group_count=4)),
    "circular_conv": apply_layer(nn.Conv(2, (3, 3), padding="CIRCULAR")),
    "reflect_conv": apply_layer(nn.Conv(2, (3, 3), padding="REFLECT")),
    "cropping_conv": apply_layer(nn.Conv(2, (3, 3), padding=((-1, 2), (0, -1)))),
    "conv_1d": apply_layer(nn.Conv(2, (3,))),
    "conv_3d": lambda x: apply_layer(nn.Conv(2, (3, 3, 3)))(x[..., None]),
    "transposed_conv": apply_layer(nn.ConvTranspose(3, (4, 3), strides=(2, 2))),
    "sparse_transposed_conv": apply_layer(nn.ConvTranspose(3, (2, 2), strides=(3, 3), padding="VALID")),
    "grouped_transposed_conv": apply_layer(nn.Conv(4, (3, 3), padding=1, input_dilation=2, feature_group_count=2)),
    "computed_kernel": lambda x: lax.conv_transpose(x, x.mean(0)[:2, :3, :, None], (2, 2), "SAME"),
    "max_pool": lambda x: nn.max_pool(x, (3, 3), (2, 2), "SAME"),
    "min_pool": lambda x: nn.pooling.min_pool(x, (2, 1)),
    "avg_pool": lambda x: [nn.avg_pool(x, (3, 3), (2, 2), "SAME", flag) for flag in (True, False)],
    "channel_pool": lambda x: lax.reduce_window(x, 0.0, lax.add, (1, 1, 1, 3), (1,) * 4, [(0, 0)] * 3 + [(3, 1)]),
    "resize": lambda x: [resize(x, 12, 13, method) for method in ("nearest", "linear", "cubic", "lanczos3")],
    "downscale": lambda x: [resize(x, 3, 5, "linear", antialias=flag) for flag in (True, False)],
    "own_resampling": lambda x: [sod_nn.resize(x, (12, 32)), sod_nn.avg_pool(x, 2), sod_nn.avg_pool(x, 4)],
    "batch_norm": apply_layer(nn.Sequential([nn.Conv(4, (3, 3)), BATCH_NORM])),
    "layer_norm": lambda x: [apply_layer(nn.LayerNorm(use_scale=flag))(x) for flag in (True, False)],
    "spatial_layer_norm": apply_layer(nn.LayerNorm(reduction_axes=1)),
    "other_norms": lambda x: [apply_layer(norm)(x) for norm in (nn.GroupNorm(2), nn.InstanceNorm(), nn.RMSNorm())],
    "weight_norm": apply_layer(nn.WeightNorm(nn.Dense(3))),
    "multi_head_attention": lambda x: apply_layer(nn.MultiHeadDotProductAttention(2))(flatten_map(x)),
    "causal_attention": lambda x: jax.nn.dot_product_attention(x, x * 2, x + 1, is_causal=True),
    "blocked_attention": lambda x: sod_nn.attend(*[flatten_map(x)] * 3, block=20),
    "activations": lambda x: [getattr(nn, name)(3 * x) for name in ACTIVATIONS.split()],
    "other_activations": lambda x: [nn.gelu(x, approximate=False), jax.nn.mish(x), apply_layer(nn.PReLU())(x)],
    "arithmetic": lambda x: [x**3, x**-2 > 1, abs(x) ** 0.3, x % 0.7, x // 0.7, jnp.cbrt(x), jnp.arctan2(x, x - 1)],
    "rounding": lambda x: [jnp.round(x), lax.round(x), jnp.clip(x, -0.5, 0.2), compute_indices(x) // 2 & 3],
    "logic": lambda x: [jnp.where(x > 0, x > 1, x != 0), (x > 1).any(1), jnp.isfinite(x).all(), jnp.nan_to_num(x)],
    "reductions": lambda x: [x.var((1, 2)), x.mean(0), x.max(-1), x.min(), x.prod(1), x.argmax(2), x.argmin(1)],
    "cumulative": lambda x: [x.cumsum(1), lax.cumsum(x, 2, reverse=True), x.cumprod(2), lax.cummax(x, 1)],
    "sorting": lambda x: [jnp.sort(x, 1), jnp.argsort(x, 2), *lax.top_k(x, 2)],
    "slicing": lambda x: [x[:, 1:, ::2], x[:, ::-1, 3], x[..., None, -1], x[:, ::3, ::2], x[:1], x[-1], x[::-1]],
    "constant_indices": lambda x: [x[:, [0, 2, 2]], x[:, [0, 1], [3, 5]], x[:, [1, 1]], x[:, np.eye(2, dtype=int)]],
    "computed_indices": lambda x: [
        jnp.take_along_axis(x, x.argsort(1), 1),
        jnp.take(MATRIX, compute_indices(x), axis=0, fill_value=7),
        x[jnp.arange(x.shape[0]), x[:, :, 0, 0].argmax(1)],
        jax.vmap(lambda y: lax.dynamic_slice(y, (y.argmax() % 6, 1, 0), (2, 3, 4)))(x),
    ],
    "updates": lambda x: [
        x.at[:, 1:3].set(0),
        x.at[:, [0, 0, 9], 2].add(x[:, :3, 0]),
        x.at[..., 0].max(0.1),
        lax.dynamic_update_slice(x, x[:, :2, :2], (0, 5, 1, 0)),
    ],
    "rearranging": lambda x: [
        jnp.roll(x, 2, 1),
        jnp.repeat(x, 2, 2),
        jnp.tile(x, (2, 1, 2, 1)),
        jnp.stack(jnp.split(x, 2, -1)),
        jnp.split(jnp.concatenate([x, -x]), 2)[1],
        x.reshape(-1, 2, 2),
        x.reshape(x.shape[0], 8, 6, 4),
        sod_nn.pixel_shuffle(x, 2),
    ],
    "padding": lambda x: [
        jnp.pad(x, 1, mode="edge")[1:-1],
        lax.pad(x, 2.0, [(0, 0, 0), (1, -1, 1), (0, 2, 0), (-1, 0, 2)]),
    ],
    "products": lambda x: [jnp.einsum("bhwc,bhwd->bcd", x, x), jnp.einsum("dc,bhwc->dbhw", MATRIX, x), x @ MATRIX[0]],
    "shared_layer_output": lambda x: [
        (y := x @ MATRIX) + 1,
        2 - y,
        y * MATRIX[0],
        (x @ MATRIX) * np.arange(8)[:, None],
    ],
    "short_scan": lambda x: [scan_rows(x, 1, reverse) for reverse in (False, True)],
    "long_scan": lambda x: [scan_rows(x, 6, reverse) for reverse in (False, True)],
    "batch_map": lambda x: lax.map(lambda y: y @ MATRIX, x),
    "recurrent_layer": lambda x: apply_layer(nn.RNN(nn.GRUCell(3)))(flatten_map(x)),
    "while_loop": lambda x: lax.while_loop(lambda y: y.max() < 20, lambda y: 2 * y + abs(x), abs(x)),
    "cond": lambda x: [
        lax.cond(x.sum() > 0, jnp.sin, jnp.cos, x),
        lax.switch(x.argmax() % 3, [abs, jnp.exp, nn.relu], x),
    ],
    "scanned_layers": lambda x: lax.scan(lambda y, w: (nn.relu(y @ w), None), x, np.stack([MATRIX, MATRIX.T]))[0],
    "patches": lambda x: lax.conv_general_dilated_patches(x, (3, 3), (1, 1), "SAME", None, None, CHANNELS_LAST),
    "local_conv": apply_layer(nn.ConvLocal(2, (3, 3))),
    "embedding": lambda x: apply_layer(nn.Embed(4, 3))(x.argmax(-1)),
    "warping": lambda x: jax.vmap(lambda y: map_coordinates(y[..., 0], [y[..., 1] + 2, y[..., 2] + 3], 1))(x),
    "statistics": lambda x: [jnp.median(x, 1), jnp.linalg.norm(x, axis=1), nn.logsumexp(x, 2), jnp.log10(abs(x))],
    "masks": lambda x: [
        nn.one_hot(x.argmax(-1), 4),
        jnp.tril(x),
        (x > 0).sum(1),
        (x > 0).max(1),
        (x > 0).argmax(1),
        (x > 0) * (x < 1),
    ],
    "boolean_maps": lambda x: [jnp.pad(x > 0, ((0, 0), (1, 1), (0, 0), (0, 0))), (x > 0) + (x < -1), (x > 0)[:, ::-1]],
    "bytes": lambda x: [(y := (abs(x) * 20).astype(jnp.uint8)) // 2 + 1, jnp.where(x > 0, y, 3), y.max(1), y.sum(1)],
    "input_gradient": jax.grad(lambda x: jnp.tanh(apply_layer(nn.Conv(2, (3, 3), strides=2))(x)).sum()),
    "rematerialization": jax.checkpoint(jnp.sin),
    "constant_noise": lambda x: x + jax.random.normal(jax.random.key(0), SHAPE),
}


@pytest.mark.parametrize("name", CASES)
def test_operation_matches_jax(name):
    def compute_outputs(x):
        # The convolution makes the operand channels-first, as it is inside a network.
        y = lax.conv_general_dilated(
            x, np.eye(4, dtype=np.float32)[None, None], (1, 1), "SAME", None, None, CHANNELS_LAST
        )
        return jax.tree.leaves(CASES[name](y))

    model, x = convert(compute_outputs), sample_normal(0, 3, *SHAPE)
    for actual, expected in zip(run_model(model, x), jax.jit(compute_outputs)(x), strict=True):
        np.testing.assert_allclose(actual, np.asarray(expected), rtol=1e-4, atol=2e-5, strict=True)


def test_convolutional_block_has_only_native_operators():
    layers = [nn.Conv(8, (3, 3)), BATCH_NORM, nn.relu, lambda x: nn.avg_pool(x, (2, 2), (2, 2)), nn.Dense(4)]
    layers += [nn.leaky_relu, lambda x: resize(x, 6, 8, "linear"), sod_nn.Conv(4, 1)]
    expected = {"Conv": 3, "Relu": 1, "AveragePool": 1, "LeakyRelu": 1, "Resize": 1}
    assert count_operators(convert(apply_layer(nn.Sequential(layers)))) == expected | {"Transpose": 2, "Identity": 1}


def test_transformer_block_has_only_native_operators():
    layers = [nn.LayerNorm(), nn.Dense(8), nn.gelu, lambda x: sod_nn.attend(x, x, x), lambda x: nn.gelu(x, False)]
    model = convert(apply_layer(nn.Sequential([*layers, nn.softmax])), (5, 4))
    expected = {"LayerNormalization": 1, "MatMul": 3, "Add": 1, "Gelu": 2, "Softmax": 2, "Transpose": 1, "Identity": 1}
    assert count_operators(model) == expected


@pytest.mark.parametrize(
    "module", [nn.MultiHeadDotProductAttention(2), vit.Block(heads=2, rank=0)], ids=["flax", "vit"]
)
def test_multi_head_attention_has_four_dimensions_and_no_copies(module):
    function, x = apply_layer(module), sample_normal(0, 3, 5, 8)
    model = convert(function, x.shape[1:])
    assert not count_operators(model).keys() & {"Attention", "Slice", "Mul", "Div"}
    graph = onnx.shape_inference.infer_shapes(model).graph
    [weights] = [node.output[0] for node in graph.node if node.op_type == "Softmax"]
    [shape] = [value.type.tensor_type.shape for value in graph.value_info if value.name == weights]
    assert [side.dim_value for side in shape.dim[1:]] == [2, 5, 5]
    np.testing.assert_allclose(run_model(model, x)[0], jax.jit(function)(x), atol=1e-5)


def test_attention_with_interleaved_heads_is_not_fused():
    def attend_interleaved(x):
        heads = (x @ MATRIX).reshape(x.shape[0], 5, 2, 2).transpose(0, 3, 1, 2).reshape(-1, 5, 2)
        return sod_nn.attend(heads, heads, heads)

    model, x = convert(attend_interleaved, (5, 4)), sample_normal(0, 3, 5, 4)
    np.testing.assert_allclose(run_model(model, x)[0], jax.jit(attend_interleaved)(x), atol=1e-5)


@pytest.mark.parametrize(
    "module",
    [nn.Dense(128), nn.Conv(64, (3, 3)), nn.ConvTranspose(64, (2, 2), (2, 2))],
    ids=["dense", "conv", "transposed_conv"],
)
def test_int8_layer_is_small_and_close(module):
    function, x = apply_layer(module), sample_normal(0, 2, 4, 4, 128)
    model, quantized_model = (convert(function, x.shape[1:], int8=int8) for int8 in (False, True))
    assert quantized_model.ByteSize() < model.ByteSize() / 3
    expected = np.asarray(jax.jit(function)(x))
    assert np.std(run_model(quantized_model, x)[0] - expected) < 0.02 * expected.std()


def test_int8_product_keeps_small_tokens_beside_a_large_one():
    kernel, x = sample_normal(1, 64, 64), sample_normal(0, 1, 4, 64) * np.float32([[1000], [1], [1], [0]])
    [actual] = run_model(convert(lambda x: x @ kernel, (4, 64), int8=True), x)
    assert ((actual - x @ kernel).std(-1) <= 0.03 * (x @ kernel).std(-1)).all()


def test_int8_product_does_not_saturate():
    kernel, x = np.ones((64, 64), np.float32), np.ones((1, 2, 64), np.float32)
    np.testing.assert_allclose(run_model(convert(lambda x: x @ kernel, (2, 64), int8=True), x)[0], 64, rtol=1e-5)


def test_int8_keeps_interpolation_weights_exact():
    function, x = lambda x: jax.image.resize(x, (x.shape[0], 100), "cubic"), sample_normal(0, 2, 64)
    np.testing.assert_allclose(run_model(convert(function, (64,), int8=True), x)[0], function(x), atol=1e-5)


def test_bfloat16_layer_runs_in_float32():
    function, x = (
        apply_layer(nn.Sequential([nn.Conv(4, (3, 3), dtype="bfloat16"), nn.Dense(2, dtype="bfloat16")])),
        sample_normal(0, 2, *SHAPE),
    )
    np.testing.assert_allclose(run_model(convert(function), x)[0], np.float32(jax.jit(function)(x)), atol=0.1)


def test_unsupported_primitive_is_named_with_its_source_line():
    with pytest.raises(SodError, match=r"primitive 'lgamma', at .*test_onnx_conversion\.py:\d+"):
        convert(lambda x: lax.lgamma(x))


def test_weights_beyond_the_file_limit_are_rejected(monkeypatch):
    monkeypatch.setattr("sod_jax.exporting.onnx.builder.MAX_WEIGHT_BYTES", 63)
    with pytest.raises(SodError, match="weights take 64 bytes"):
        convert(lambda x: x @ MATRIX)


def test_unused_unsupported_primitive_is_ignored():
    assert count_operators(convert(lambda x: [lax.lgamma(x), jnp.sin(x)][1])) == {"Sin": 1, "Identity": 1}
