"""The demo: the shipped models on a real image, then training and evaluation on generated scenes."""

import logging
import os
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from sod_jax.data.depth.maps import normalize_by_percentiles
from sod_jax.data.discovery.spec import DEFAULT_DEPTH_SETTINGS
from sod_jax.data.modalities.image import underexpose_image
from sod_jax.data.synthetic import make_scene, write_scenes
from sod_jax.errors import SodError
from sod_jax.evaluation.evaluator import open_for_scoring, score_model
from sod_jax.evaluation.report.evaluation_report import EvaluationReport
from sod_jax.inference.loading import load
from sod_jax.inference.prediction import Prediction, quantize_to_uint8
from sod_jax.inference.predictor import Predictor
from sod_jax.inference.shipped import SHIPPED
from sod_jax.io import images
from sod_jax.io.arguments import PathLike, parse_output_path
from sod_jax.io.output_checks import OutputWriter
from sod_jax.io.thumbnails import make_thumbnail_grid
from sod_jax.training.config.loading import load_config
from sod_jax.training.loop import train

log = logging.getLogger(__name__)

STEP_COUNT, FIGURE_COLUMN_COUNT = 150, 6
TRAINING_SEEDS, TEST_SEEDS = range(128), range(1000, 1032)
SAMPLE_IMAGE_PATH, SAMPLE_DEPTH_PATH = (
    Path(__file__).with_name("sample") / name for name in ("motorcycle.jpg", "motorcycle_depth.png")
)


class DemoResult(NamedTuple):
    """What `run_demo` produced. `sample_path` is None if the shipped models' backbone is unavailable."""

    report: EvaluationReport
    sample_path: Path | None
    figure_path: Path
    workdir: Path


def run_demo(output_directory: PathLike, *, overwrite: bool = False) -> DemoResult:
    """Writes `sample.png`, the datasets `train/` and `unseen/`, a trained `workdir/`, and `demo.png`.

    Args:
        output_directory: The directory to write to.
        overwrite: Whether to replace a `sample.png` or `demo.png` that sod-jax did not write.

    Returns:
        The scores on the unseen scenes, and the paths of the results.

    Raises:
        SodError: If an output is rejected, or a signal stops the training.
    """
    root = parse_output_path("output_directory", output_directory)
    sample_path, figure_path, workdir = root / "sample.png", root / "demo.png", root / "workdir"
    with OutputWriter([sample_path, figure_path], [], overwrite=overwrite) as writer:
        sample = None
        try:
            sample = render_sample()
        except SodError as error:  # The rest needs no download.
            log.warning("The shipped models are skipped. %s", error)
        else:
            writer.write(sample_path, images.encode_png(sample))

        config = load_config("pcanet_tiny")
        config.steps = config.validate_every = STEP_COUNT
        config.data.rgbd = (os.fspath(write_scenes(root / "train", TRAINING_SEEDS)),)
        if train(config, workdir).signal:
            raise SodError("The demo was interrupted. Run it again to resume.")

        predictor = load(workdir)
        test_directory = os.fspath(write_scenes(root / "unseen", TEST_SEEDS))
        dataset = open_for_scoring(test_directory, predictor.module, DEFAULT_DEPTH_SETTINGS)
        report = EvaluationReport(score_model(predictor, dataset, "pcanet_tiny"))
        writer.write(figure_path, images.encode_png(_render_scenes(predictor)))
    return DemoResult(report, None if sample is None else sample_path, figure_path, workdir)


def render_sample() -> np.ndarray:
    """Returns a grid of the shipped models' results on the sample image, in good light and in the dark."""
    rgb_model, rgbd_model = load(SHIPPED["rgb-small"]), load(SHIPPED["rgbd-small"])
    image = images.read_image(SAMPLE_IMAGE_PATH)
    dark_image = underexpose_image(image, np.random.default_rng(0), brightness=0.03, read_noise=3)
    lit_prediction = rgb_model.predict(image)
    assert lit_prediction.depth is not None

    def apply_mask(prediction: Prediction) -> np.ndarray:
        return cv2.blendLinear(image, np.full_like(image, 255), prediction.saliency, 1 - prediction.saliency)

    rows = [
        [image, np.asarray(lit_prediction.cutout("white")), np.dstack([quantize_to_uint8(lit_prediction.depth)] * 3)],
        [
            dark_image,
            apply_mask(rgb_model.predict(dark_image)),
            apply_mask(rgbd_model.predict(dark_image, SAMPLE_DEPTH_PATH)),
        ],
    ]
    return cv2.resize(np.vstack([np.hstack(row) for row in rows]), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _render_scenes(predictor: Predictor) -> np.ndarray:
    """Returns a grid with a column per test scene, and rows of image, depth, mask and prediction."""
    scene_images, depths, masks = zip(*map(make_scene, TEST_SEEDS[:FIGURE_COLUMN_COUNT]), strict=True)
    predictions = [np.asarray(prediction.mask()) for prediction in predictor.predict_batch(scene_images, depths)]
    relative_depths = [normalize_by_percentiles(-depth.astype(np.float32)) for depth in depths]
    return make_thumbnail_grid([scene_images, relative_depths, masks, predictions])
