"""Scoring a model on a dataset, on all devices of all hosts. Validation during training uses it too."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import jax
import numpy as np
from jax.experimental import multihost_utils

from sod_jax.arithmetic import ceil_div
from sod_jax.data.dataset import Dataset, Record
from sod_jax.data.depth.maps import DepthSettings
from sod_jax.data.pipeline.examples import ExampleSource
from sod_jax.data_builders import open_dataset_for_fields
from sod_jax.errors import SodError
from sod_jax.evaluation import depth_error
from sod_jax.evaluation.ground_truth import DatasetMasks
from sod_jax.evaluation.metric_registry import DEFAULT_METRICS, get_mask_score_keys
from sod_jax.evaluation.naming import deduplicate_labels
from sod_jax.evaluation.results import Result, get_output_system_name, stack_rows
from sod_jax.inference.prediction import convert_to_probability, quantize_to_uint8
from sod_jax.inference.predictor import Predictor
from sod_jax.io import images
from sod_jax.io.masks import MASK_THRESHOLD
from sod_jax.metrics.host import MaskScorer
from sod_jax.models.base import Network
from sod_jax.runtime.parallel import ordered_map
from sod_jax.runtime.pixel_budget import SCORING_BUDGET
from sod_jax.runtime.progress import make_progress_bar


def list_scored_fields(module: Network) -> tuple[str, ...]:
    """Returns the batch fields that a metric compares an output of `module` with."""
    return ("mask", depth_error.FIELD) if module.targets.get(depth_error.OUTPUT) == "depth" else ("mask",)


def open_for_scoring(data: str, module: Network, settings: DepthSettings) -> Dataset:
    """Opens `data` with the inputs of `module`, and with those of its scored fields that the dataset has."""
    target_fields = list_scored_fields(module)
    dataset = open_dataset_for_fields(data, module.inputs, target_fields, depth=settings)
    if not any(map(dataset.has_field, target_fields)):
        raise SodError(f"{data} has no masks to score against. Name their directory with ::masks=DIRECTORY.")
    return dataset


def deduplicate_dataset_labels(datasets: Sequence[Dataset]) -> list[Dataset]:
    """Returns `datasets`, numbered where several have the same label."""
    labels = deduplicate_labels([dataset.label for dataset in datasets])
    return [dataclasses.replace(dataset, label=label) for dataset, label in zip(datasets, labels, strict=True)]


def score_model(
    predictor: Predictor,
    dataset: Dataset,
    system_name: str,
    *,
    outputs: Sequence[str] = ("saliency",),
    metrics: Sequence[str] = DEFAULT_METRICS,
    indices: Sequence[int] | None = None,
) -> list[Result]:
    """Scores the 8-bit maps that `predict` would save. Every host must call it.

    Args:
        predictor: The model.
        dataset: The result of `open_for_scoring`.
        system_name: The model's name in tables.
        outputs: The network outputs to score against the masks. The depth error is reported with the first.
        metrics: Keys of `METRICS`.
        indices: The examples to score, by default all.

    Returns:
        One result for each of `outputs`.
    """
    examples = range(len(dataset)) if indices is None else indices
    has_field = depth_error.FIELD in list_scored_fields(predictor.module) and dataset.has_field(depth_error.FIELD)
    score_depth = depth_error.make_scorer(predictor, dataset) if has_field and depth_error.METRIC in metrics else None

    def score_example(prediction: tuple[int, Mapping[str, np.ndarray]]) -> dict[str, dict[str, np.ndarray]]:
        index, logits = prediction
        for name, values in logits.items():
            if not np.isfinite(values).all():
                raise SodError(
                    f"The output '{name}' of {system_name or 'the model'} has NaN or infinite logits for the image "
                    f"{dataset.names[index]} of {dataset.label}, so it cannot be scored."
                )
        rows: dict[str, dict[str, np.ndarray]] = {name: {} for name in outputs}
        if dataset.has_field("mask"):
            record = dataset[index]
            with SCORING_BUDGET.reserve(math.prod(record.image_shape())):
                rows = score_logits({name: logits[name] for name in outputs}, record, metrics=metrics)
        if score_depth:
            rows[outputs[0]][depth_error.METRIC] = score_depth(index, logits)
        return rows

    # Hosts score shards of equal size. The last example pads them, and is dropped again after the all-gather.
    shard_size = ceil_div(len(examples), jax.process_count())
    start = jax.process_index() * shard_size
    shard = [examples[min(position, len(examples) - 1)] for position in range(start, start + shard_size)]
    network_outputs = [*outputs, depth_error.OUTPUT] if score_depth else outputs
    predictions = _predict_logits(predictor, dataset, shard, network_outputs)
    rows = list(make_progress_bar(ordered_map(score_example, predictions), dataset.label, shard_size))
    values = {name: stack_rows([row[name] for row in rows]) for name in outputs}
    if jax.process_count() > 1:
        gathered = multihost_utils.process_allgather(values, tiled=True)
        values = jax.tree.map(lambda array: array[: len(examples)], gathered)
    return [
        Result(
            system_name=get_output_system_name(system_name, name),
            dataset=dataset.label,
            names=[dataset.names[index] for index in examples],
            values=values[name],
            load_images=functools.partial(_predict_example_images, predictor, dataset, examples, network_outputs, name),
            read_preview=lambda position, modality: DatasetMasks(dataset).read_preview(examples[position], modality),
            selected_metrics=metrics,
        )
        for name in outputs
    ]


def score_logits(
    logits: Mapping[str, np.ndarray], record: Record, *, metrics: Sequence[str] = ("s_measure", "mae")
) -> dict[str, dict[str, np.ndarray]]:
    """Returns, by output name, the per-image values that `metrics` need for one example's `logits`."""
    scorer, keys = MaskScorer(record.read("mask") > MASK_THRESHOLD), get_mask_score_keys(metrics)
    image_shape = record.image_shape()
    return {
        name: scorer.score(images.resize(_render_map(logit, image_shape), scorer.mask.shape), keys)
        for name, logit in logits.items()
    }


def _render_map(logit: np.ndarray, image_shape: tuple[int, ...]) -> np.ndarray:
    return quantize_to_uint8(convert_to_probability(logit, image_shape))


def _predict_logits(
    predictor: Predictor, dataset: Dataset, indices: Iterable[int], outputs: Sequence[str]
) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
    source = ExampleSource([dataset], predictor.module.inputs, predictor.preprocessing)
    return predictor.runner.run(ordered_map(lambda index: (index, source.load(index)), indices), outputs)


def _predict_example_images(
    predictor: Predictor, dataset: Dataset, indices: Sequence[int], outputs: Sequence[str], name: str, position: int
) -> dict[str, np.ndarray]:
    [(index, logits)] = _predict_logits(predictor, dataset, [indices[position]], outputs)
    record = dataset[index]
    image = record.read("image")
    return {"image": image, "mask": record.read("mask"), "prediction": _render_map(logits[name], image.shape)}
