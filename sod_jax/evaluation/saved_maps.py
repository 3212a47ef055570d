"""Scoring saved maps."""

import functools
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from sod_jax.evaluation.ground_truth import GroundTruth
from sod_jax.evaluation.metric_registry import get_mask_score_keys
from sod_jax.evaluation.prediction_discovery import PairedMaps
from sod_jax.evaluation.results import Result
from sod_jax.io import images
from sod_jax.io.files import File
from sod_jax.io.masks import read_map
from sod_jax.metrics.host import MaskScorer, Measurement, score_measurements
from sod_jax.runtime.parallel import WORKERS, ordered_map
from sod_jax.runtime.pixel_budget import SCORING_BUDGET
from sod_jax.runtime.progress import make_progress_bar

BATCH_SIZE = 64
ALLOCATOR_WARMUP_BYTES = 16 << 20


def score_saved_maps(paired_maps: PairedMaps, metrics: Sequence[str]) -> list[Result]:
    """Returns one result per run. Each mask is read and transformed once for all runs."""
    ground_truth, indices, maps = paired_maps
    keys = get_mask_score_keys(metrics)

    def measure_example(index: int) -> list[Measurement]:
        scorer, name = MaskScorer(ground_truth.read_mask(index)), ground_truth.names[index]
        return [scorer.measure(_read_resized_map(run[name], scorer.mask), keys) for run in maps.values()]

    def measure_within_budget(index: int) -> list[Measurement]:
        with SCORING_BUDGET.reserve(ground_truth.count_pixels(index)):
            return measure_example(index)

    # Freeing one large block raises glibc's dynamic trim threshold. Otherwise each thread returns its scratch memory
    # to the system after every image and faults it in again, which is a fifth of the time.
    np.empty(ALLOCATOR_WARMUP_BYTES, np.uint8)
    # The extra thread keeps the cores busy while another waits for the GIL.
    rows = ordered_map(measure_within_budget, indices, workers=WORKERS + 1)
    progress_bar = make_progress_bar(rows, ground_truth.label, len(indices))
    batches = [
        [score_measurements(measurements, keys) for measurements in zip(*batch_rows, strict=True)]
        for batch_rows in itertools.batched(progress_bar, BATCH_SIZE, strict=False)
    ]
    values_by_run = [
        {key: np.concatenate([batch[key] for batch in run_batches]) for key in keys}
        for run_batches in zip(*batches, strict=True)
    ]
    ground_truth.report_empty_masks(np.compress(values_by_run[0]["is_mask_empty"], indices).tolist(), len(indices))
    return [
        Result(
            system_name=run_name.system_name,
            dataset=ground_truth.label,
            names=[ground_truth.names[index] for index in indices],
            values=values,
            load_images=functools.partial(_read_example_images, ground_truth, indices, maps[run_name]),
            read_preview=lambda position, modality: ground_truth.read_preview(indices[position], modality),
            selected_metrics=metrics,
            run=run_name.run,
        )
        for run_name, values in zip(maps, values_by_run, strict=True)
    ]


def _read_resized_map(file: File, mask: np.ndarray) -> np.ndarray:
    prediction = read_map(file)
    images.validate_orientation(prediction.shape, mask.shape, str(file))
    return images.resize(prediction, mask.shape)


def _read_example_images(
    ground_truth: GroundTruth, indices: Sequence[int], maps: Mapping[str, File], position: int
) -> dict[str, np.ndarray]:
    index = indices[position]
    image, mask = ground_truth.read_image(index), ground_truth.read_mask(index)
    prediction = _read_resized_map(maps[ground_truth.names[index]], mask)
    return ({} if image is None else {"image": image}) | {"mask": mask * np.uint8(255), "prediction": prediction}
