"""The metric `depth_error`, of a network that predicts relative depth."""

from collections.abc import Callable, Mapping

import numpy as np

from sod_jax.data.dataset import Dataset
from sod_jax.data.modalities.depth import precompute_targets
from sod_jax.inference.prediction import convert_to_probability
from sod_jax.inference.predictor import Predictor

METRIC, OUTPUT, FIELD = "depth_error", "depth", "depth_target"


def make_scorer(predictor: Predictor, dataset: Dataset) -> Callable[[int, Mapping[str, np.ndarray]], np.ndarray]:
    """Returns a function from an example's index and logits to its error."""
    targets = precompute_targets(dataset, predictor.preprocessing)
    return lambda index, logits: compute_depth_error(
        convert_to_probability(logits[OUTPUT], targets.shape[1:]), targets[index]
    )


def compute_depth_error(predicted: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Returns the mean absolute difference over the finite pixels of `target`, as in the training loss."""
    errors = np.abs(predicted - target.astype(np.float32))
    return np.float32(np.nansum(errors) / max(np.isfinite(errors).sum(), 1))
