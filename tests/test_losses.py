"""Each loss against a NumPy or SciPy definition."""

import jax
import numpy as np
import pytest
import scipy.ndimage

from sod_jax import SodError, losses
from tests.helpers import sample_normal

LOGITS, MASKS = 2 * sample_normal(0, 2, 44, 44, 1), np.zeros((2, 44, 44, 1), np.float32)
MASKS[0, 5:30, :12] = 1


def compute_entropy(p, mask):
    return -np.log(np.where(mask, p, 1 - p))


def compute_structure_loss(p, mask):
    local_means = [mask[max(i - 2, 0) : i + 3, max(j - 2, 0) : j + 3].mean() for i, j in np.ndindex(mask.shape)]
    weights = 1 + 5 * np.abs(np.reshape(local_means, mask.shape) - mask)
    iou = ((weights * p)[mask == 1].sum() + 1) / ((weights * np.maximum(p, mask)).sum() + 1)
    return np.average(compute_entropy(p, mask), weights=weights) + 1 - iou


def compute_ssim(x, y):
    def blur(z):
        return scipy.ndimage.gaussian_filter(z, 1.5, mode="constant", radius=5)

    variances, covariance = blur(x * x) - blur(x) ** 2 + blur(y * y) - blur(y) ** 2, blur(x * y) - blur(x) * blur(y)
    numerator = (2 * blur(x) * blur(y) + 1e-4) * (2 * covariance + 9e-4)
    return np.mean(numerator / (blur(x) ** 2 + blur(y) ** 2 + 1e-4) / (variances + 9e-4))


DEFINITIONS = {
    "cross_entropy": lambda p, mask: compute_entropy(p, mask).mean(),
    "iou": lambda p, mask: 1 - (p[mask == 1].sum() + 1) / (np.maximum(p, mask).sum() + 1),
    "dice": lambda p, mask: 1 - (2 * p[mask == 1].sum() + 1) / (p.sum() + mask.sum() + 1),
    "structure": compute_structure_loss,
    "ssim": lambda p, mask: 1 - compute_ssim(p, mask),
    "absolute": lambda p, mask: np.abs(p - mask).mean(),
}


@pytest.mark.parametrize("name", losses.BUILT_IN_LOSSES)
def test_values_and_gradients_match_the_definition(name):
    def compute_expected(logits):
        pairs = zip(1 / (1 + np.exp(-np.float64(logits[..., 0]))), np.float64(MASKS[..., 0]), strict=True)
        return np.mean([DEFINITIONS[name](p, mask) for p, mask in pairs])

    value, gradient = jax.jit(jax.value_and_grad(losses.LOSSES[name]))(LOGITS, MASKS)
    assert value == pytest.approx(compute_expected(LOGITS), rel=1e-5)
    direction = 1e-4 * np.float64(np.sign(gradient))
    slope = (compute_expected(LOGITS + direction) - compute_expected(LOGITS - direction)) / 2
    assert np.vdot(gradient, direction) == pytest.approx(slope, rel=1e-3)


def test_depth_loss_weights_images_equally_whatever_their_holes():
    target = np.float32([[0.1, 0.3, 0.5, 0.7], [1.0, np.nan, np.nan, np.nan], [np.nan] * 4]).reshape(3, 2, 2, 1)
    loss, gradient = jax.value_and_grad(losses.depth_l1)(np.zeros_like(target), target)
    assert loss == pytest.approx((0.2 + 0.5 + 0) / 3)
    assert (gradient[np.isnan(target)] == 0).all()


@pytest.mark.parametrize("function", [*losses.BUILT_IN_LOSSES.values(), losses.depth_l1])
@pytest.mark.parametrize(
    ("logits_shape", "mask_shape"),
    [
        ((1, 4, 4, 1), (1, 4, 4)),
        ((4, 4, 4, 1), (4, 4, 4)),
        ((4, 4, 4), (4, 4, 4, 1)),
        ((2, 4, 4, 1), (1, 4, 4, 1)),
        ((2, 4, 4, 1), (4, 4, 1)),
        ((2, 4, 4, 1), (2, 4, 4, 3)),
        ((2, 4, 4, 2), (2, 4, 4, 1)),
        ((2, 4, 4, 1), (2, 8, 8, 1)),
    ],
)
def test_shapes_that_differ_are_rejected(function, logits_shape, mask_shape):
    with pytest.raises(SodError, match="must have the shape"):
        function(np.zeros(logits_shape, np.float32), np.ones(mask_shape, np.float32))


def test_pixel_weights_and_registered_losses_are_not_broadcast(restore_registries):
    with pytest.raises(SodError, match=r"weights must have the shape of logits, \(1, 44, 44, 1\), not \(1, 44, 44\)"):
        losses.iou_loss(LOGITS[:1], MASKS[:1], MASKS[:1, ..., 0])
    losses.register_loss("product")(lambda logits, mask: jax.numpy.mean(logits * mask))
    with pytest.raises(SodError, match="mask must have the shape"):
        losses.compute_registered_loss("product", LOGITS[:1], MASKS[:1, ..., 0])


def test_weighted_loss_needs_a_weight_for_every_term():
    assert losses.compute_weighted_loss({"a": 2.0, "b": 3.0}, {"a": 0.5, "b": 2.0}) == 7
    with pytest.raises(SodError, match="b, c"):
        losses.compute_weighted_loss({"a": 2.0, "b": 3.0}, {"a": 0.5, "c": 2.0})


@pytest.mark.parametrize("name", ["iou", "sides", "my loss", print])
def test_reserved_loss_names_are_rejected(name):
    with pytest.raises(SodError, match="reserved or not an identifier"):
        losses.register_loss(name)
