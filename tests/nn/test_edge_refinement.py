"""The guided filter against least squares in NumPy, and LeanNet's use of it."""

import cv2
import jax
import numpy as np
import pytest

from sod_jax.models import LeanNet
from sod_jax.nn.edge_refinement import REGULARIZATION, apply_guided_filter
from sod_jax.nn.resample import pixel_shuffle, pixel_unshuffle
from tests.helpers import make_random_variables


def filter_by_least_squares(guide, x):
    height, width = x.shape
    coefficients = np.zeros((height // 4, width // 4, 4))
    for cell in np.ndindex(coefficients.shape[:2]):
        window = tuple(slice(max(4 * index - 4, 0), 4 * index + 8) for index in cell)
        colors, values = guide[window].reshape(-1, 3), x[window].ravel()
        penalty = np.sqrt(REGULARIZATION * len(values)) * np.eye(3, 4)
        matrix = np.vstack([np.column_stack([colors, np.ones(len(values))]), penalty])
        coefficients[cell] = np.linalg.lstsq(matrix, np.append(values, np.zeros(3)))[0]
    coefficients = cv2.resize(coefficients, (width, height))
    return (coefficients[..., :3] * guide).sum(axis=-1) + coefficients[..., 3]


@pytest.mark.parametrize("kind", ["color", "grey", "white"])
def test_the_guided_filter_is_a_ridge_regression_in_each_window(kind):
    rng = np.random.default_rng(0)
    guide, x = rng.uniform(-2.1, 2.6, (16, 24, 3)), rng.random((16, 24))
    guide = {"color": guide, "grey": guide[..., [0, 0, 0]], "white": np.full_like(guide, 2.6)}[kind]
    actual = jax.jit(apply_guided_filter)(np.float32(guide[None]), np.float32(x[None, ..., None]))
    np.testing.assert_allclose(actual[0, ..., 0], filter_by_least_squares(guide, x), atol=1e-4)


def test_pixel_unshuffle_inverts_pixel_shuffle():
    x = np.arange(2 * 3 * 5 * 8).reshape(2, 3, 5, 8)
    np.testing.assert_array_equal(pixel_unshuffle(pixel_shuffle(x, 2), 2), x)


def test_refinement_changes_the_saliency_through_its_head_alone_at_an_odd_size():
    image = np.random.default_rng(0).standard_normal((1, 35, 35, 3), np.float32)
    plain, refined = (LeanNet("resnet18", 1 / 8, "none", refine_edges=value) for value in (False, True))
    variables = make_random_variables(refined, [image])
    expected, apply_refined = jax.jit(plain.apply)(variables, image).saliency, jax.jit(refined.apply)
    assert np.abs(apply_refined(variables, image).saliency - expected).max() > 0.01
    params = variables["params"]["edge_refinement"]
    params["head"] = jax.tree.map(np.zeros_like, params["head"])
    np.testing.assert_allclose(apply_refined(variables, image).saliency, expected, atol=1e-5)
