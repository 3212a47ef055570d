"""Compares a backbone with timm's or Transformers'. `benchmarks.backbone_parity` uses it too."""

import jax
import jax.numpy as jnp
import numpy as np

from sod_jax.nn import tuned_for


def measure_errors(module, variables, image, expected):
    """Returns the largest error of the features and of the input gradient, each relative to its largest value."""
    expected_maps, expected_gradient = expected
    mean, std = np.float32(module.pixel_statistics)
    input_mean, input_std = np.float32([(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)])

    def compute_objective(image, variables):  # `image` has the weights' own normalisation, as the reference's has.
        with tuned_for("cpu", "training"):
            maps = list(module.apply(variables, (image * std + mean - input_mean) / input_std).values())
        scales = [np.float32(y.std(ddof=1)) for y in expected_maps]
        return sum(jnp.sin(y / scale).sum() for y, scale in zip(maps, scales, strict=True)), maps

    gradient, maps = jax.jit(jax.grad(compute_objective, has_aux=True))(image, variables)
    assert [y.shape for y in maps] == [y.shape for y in expected_maps]
    pairs = zip([*maps, gradient], [*expected_maps, expected_gradient], strict=True)
    *feature_errors, gradient_error = (float(np.abs(x - y).max() / np.abs(y).max()) for x, y in pairs)
    return max(feature_errors), gradient_error
