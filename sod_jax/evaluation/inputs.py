"""Resolving the models, saved maps and datasets of an evaluation. Nothing is scored here, so errors come early."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from sod_jax.data.depth.maps import DepthSettings
from sod_jax.errors import SodError, format_list
from sod_jax.evaluation.ground_truth import DatasetMasks, GroundTruth
from sod_jax.evaluation.naming import RunName, deduplicate_labels, name_runs
from sod_jax.evaluation.prediction_discovery import PairedMaps, find_ground_truth, find_saved_runs, pair_maps
from sod_jax.io.files import File

if TYPE_CHECKING:
    from sod_jax.data.dataset import Dataset
    from sod_jax.evaluation.model_runs import ModelRun

log = logging.getLogger(__name__)


class DatasetInputs(NamedTuple):
    """One dataset: its examples and saved maps, and the dataset as each model reads it."""

    paired_maps: PairedMaps
    model_datasets: Sequence[Dataset]


class EvaluationInputs(NamedTuple):
    """What an evaluation scores.

    Attributes:
        run_names: Every run, in table order.
        model_names: The name of each model.
        datasets: The datasets that at least one run is scored on.
        files: The input files, which no output may replace.
    """

    run_names: Sequence[RunName]
    model_names: Sequence[RunName]
    datasets: Sequence[DatasetInputs]
    files: Sequence[File]

    def get_image_names(self) -> dict[str, list[str]]:
        """Returns the names of the images to score, by dataset label."""
        pairings = (dataset.paired_maps for dataset in self.datasets)
        return {masks.label: [masks.names[index] for index in indices] for masks, indices, _ in pairings}


def resolve_inputs(
    models: Sequence[ModelRun],
    predictions: Sequence[str],
    data: Sequence[str],
    ground_truth: str | None,
    *,
    names: Sequence[str] | Mapping[str, str],
    common: bool,
    depth_settings: DepthSettings,
) -> EvaluationInputs:
    """Opens the datasets, names the runs and pairs the saved maps. The arguments are those of `evaluate`."""
    mask_files = find_ground_truth(ground_truth, depth_settings) if ground_truth else []
    files = [file for dataset in mask_files for members in dataset.files.values() for file in members]
    datasets: list[tuple[GroundTruth, list[Dataset]]] = [(dataset, []) for dataset in mask_files]
    if models or data:
        from sod_jax.evaluation import model_runs  # It imports Flax and TFDS, which saved maps do not need.

        predictors = [model.predictor for model in models]
        data = data or [dataset.data for dataset in mask_files] or model_runs.select_test_sets(predictors)
        opened = [
            model_runs.open_for_models(spec, predictors, depth_settings)
            or [model_runs.open_for_saved_maps(spec, depth_settings)]
            for spec in data
        ]
        labels = [dataset.label for dataset in mask_files] or deduplicate_labels([copies[0].label for copies in opened])
        datasets = [_relabel(copies, label, len(models)) for copies, label in zip(opened, labels, strict=True)]
        files += [file for spec in data for file in model_runs.list_data_files(spec)]

    saved_runs = find_saved_runs(predictions, [masks.label for masks, _ in datasets])
    files += [file for run in saved_runs for maps in run.maps.values() for file in maps]
    run_names = name_runs([*(model.source for model in models), *(run.source for run in saved_runs)], names)
    saved_run_names = {run_names[index]: run for index, run in enumerate(saved_runs, start=len(models))}
    scored_datasets, unscored_labels = [], []
    for masks, model_datasets in datasets:
        maps = {name: run.maps[masks.label] for name, run in saved_run_names.items() if masks.label in run.maps}
        if maps and model_datasets and not model_datasets[0].has_field("mask"):
            raise SodError(f"{masks.label} has no masks to score predictions (--pred) against.")
        if maps or model_datasets:
            scored_datasets.append(DatasetInputs(pair_maps(masks, maps, common=common), model_datasets))
        else:
            unscored_labels.append(masks.label)
    if unscored_labels:
        log.info("No method has predictions for %s.", format_list(unscored_labels))
    model_names = [run_names[index] for index in range(len(models))]
    return EvaluationInputs(list(run_names.values()), model_names, scored_datasets, files)


def _relabel(copies: Sequence[Dataset], label: str, model_count: int) -> tuple[GroundTruth, list[Dataset]]:
    relabelled = [dataclasses.replace(dataset, label=label) for dataset in copies]
    return DatasetMasks(relabelled[0]), relabelled[:model_count]
