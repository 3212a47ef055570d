"""The convolution layer, and a base class that passes a module's dtypes to its layers."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.linen.dtypes import promote_dtype

from sod_jax.nn.conv_ops import Padding, conv2d

# For fixed parameters, `apply(..., mutable=KERNEL_CACHE)` stores the transformed kernels of the optimised convolutions
# in this collection. Later calls that receive it skip the transforms.
KERNEL_CACHE = "prepared"
SHARED_SAMPLE_COUNTS = (2**14, 2**17, 2**20)


def get_cached_kernel(module: nn.Module, name: str, compute: Callable[[], Any]) -> Any:
    """Returns the entry `name` of `KERNEL_CACHE`, or `compute()` on a miss. It may depend only on parameters."""
    if module.is_mutable_collection(KERNEL_CACHE) and not module.is_initializing():
        module.put_variable(KERNEL_CACHE, name, compute())
    return module.get_variable(KERNEL_CACHE, name) if module.has_variable(KERNEL_CACHE, name) else compute()


def scale_channels(channels: int, width: float) -> int:
    """Returns `channels` times `width`, rounded to at least 1."""
    return max(1, round(channels * width))


def make_uniform_initializer(gain: float) -> nn.initializers.Initializer:
    """Returns an initialiser of uniform kernels that scale the variance of their input by `gain`."""

    def init(key: jax.Array, shape: Sequence[int], dtype: Any = jnp.float32) -> jax.Array:
        limit, count = math.sqrt(3 * gain / math.prod(shape[:-1])), math.prod(shape)
        # Sampling a vector compiles ten times as fast as sampling a 4-D array, and equal lengths share a compilation.
        sample_count = next((length for length in SHARED_SAMPLE_COUNTS if length >= count), count)
        return jax.random.uniform(key, (sample_count,), dtype, -limit, limit)[:count].reshape(shape)

    return init


class Conv(nn.Module):
    """A square convolution with zero padding.

    Maps [B, H, W, C] to [B, H / stride, W / stride, features]. A sequence of maps is concatenated along the
    channels first.

    Attributes:
        features: The number of output channels.
        size: The kernel's height and width.
        stride: The stride along both axes.
        use_bias: Whether to add a bias.
        gain: The initial ratio of output variance to input variance. 2 suits a following ReLU.
        dtype: The compute dtype. None infers it from the input and the parameters.
        param_dtype: The dtype of the parameters.
        padding: "symmetric" for (size - 1) // 2 on all sides, as in PyTorch and Caffe; TensorFlow's "same"; or "valid",
            which pads only a map that is smaller than the kernel.
        is_depthwise: Whether each channel has its own kernel, and reads no other. `features` must then be C.
    """

    features: int
    size: int = 1
    stride: int = 1
    use_bias: bool = True
    gain: float = 2.0
    dtype: Any = None
    param_dtype: Any = jnp.float32
    padding: str = "symmetric"
    is_depthwise: bool = False

    @nn.compact
    def __call__(self, x: jax.Array | Sequence[jax.Array]) -> jax.Array:
        x = jnp.concatenate(x, axis=-1) if isinstance(x, Sequence) else x
        shape = (self.size, self.size, 1 if self.is_depthwise else x.shape[-1], self.features)
        kernel = self.param("kernel", make_uniform_initializer(self.gain), shape, self.param_dtype)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), self.param_dtype) if self.use_bias else None
        x, kernel, bias = promote_dtype(x, kernel, bias, dtype=self.dtype)
        y = conv2d(x, kernel, self.stride, functools.partial(get_cached_kernel, self), self._get_padding(x.shape[1:3]))
        return y if bias is None else y + bias

    @nn.nowrap
    def _get_padding(self, sides: Sequence[int]) -> Padding | None:
        if self.padding == "valid":
            return tuple((0, max(self.size - side, 0)) for side in sides)
        if self.padding == "symmetric":
            return None
        return tuple(jax.lax.padtype_to_pads(sides, (self.size,) * 2, (self.stride,) * 2, self.padding))


class Layer(nn.Module, kw_only=True):
    """The base class of this package's modules.

    Attributes:
        dtype: The compute dtype. None infers it from the inputs and the parameters.
        param_dtype: The dtype of the parameters.
    """

    dtype: Any = None
    param_dtype: Any = jnp.float32

    @property
    def dtypes(self) -> dict[str, Any]:
        """The keyword arguments that give a submodule the same dtypes."""
        return {"dtype": self.dtype, "param_dtype": self.param_dtype}

    @nn.nowrap
    def conv(self, features: int, size: int = 1, *, name: str, **options: Any) -> Conv:
        """Returns a `Conv` with this module's dtypes, initialised for a following ReLU."""
        return Conv(features, size, name=name, **options, **self.dtypes)

    @nn.nowrap
    def linear(self, features: int, size: int = 1, *, name: str, gain: float = 1.0, **options: Any) -> Conv:
        """Returns a `Conv` with this module's dtypes, initialised for no following activation."""
        return self.conv(features, size, name=name, gain=gain, **options)

    @nn.nowrap
    def logit_layer(self, name: str) -> Callable[[jax.Array], jax.Array]:
        """Returns a 1x1 convolution to one float32 logit per pixel, initialised near zero."""
        layer = self.linear(1, name=name, gain=1e-3)
        return lambda x: layer(x).astype(jnp.float32)
