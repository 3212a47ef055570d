"""Opening the datasets that a config names."""

import dataclasses
import hashlib
import logging
from collections.abc import Mapping, Sequence

import numpy as np
from ml_collections import ConfigDict

from sod_jax.data.augmentation import Degradations
from sod_jax.data.dataset import Dataset
from sod_jax.data.depth.maps import UNSIGNED, DepthSettings
from sod_jax.data.discovery.splits import validate_no_overlap
from sod_jax.data.pipeline.streams import ExampleSource, Stream
from sod_jax.data.preprocess import Preprocessing, resolve_depth_settings
from sod_jax.data_builders import open_dataset_for_fields
from sod_jax.errors import SodError
from sod_jax.evaluation.evaluator import open_for_scoring
from sod_jax.inference.model_file import SavedModel
from sod_jax.training.methods import Method

log = logging.getLogger(__name__)

STREAM_NAMES = ("rgb", "rgbd")
STREAM_AUGMENTATION_KEYS = ("crop", "flip", "rotation", "color_jitter", "sizes")


@dataclasses.dataclass(frozen=True)
class TrainingData:
    """A run's data. `fingerprints` identify its content, by dotted key of `config.json`, wherever the files are."""

    streams: Mapping[str, Stream]
    validation_datasets: Sequence[Dataset]
    sample_dataset: Dataset  # The source of the predictions that TensorBoard shows.
    preprocessing: Preprocessing
    training_image_digests: frozenset[str]
    fingerprints: dict[str, list[str]]


def open_training_data(method: Method, initial_model: SavedModel | None = None) -> TrainingData:
    """Opens and checks the config's datasets. `initial_model`'s training images count as this run's too."""
    config, sources = method.config, method.config.data
    settings = DepthSettings.parse(sources.depth_kind or None, sources.depth_scale, sources.intrinsics)
    if "depth" in method.module.inputs:
        settings = resolve_depth_settings(config.depth_input, settings)
    for name in STREAM_NAMES:
        if name in method.fields_by_stream and not sources[name]:
            raise SodError(f"This config trains on config.data.{name}, which is empty. Set it (--{name} DATA).")
        if name not in method.fields_by_stream and sources[name]:
            log.info("This config takes no --%s data, so that is not read.", name)
    training = {
        name: [open_dataset_for_fields(source, fields, depth=settings) for source in sources[name]]
        for name, fields in method.fields_by_stream.items()
    }
    validation = [open_for_scoring(source, method.module, settings) for source in sources.val]

    training_datasets = [dataset for datasets in training.values() for dataset in datasets]
    earlier_digests = initial_model.training_image_digests if initial_model else ()
    training_images = validate_no_overlap(
        training_datasets,
        validation,
        "Remove them from config.data.val (--val) or from the training data.",
        training_digests=dict.fromkeys(earlier_digests, "an image that the initial model was trained on"),
    )
    preprocessing = _make_preprocessing(method, training, initial_model)
    streams = {name: _make_stream(method, name, datasets, preprocessing) for name, datasets in training.items()}
    fingerprints = _fingerprint_datasets(sources, training | {"val": validation})
    sample_dataset = (validation or training_datasets)[0]
    return TrainingData(streams, validation, sample_dataset, preprocessing, frozenset(training_images), fingerprints)


def _make_stream(method: Method, name: str, datasets: Sequence[Dataset], preprocessing: Preprocessing) -> Stream:
    config = method.config
    degradations = {field.name: config.augment[field.name] for field in dataclasses.fields(Degradations)}
    return Stream(
        ExampleSource(datasets, method.fields_by_stream[name], preprocessing),
        method.get_batch_size(name),
        seed=config.seed * len(STREAM_NAMES) + STREAM_NAMES.index(name),
        size_seed=config.seed,
        degradations=Degradations(**degradations),
        **{key: config.augment[key] for key in STREAM_AUGMENTATION_KEYS},
    )


def _make_preprocessing(
    method: Method, training: Mapping[str, Sequence[Dataset]], initial_model: SavedModel | None
) -> Preprocessing:
    if "depth" not in method.module.inputs:
        return Preprocessing(method.config.size)
    datasets, depth_input = training["rgbd"], method.config.depth_input
    # Precomputed HHA images are used unchanged, so the model must then get Gupta's HHA of all other depth too.
    has_only_hha = any("depth" not in dataset.roles for dataset in datasets)
    if has_only_hha and depth_input in ("plain", UNSIGNED):
        raise SodError(f"config.depth_input={depth_input} needs depth maps, but a training set has only HHA images.")
    preprocessing = Preprocessing(method.config.size, "hha" if has_only_hha else depth_input)
    if initial_model and initial_model.preprocessing.depth == preprocessing.depth:
        return dataclasses.replace(preprocessing, depth_mean=initial_model.preprocessing.depth_mean)
    means = [image.mean(axis=(0, 1)) for dataset in datasets for image in dataset.get_depth_inputs(preprocessing)]
    return dataclasses.replace(preprocessing, depth_mean=tuple(np.mean(means, axis=0).round(3).tolist()))


def _fingerprint_datasets(sources: ConfigDict, datasets: Mapping[str, Sequence[Dataset]]) -> dict[str, list[str]]:
    fingerprints = {}
    for name, members in datasets.items():
        pairs = zip(sources[name], members, strict=True)
        fingerprints[f"datasets.{name}"] = [_fingerprint_images(source, dataset) for source, dataset in pairs]
        for role in ("mask", "depth", "hha"):
            fingerprints[f"content_digests.{name}.{role}"] = [
                dataset.get_content_digest(role) if role in dataset.roles else "" for dataset in members
            ]
    return fingerprints


def _fingerprint_images(source: str, dataset: Dataset) -> str:
    """Returns the images' count and digest, and the `::` settings. Workdirs store this text."""
    digest = hashlib.sha256("".join(dataset.digests).encode()).hexdigest()[:12]
    return f"{len(dataset)} images ({digest}){''.join(source.partition('::')[1:])}"
