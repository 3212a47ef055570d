"""Losses on saliency logits. Each is pure, differentiable and a mean over pixels, then over images.

`logits` and `mask` are float [B, H, W, 1] arrays of one shape, with the mask in 0..1. Arrays are never broadcast:
shapes that differ raise `SodError`.

>>> mask = jnp.ones((1, 4, 4, 1))
>>> round(float(cross_entropy(jnp.zeros_like(mask), mask)), 4)
0.6931
"""

import inspect
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sod_jax.errors import SodError, format_list
from sod_jax.nn.resample import box_blur

__all__ = [
    "absolute_error",
    "balanced_cross_entropy",
    "compute_weighted_loss",
    "cross_entropy",
    "depth_l1",
    "dice_loss",
    "iou_loss",
    "register_loss",
    "ssim_loss",
    "structure_loss",
]

type LossFunction = Callable[..., jax.Array]

PIXEL_AXES = (1, 2, 3)
SSIM_WINDOW_SIZE, SSIM_SIGMA, SSIM_C1, SSIM_C2 = 11, 1.5, 0.01**2, 0.03**2


def cross_entropy(logits: jax.Array, mask: jax.Array | float) -> jax.Array:
    """Binary cross-entropy. `mask` may also be one label for all pixels."""
    if jnp.ndim(mask):
        _validate_same_shape(logits, mask=mask)
    return optax.sigmoid_binary_cross_entropy(logits, jnp.broadcast_to(mask, logits.shape)).mean()


def balanced_cross_entropy(logits: jax.Array, mask: jax.Array) -> jax.Array:
    """Half the mean cross-entropy of an image's foreground, plus half that of its background. It suits thin edges.

    It is proportional to the class-balanced loss of Xie and Tu (2015). A class without pixels contributes 0.
    """
    _validate_maps(logits, mask=mask)
    foreground, background = (
        (weights * jax.nn.softplus(sign * logits)).sum(PIXEL_AXES) / jnp.maximum(weights.sum(PIXEL_AXES), 1)
        for weights, sign in ((mask, -1), (1 - mask, 1))
    )
    return jnp.mean(foreground + background) / 2


def iou_loss(logits: jax.Array, mask: jax.Array, weights: jax.Array | float = 1.0) -> jax.Array:
    """1 - (intersection + 1) / (union + 1) of the probabilities and the mask, with optional pixel `weights`."""
    _validate_maps(logits, mask=mask)
    if jnp.ndim(weights):
        _validate_same_shape(logits, weights=weights)
    probabilities = jax.nn.sigmoid(logits)
    intersection = (weights * probabilities * mask).sum(PIXEL_AXES)
    union = (weights * (probabilities + mask - probabilities * mask)).sum(PIXEL_AXES)
    return jnp.mean(1 - (intersection + 1) / (union + 1))


def dice_loss(logits: jax.Array, mask: jax.Array) -> jax.Array:
    """1 - (2 intersection + 1) / (predicted area + mask area + 1)."""
    _validate_maps(logits, mask=mask)
    return optax.losses.binary_dice_loss(logits, mask, smooth=0.5).mean()


def structure_loss(logits: jax.Array, mask: jax.Array) -> jax.Array:
    """Cross-entropy plus IoU loss, with pixels near the mask's boundary weighted up to 6 times (Wei et al., 2020).

    The weight is 1 + 5 |local mean - mask|. The window's radius is H // 22, which is 16 at F3Net's 352 pixels.
    """
    _validate_maps(logits, mask=mask)
    weights = 1 + 5 * jnp.abs(box_blur(mask, mask.shape[1] // 22) - mask)
    entropy = (weights * optax.sigmoid_binary_cross_entropy(logits, mask)).sum(PIXEL_AXES) / weights.sum(PIXEL_AXES)
    return entropy.mean() + iou_loss(logits, mask, weights)


def ssim_loss(logits: jax.Array, mask: jax.Array) -> jax.Array:
    """1 - SSIM of the probabilities and the mask, as in BASNet: a zero-padded 11x11 Gaussian window of sigma 1.5."""
    _validate_maps(logits, mask=mask)
    x, y = jax.nn.sigmoid(logits), mask
    mean_x, mean_y, mean_squares, mean_product = (_gaussian_blur(z) for z in (x, y, x * x + y * y, x * y))
    squared_means, covariance = mean_x**2 + mean_y**2, mean_product - mean_x * mean_y
    luminance = (2 * mean_x * mean_y + SSIM_C1) / (squared_means + SSIM_C1)
    return 1 - jnp.mean(luminance * (2 * covariance + SSIM_C2) / (mean_squares - squared_means + SSIM_C2))


def _gaussian_blur(x: jax.Array) -> jax.Array:
    radius = SSIM_WINDOW_SIZE // 2
    kernel = np.exp(-(np.arange(-radius, radius + 1) ** 2) / (2 * SSIM_SIGMA**2))
    rows, columns = (
        sum(weight * np.eye(side, k=index - radius) for index, weight in enumerate(kernel / kernel.sum()))
        for side in x.shape[1:3]
    )
    return jnp.einsum("yh,xw,bhwc->byxc", rows, columns, x, precision=jax.lax.Precision.HIGHEST)


def absolute_error(logits: jax.Array, mask: jax.Array) -> jax.Array:
    """The mean absolute difference of the probabilities and the mask. It moves probabilities towards 0 and 1."""
    _validate_same_shape(logits, mask=mask)
    return jnp.abs(jax.nn.sigmoid(logits) - mask).mean()


def depth_l1(logits: jax.Array, target: jax.Array) -> jax.Array:
    """The absolute error of sigmoid(logits) against relative depth, over the pixels where `target` is not NaN."""
    _validate_maps(logits, target=target)
    is_valid = ~jnp.isnan(target)
    errors = jnp.abs(jax.nn.sigmoid(logits) - jnp.where(is_valid, target, 0)) * is_valid
    return jnp.mean(errors.sum(PIXEL_AXES) / jnp.maximum(is_valid.sum(PIXEL_AXES), 1))


def compute_weighted_loss(terms: Mapping[str, jax.Array], weights: Mapping[str, float]) -> jax.Array:
    """Returns the sum of each term times its weight.

    Raises:
        SodError: `terms` and `weights` have different keys.
    """
    if unmatched_names := terms.keys() ^ weights.keys():
        raise SodError(f"These loss terms lack either a value or a weight: {format_list(sorted(unmatched_names))}.")
    return sum((weight * terms[name] for name, weight in weights.items()), jnp.zeros(()))


BUILT_IN_LOSSES: dict[str, LossFunction] = {
    "cross_entropy": cross_entropy,
    "iou": iou_loss,
    "structure": structure_loss,
    "dice": dice_loss,
    "ssim": ssim_loss,
    "absolute": absolute_error,
}
LOSSES = dict(BUILT_IN_LOSSES)
RESERVED_NAMES = frozenset({"sides", "depth", "loss", "step", "gradient_norm", "learning_rate"})


def register_loss[F: LossFunction](name: str) -> Callable[[F], F]:
    """Returns a decorator that makes a function a term of the `supervised` config, with the weight `loss.NAME`.

    The function takes `logits` and `mask`, both [B, H, W, 1], and returns a scalar mean over the images. If it has a
    parameter named `step` or `rng`, it also receives the number of completed steps or a PRNG key. With a
    parameter named `outputs`, it receives the network's whole dict, unresized, and applies to "saliency" alone.

    Raises:
        SodError: `name` is not an identifier, or is taken by a built-in loss or a logged value.
    """
    if not isinstance(name, str) or not name.isidentifier() or name in BUILT_IN_LOSSES.keys() | RESERVED_NAMES:
        raise SodError(f'name={name!r} is reserved or not an identifier. Write @register_loss("my_loss").')

    def register(function: F) -> F:
        LOSSES[name] = function
        return function

    return register


def has_outputs_parameter(name: str) -> bool:
    """Returns whether a function of `LOSSES` takes all of a network's outputs."""
    return "outputs" in inspect.signature(LOSSES[name]).parameters


def compute_registered_loss(name: str, logits: jax.Array, mask: jax.Array, **optional: object) -> jax.Array:
    """Calls a function of `LOSSES`, with those `optional` arguments that its signature names."""
    _validate_maps(logits, mask=mask)
    parameters = inspect.signature(LOSSES[name]).parameters
    value = LOSSES[name](logits, mask, **{key: value for key, value in optional.items() if key in parameters})
    if not isinstance(value, jax.Array) or value.shape:
        raise SodError(f"The loss '{name}' must return a scalar: its mean over the batch.")
    return value


def _validate_maps(logits: jax.Array, **arrays: jax.Array) -> None:
    """Rejects `logits` that are not [B, H, W, 1], and `arrays` of another shape."""
    if logits.ndim != 4 or logits.shape[3] != 1:
        raise SodError(f"logits must have the shape [B, H, W, 1], not {logits.shape}.")
    _validate_same_shape(logits, **arrays)


def _validate_same_shape(logits: jax.Array, **arrays: jax.Array | float) -> None:
    for name, array in arrays.items():
        if jnp.shape(array) != logits.shape:
            raise SodError(f"{name} must have the shape of logits, {logits.shape}, not {jnp.shape(array)}.")
