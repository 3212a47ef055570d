"""RGB-D salient object detection in JAX and Flax. `__version__` is the release's number."""

import importlib
from typing import TYPE_CHECKING, Any

from sod_jax.errors import SodError
from sod_jax.runtime.process import tune_process

if TYPE_CHECKING:
    from sod_jax.benchmarking import BenchmarkResult, benchmark
    from sod_jax.data_builders import PreparedDataset, prepare
    from sod_jax.diagnostics import Diagnosis, doctor
    from sod_jax.evaluation import EvaluationReport, evaluate
    from sod_jax.exporting.api import export
    from sod_jax.inference.files.file_prediction import predict_files
    from sod_jax.inference.files.hha_conversion import hha, write_hha_files
    from sod_jax.inference.postprocessing.geometry import PointCloud, SalientObject
    from sod_jax.inference.prediction import Prediction
    from sod_jax.inference.predictor import Predictor, load
    from sod_jax.losses import register_loss
    from sod_jax.model_info import ModelInfo, info
    from sod_jax.models.registry import register_network
    from sod_jax.training.config.loading import load_config
    from sod_jax.training.loop import TrainResult, train

__version__ = "0.6.0"

__all__ = [
    "BenchmarkResult",
    "Diagnosis",
    "EvaluationReport",
    "ModelInfo",
    "PointCloud",
    "Prediction",
    "Predictor",
    "PreparedDataset",
    "SalientObject",
    "SodError",
    "TrainResult",
    "benchmark",
    "doctor",
    "evaluate",
    "export",
    "hha",
    "info",
    "load",
    "load_config",
    "predict_files",
    "prepare",
    "register_loss",
    "register_network",
    "train",
    "tune_process",
    "write_hha_files",
]

# Each module is imported on first use, so that `--help` is quick and prediction loads no training library.
_NAMES_BY_MODULE = {
    "benchmarking": ("BenchmarkResult", "benchmark"),
    "data_builders": ("PreparedDataset", "prepare"),
    "diagnostics": ("Diagnosis", "doctor"),
    "evaluation": ("EvaluationReport", "evaluate"),
    "inference.files.file_prediction": ("predict_files",),
    "exporting.api": ("export",),
    "inference.postprocessing.geometry": ("PointCloud", "SalientObject"),
    "inference.files.hha_conversion": ("hha", "write_hha_files"),
    "inference.prediction": ("Prediction",),
    "inference.predictor": ("Predictor", "load"),
    "losses": ("register_loss",),
    "model_info": ("ModelInfo", "info"),
    "models.registry": ("register_network",),
    "training.config.loading": ("load_config",),
    "training.loop": ("TrainResult", "train"),
}
_SUBMODULES = ("backbones", "losses", "metrics", "models", "nn")


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_SUBMODULES})
