"""Saliency metrics as pure functions, with PySODMetrics 1.6.2's conventions.

Each takes a prediction [H, W] (uint8, or floats in 0..1, which are rounded to 8 bits as a saved map is), a bool mask
[H, W] and, if the two are padded at the bottom and right, their `size` without padding. All but `score` and
`distance_to_foreground`, which take NumPy arrays, work under `jax.jit` and `jax.vmap`. A prediction with NaN or with
floats outside 0..1 raises `SodError` or, under those transformations, scores NaN.

>>> import numpy as np
>>> from sod_jax.metrics import mae, s_measure
>>> mask = np.arange(48).reshape(6, 8) < 20
>>> float(mae(mask * 0.5, mask)), round(float(s_measure(mask * 0.5, mask)), 4)
(0.0, 1.0)
"""

import importlib
from typing import TYPE_CHECKING, Any

from sod_jax.metrics.host import score
from sod_jax.metrics.measures import Scores
from sod_jax.metrics.weighted import distance_to_foreground

if TYPE_CHECKING:
    from sod_jax.metrics.jittable import e_measure, f_measure, mae, overlap, s_measure, scores, weighted_f

__all__ = [
    "Scores",
    "distance_to_foreground",
    "e_measure",
    "f_measure",
    "mae",
    "overlap",
    "s_measure",
    "score",
    "scores",
    "weighted_f",
]


def __getattr__(name: str) -> Any:
    """Imports the JAX functions on first use. Scoring saved maps needs no JAX, whose import takes half a second."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("sod_jax.metrics.jittable"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
