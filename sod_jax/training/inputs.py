"""Opening the datasets that a config names."""

import dataclasses
import hashlib
import logging
import math
from collections.abc import Mapping, Sequence

import numpy as np

from sod_jax.configs.base import STANDARD_STREAMS
from sod_jax.data.dataset import Dataset
from sod_jax.data.discovery.splits import validate_no_overlap
from sod_jax.data.modalities import MODALITIES
from sod_jax.data.modalities.depth import parse_config_settings
from sod_jax.data.pipeline.examples import ExampleSource
from sod_jax.data.pipeline.streams import Stream
from sod_jax.data.preprocess import InputFormat, Preprocessing
from sod_jax.data_builders import open_dataset_for_fields
from sod_jax.data_builders.schema import list_stored_roles
from sod_jax.errors import SodError, format_list
from sod_jax.evaluation.evaluator import open_for_scoring
from sod_jax.inference.model_file import SavedModel, compute_weights_checksum
from sod_jax.training.config.streams import compute_stream_seed, get_sources
from sod_jax.training.methods import Method

log = logging.getLogger(__name__)

type DatasetsByKey = Mapping[str, Sequence[Dataset]]


@dataclasses.dataclass(frozen=True)
class TrainingData:
    """A run's data. `fingerprints` identify its content, by dotted key of `config.json`, wherever the files are."""

    streams: Mapping[str, Stream]
    validation_datasets: Sequence[Dataset]
    sample_dataset: Dataset  # The source of the predictions that TensorBoard shows.
    preprocessing: Preprocessing
    training_image_digests: frozenset[str]
    fingerprints: dict[str, list[str]]


def validate_streams(method: Method) -> None:
    """Rejects a stream that lacks one of the network's inputs."""
    for name, fields in method.fields_by_stream.items():
        if missing_fields := [field for field in method.module.inputs if field not in fields]:
            raise SodError(f"The stream '{name}' of fields_by_stream lacks the inputs {format_list(missing_fields)}.")


def open_training_data(method: Method, initial_model: SavedModel | None = None) -> TrainingData:
    """Opens and checks the config's datasets. The training images of `initial_model` and of teachers count too."""
    config, fields_by_stream = method.config, method.fields_by_stream
    for name in dict.fromkeys([*fields_by_stream, *STANDARD_STREAMS]):
        if name in fields_by_stream and not get_sources(config, name):
            option = f"--{name} DATA" if name in STANDARD_STREAMS else f"--config.data.{name}=DATA"
            raise SodError(f"This config trains on config.data.{name}, which is empty. Set it ({option}).")
        if name not in fields_by_stream and get_sources(config, name):
            log.info("This config takes no --%s data, so that is not read.", name)
    settings = parse_config_settings(config, method.encodings)
    training = {
        name: [open_dataset_for_fields(source, fields, depth=settings) for source in get_sources(config, name)]
        for name, fields in fields_by_stream.items()
    }
    validation = [open_for_scoring(source, method.module, settings) for source in get_sources(config, "val")]

    earlier_models = {f"the teacher {name}": model for name, model in method.teacher_models.items()}
    earlier_models |= {"the initial model": initial_model} if initial_model else {}
    training_datasets = [dataset for datasets in training.values() for dataset in datasets]
    training_images = validate_no_overlap(
        training_datasets,
        validation,
        "Remove them from config.data.val (--val) or from the training data.",
        training_digests={
            digest: f"an image that {description} was trained on"
            for description, model in earlier_models.items()
            for digest in model.training_image_digests
        },
    )
    formats = tuple(_make_input_format(method, name, training, initial_model) for name in method.encodings)
    stream_preprocessing = Preprocessing(config.size, formats)
    preprocessing = stream_preprocessing.select_inputs(method.module.inputs)
    streams = {
        name: Stream(
            ExampleSource(datasets, fields_by_stream[name], stream_preprocessing),
            method.get_batch_size(name),
            seed=compute_stream_seed(config.seed, name),
            options=method.get_augmentation(name),
            size_seed=config.seed,
        )
        for name, datasets in training.items()
    }
    fingerprints = _fingerprint_datasets(method, training | {"val": validation})
    for name, model in method.teacher_models.items():
        if not set(model.preprocessing.formats) <= set(preprocessing.formats):
            raise SodError(f"The teacher '{name}' takes inputs that the network does not, or encodes them otherwise.")
        fingerprints[f"teacher_checksums.{name}"] = [f"{compute_weights_checksum(model):08x}"]
    sample_dataset = (validation or training_datasets)[0]
    return TrainingData(streams, validation, sample_dataset, preprocessing, frozenset(training_images), fingerprints)


def count_steps(data: TrainingData, epochs: float) -> int:
    """Returns the steps of `epochs` passes over the slowest stream with masks or, if none has any, of all streams."""
    streams = [stream for stream in data.streams.values() if "mask" in stream.examples.fields]
    steps = max(epochs * len(stream.examples) / stream.batch_size for stream in streams or data.streams.values())
    return max(1, math.ceil(round(steps, 6)))


def _make_input_format(
    method: Method, name: str, training: DatasetsByKey, initial_model: SavedModel | None
) -> InputFormat:
    """Returns a modality's format. The datasets can restrict its encoding, and supply its means."""
    datasets = [x for key, fields in method.fields_by_stream.items() if name in fields for x in training[key]]
    result = InputFormat.create(name, MODALITIES[name].select_encoding(method.encodings[name], datasets))
    for model in [*([initial_model] if initial_model else []), *method.teacher_models.values()]:
        for stored in model.preprocessing.formats:
            if (stored.modality, stored.encoding) == (name, result.encoding):
                return stored
    if MODALITIES[name].mean is not None or not datasets:
        return result
    examples = ExampleSource(datasets, [name], Preprocessing(method.config.size, (result,)))
    means = [examples.load(index)[name].mean(axis=(0, 1)) for index in range(len(examples))]
    return result._replace(mean=tuple(np.mean(means, axis=0).round(3).tolist()))


def _fingerprint_datasets(method: Method, datasets: DatasetsByKey) -> dict[str, list[str]]:
    fingerprints = {}
    for name, members in datasets.items():
        pairs = zip(get_sources(method.config, name), members, strict=True)
        fingerprints[f"datasets.{name}"] = [_fingerprint_images(source, dataset) for source, dataset in pairs]
        for role in list_stored_roles([role for dataset in members for role in dataset.roles]):
            fingerprints[f"content_digests.{name}.{role}"] = [
                dataset.get_content_digest(role) if role in dataset.roles else "" for dataset in members
            ]
    return fingerprints


def _fingerprint_images(source: str, dataset: Dataset) -> str:
    """Returns the images' count and digest, and the `::` settings. Workdirs store this text."""
    digest = hashlib.sha256("".join(dataset.digests).encode()).hexdigest()[:12]
    return f"{len(dataset)} images ({digest}){''.join(source.partition('::')[1:])}"
