"""Aligning a prediction's outline with the image's edges."""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp

from sod_jax.nn.conv import Layer
from sod_jax.nn.resample import avg_pool, box_blur, pixel_shuffle, pixel_unshuffle, resize

STRIDE = 4  # Between the filter's windows, each of which is 3 strides wide.
REGULARIZATION = 2e-3  # Added to the variance of each normalised colour channel.
GAIN = 4.0  # Brings the layers' inputs and outputs to about unit scale.


def apply_guided_filter(guide: jax.Array, x: jax.Array) -> jax.Array:
    """Returns the local linear fit of x [B, H, W, 1] by the colours of `guide` [B, H, W, 3] (He and Sun, 2015)."""

    def compute_mean(*factors: jax.Array) -> jax.Array:
        return box_blur(avg_pool(jnp.concatenate(factors, axis=-1), STRIDE), 1)

    pairs = list(itertools.combinations_with_replacement(range(3), 2))
    moments = compute_mean(guide, x, guide * x, *(guide[..., i, None] * guide[..., j, None] for i, j in pairs))
    guide_mean, x_mean = moments[..., :3], moments[..., 3:4]
    covariance = moments[..., 4:7] - guide_mean * x_mean
    a, b, c, d, e, f = (
        moments[..., 7 + index, None] - guide_mean[..., i, None] * guide_mean[..., j, None] + REGULARIZATION * (i == j)
        for index, (i, j) in enumerate(pairs)
    )
    # The colours' covariance matrix [[a, b, c], [b, d, e], [c, e, f]] is solved by its LDL factorisation. Its
    # determinant would cancel in float32 for a grey image, whose three channels are collinear.
    red, green, blue = jnp.split(covariance, 3, axis=-1)
    d, e, f, green, blue = d - b * b / a, e - b * c / a, f - c * c / a, green - b * red / a, blue - c * red / a
    blue = (blue - e * green / d) / (f - e * e / d)
    green = (green - e * blue) / d
    slope = jnp.concatenate([(red - b * green - c * blue) / a, green, blue], axis=-1)
    offset = x_mean - (slope * guide_mean).sum(axis=-1, keepdims=True)
    coefficients = resize(jnp.concatenate([slope, offset], axis=-1), x.shape[1:3])
    return (coefficients[..., :3] * guide).sum(axis=-1, keepdims=True) + coefficients[..., 3:]


class EdgeRefinement(Layer):
    """A residual for logits, from the change that a guided filter makes to their probabilities. It starts at zero.

    The filter fits the object's and the background's colours in each window, which shallow convolutions cannot.
    """

    @nn.compact
    def __call__(self, image: jax.Array, logits: jax.Array, features: jax.Array) -> jax.Array:
        """Takes a normalised image [B, H, W, 3], float32 logits [B, H, W, 1] and features [B, H / 2, W / 2, C]."""
        _, height, width, channels = features.shape
        size = (2 * height, 2 * width)
        probability = jax.nn.sigmoid(resize(logits, size))
        change = apply_guided_filter(resize(image.astype(jnp.float32), size), probability) - probability
        x = [features / GAIN, pixel_unshuffle(2 * probability - 1, 2), pixel_unshuffle(GAIN * change, 2)]
        hidden = nn.relu(self.conv(channels, 3, name="fuse", gain=1.0)(x))
        hidden += nn.relu(self.conv(channels, 3, name="refine", gain=0.5)(hidden))
        residual = pixel_shuffle(self.linear(4, name="head", gain=0.0)(hidden).astype(jnp.float32), 2)
        return logits + GAIN * resize(residual, logits.shape[1:3])
