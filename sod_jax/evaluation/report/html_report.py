"""The self-contained HTML report."""

import base64
import importlib.resources
import io
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import jinja2
import numpy as np
from PIL import Image

from sod_jax.evaluation.metric_registry import METRICS, select_ranking_metric
from sod_jax.evaluation.report.tables import Table
from sod_jax.evaluation.results import Result, escape_control_characters
from sod_jax.evaluation.statistics import Comparison

WORST_CASE_COUNT = 6
THUMBNAIL_SIZE = 112


def render_html(
    table: Table,
    intervals: Mapping[tuple[str, str], Mapping[str, Sequence[float]]],
    comparisons: Sequence[Comparison],
    gallery_runs: Sequence[Result],
    curve_svgs: Sequence[bytes],
    qualitative_png: bytes | None,
) -> str:
    """Returns report.html. `intervals` are by (dataset, method), and `gallery_runs` show their worst cases."""
    source = importlib.resources.files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    return template.render(
        table=table,
        metrics=METRICS,
        intervals=intervals,
        comparisons=comparisons,
        curves=[_make_data_uri("svg+xml", svg) for svg in curve_svgs],
        qualitative_figure=qualitative_png and _encode_jpeg_uri(Image.open(io.BytesIO(qualitative_png))),
        galleries=[(run, _load_worst_cases(run)) for run in gallery_runs],
        text=escape_control_characters,
    )


def _load_worst_cases(run: Result) -> list[dict[str, Any]]:
    assert run.load_images
    name = select_ranking_metric(run.metrics)
    scores, metric = run.compute_image_scores(name), METRICS[name]
    return [
        {
            "caption": f"{run.names[index]}: {metric.heading} = {scores[index]:.{metric.digits}f}",
            "thumbnails": {role: _make_thumbnail_uri(array) for role, array in run.load_images(index).items()},
        }
        for index in np.argsort(metric.sign * scores, kind="stable")[:WORST_CASE_COUNT].tolist()
    ]


def _make_thumbnail_uri(array: np.ndarray) -> str:
    size = [max(1, round(side * THUMBNAIL_SIZE / max(array.shape[:2]))) for side in array.shape[1::-1]]
    return _encode_jpeg_uri(Image.fromarray(cv2.resize(array, size, interpolation=cv2.INTER_AREA)))


def _encode_jpeg_uri(image: Image.Image) -> str:
    (image.convert("RGB") if image.mode == "RGBA" else image).save(file := io.BytesIO(), "JPEG", quality=88)
    return _make_data_uri("jpeg", file.getvalue())


def _make_data_uri(subtype: str, content: bytes) -> str:
    return f"data:image/{subtype};base64,{base64.b64encode(content).decode()}"
