"""TFDS builders. Importing this package registers the benchmark datasets with TFDS; none needs TensorFlow."""

# ruff: noqa: E402
from sod_jax.errors import require_training_library

require_training_library("tensorflow_datasets")

from sod_jax.data_builders.benchmarks import BENCHMARKS
from sod_jax.data_builders.folder_builder import FolderBuilder
from sod_jax.data_builders.loading import open_dataset, open_dataset_for_fields
from sod_jax.data_builders.preparation import PreparedDataset, prepare

__all__ = ["BENCHMARKS", "FolderBuilder", "PreparedDataset", "open_dataset", "open_dataset_for_fields", "prepare"]
