"""Masks, maps, directories and arguments as users supply them."""

import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

from sod_jax import SodError
from sod_jax.evaluation import evaluate
from sod_jax.evaluation.report.costs import read_cost_file
from tests.helpers import run_command, save_image

RADIUS = np.hypot(*(np.indices((60, 80)) - np.array([30, 44])[:, None, None]))
DISC = (RADIUS < 18) * np.uint8(255)
SOFT_DISC = (255 * np.clip((22 - RADIUS) / 8, 0, 1)).astype(np.uint8)
IMAGE = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)


def score_pairs(directory, pairs, mask_suffix=".png"):
    """Writes (map, mask) pairs and returns their row of scores.json."""
    for index, (prediction, mask) in enumerate(pairs):
        save_image(directory / f"pred/{index}.png", prediction)
        save_image(directory / f"gt/{index}{mask_suffix}", mask)
    [row] = evaluate(predictions=directory / "pred", ground_truth=directory / "gt").rows
    return {key: value for key, value in row.items() if key != "dataset"}


MASK_FORMS = {
    "1-bit": Image.fromarray(DISC).convert("1"),
    "palette": Image.fromarray(DISC).convert("RGB").quantize(2),
    "rgb": np.dstack([DISC] * 3),
    "rgba": np.dstack([DISC] * 3 + [np.full_like(DISC, 255)]),
    "soft": np.where(DISC, 129, np.where(RADIUS < 21, 128, 0)).astype(np.uint8),
    "zero-one": DISC // 255,
    "labelme": np.dstack([DISC // 255 * 128, 0 * DISC, 0 * DISC]),
    "cutout": np.dstack([IMAGE, DISC]),
}


@pytest.mark.parametrize("form", [*MASK_FORMS, "jpeg"])
def test_every_form_of_a_mask_has_the_same_foreground(form, tmp_path):
    row = score_pairs(tmp_path, [(DISC, MASK_FORMS.get(form, DISC))], ".jpg" if form == "jpeg" else ".png")
    assert (row["iou"], row["mae"]) == (1, 0)


@pytest.mark.parametrize("size", [(80, 60), (37, 28), (32, 32), (200, 150)])
@pytest.mark.parametrize("form", ["16-bit", "full 16-bit", "zero-one", "cutout"])
def test_every_form_of_a_map_scores_as_its_resized_8_bit_form(form, size, tmp_path):
    levels = cv2.resize(SOFT_DISC, size)
    levels = (levels > 128) * np.uint8(255) if form == "zero-one" else levels
    forms = {"16-bit": levels.astype(np.uint16), "full 16-bit": levels * np.uint16(257), "zero-one": levels // 255}
    stored = forms.get(form, np.dstack([cv2.resize(IMAGE, size), levels]))
    expected = score_pairs(tmp_path / "expected", [(cv2.resize(levels, (80, 60)), DISC)])
    assert score_pairs(tmp_path / "actual", [(stored, DISC)]) == expected


@pytest.mark.parametrize(
    ("prediction", "cause"),
    [
        (SOFT_DISC.T.copy(), "height and width are swapped"),
        (SOFT_DISC.T[::2, ::2].copy(), "height and width are swapped"),
        (cv2.applyColorMap(SOFT_DISC, cv2.COLORMAP_JET), "colour map"),
        (cv2.applyColorMap(SOFT_DISC, cv2.COLORMAP_VIRIDIS), "colour map"),
    ],
)
def test_an_unusable_map_is_rejected_by_name(prediction, cause, tmp_path):
    with pytest.raises(SodError, match=rf"pred/1\.png.*{cause}"):
        score_pairs(tmp_path, [(SOFT_DISC, DISC), (prediction, DISC)])


@pytest.mark.parametrize("region", [np.s_[:0], np.s_[:], np.s_[4, 5], np.s_[-1], np.s_[:, -1]])
def test_degenerate_masks_have_finite_scores(region, tmp_path):
    mask = np.zeros_like(DISC)
    mask[region] = 255
    save_image(tmp_path / "gt/a.png", mask)
    save_image(tmp_path / "pred/a.png", SOFT_DISC)
    [row] = evaluate(predictions=tmp_path / "pred", ground_truth=tmp_path / "gt", metrics="all").rows
    assert np.isfinite([row[name] for name in row["intervals"]]).sum() == 22


def test_empty_masks_are_counted(tmp_path):
    assert score_pairs(tmp_path, [(DISC, DISC), (DISC, 0 * DISC), (DISC, DISC // 2)])["empty_masks"] == 2
    assert "2 of 3 masks" in run_command("evaluate", "--pred", tmp_path / "pred", "--gt", tmp_path / "gt")


def test_a_set_that_the_threshold_empties_is_rejected(tmp_path):
    with pytest.raises(SodError, match=r"Every mask .* is empty.*128"):
        score_pairs(tmp_path, [(DISC, DISC // 255 * 128), (DISC, DISC // 255 * 100)])


@pytest.mark.parametrize("mask_template", ["{}", "{}_GT"])
@pytest.mark.parametrize("map_template", ["{}", "{}_sal_fuse", "pred_{}", "{}-out"])
def test_maps_are_paired_by_stem_despite_a_common_affix(map_template, mask_template, tmp_path):
    for index, stem in enumerate(["1", "10", "11", "a b.c"]):
        mask = np.roll(DISC, 5 * index, axis=1)
        save_image(tmp_path / f"gt/{mask_template.format(stem)}.png", mask)
        save_image(tmp_path / f"pred/{map_template.format(stem)}.png", mask)
    for name in (".DS_Store", "Thumbs.db", "._1.png", "README.md"):
        (tmp_path / "pred" / name).write_text("Not an image.")
    [row] = evaluate(predictions=tmp_path / "pred", ground_truth=tmp_path / "gt").rows
    assert (row["images"], row["iou"]) == (4, 1)


@pytest.mark.parametrize(
    ("predictions", "ground_truth", "expected"),
    [
        (["pred/good"], "gt", [("NLPR", "good"), ("mine", "good")]),
        (["pred/good/mine"], "gt", [("mine", "good")]),
        (["pred/good/mine", "pred/good/NLPR"], "gt", [("NLPR", "good"), ("mine", "good")]),
        (["pred/good/mine", "pred/{}/mine"], "gt/mine", [("mine", "good"), ("mine", "{}")]),
        (["pred"], "gt/NLPR", [("NLPR", "{}"), ("NLPR", "good")]),
    ],
)
def test_less_nested_directories(maps, special_name, predictions, ground_truth, expected):
    paths = [maps / path.format(special_name) for path in predictions]
    results = evaluate(predictions=paths, ground_truth=maps / ground_truth).rows
    assert [(row["dataset"], row["method"].replace(special_name, "{}")) for row in results] == expected


@pytest.fixture
def own_maps(maps, tmp_path):
    return shutil.copytree(maps / "pred/good/mine", tmp_path / "own")


def test_missing_maps_are_named_unless_common_is_set(maps, own_maps):
    arguments = "evaluate", "--pred", own_maps, maps / "pred/good", "--gt", maps / "gt/mine"
    for stem in "37":
        (own_maps / f"{stem}.png").unlink()
    with pytest.raises(SodError, match=r"2 of the 10 masks of mine: 3, 7\."):
        run_command(*arguments)
    assert [line.split()[2] for line in run_command(*arguments, "--common").splitlines()[2:4]] == ["8", "8"]


def test_two_maps_with_one_stem_are_rejected(maps, own_maps):
    save_image(own_maps / "4.jpg", DISC)
    with pytest.raises(SodError, match="same stem"):
        evaluate(predictions=own_maps, ground_truth=maps / "gt/mine")


def test_a_report_is_never_written_among_the_inputs(maps, own_maps):
    with pytest.raises(SodError, match="overwrite the inputs"):
        evaluate(predictions=own_maps, ground_truth=maps / "gt/mine", output_directory=own_maps, overwrite=True)


def test_figures_of_an_earlier_report_are_not_maps(tmp_path):
    for name in ("gt/road_curves", "pred/mine/road_curves", "pred/report/pr_curves", "pred/report/comparison"):
        save_image(tmp_path / f"{name}.png", DISC)
    [row] = evaluate(predictions=tmp_path / "pred", ground_truth=tmp_path / "gt").rows
    assert (row["method"], row["images"]) == ("mine", 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"4\.png cannot be read"),
        ({"against": "owm"}, "Unknown method 'owm'"),
        ({"names": ["owm=Ours"]}, "Did you mean 'own'"),
        ({"names": ["own="]}, "empty name"),
        ({"names": {"own": 1}}, "names must be"),
        ({"examples": ["99"]}, "'99' in examples"),
        ({"metrics": "mae,maxf"}, "Did you mean 'max_f'"),
        ({"metrics": []}, "metrics .* is empty"),
        ({"metrics": 3}, "metrics must be"),
        ({"common": "no"}, "common must be True or False"),
        ({"against": 0}, "against must be"),
        ({"predictions": [None]}, "predictions must be"),
        ({"predictions": []}, "nothing to score"),
        ({"ground_truth": ["a"]}, "ground_truth must be"),
        ({"ground_truth": None}, "need masks"),
        ({"data": "a"}, "not both"),
        ({"output_directory": 1}, "output_directory must be"),
        ({"output_directory": "gs://bucket/report"}, "must be a local path"),
        ({"cost_file": "absent.csv"}, "cost_file"),
        ({"depth_scale": "1000"}, "scale"),
    ],
)
def test_invalid_arguments_are_rejected_before_a_corrupt_map_is_read(options, message, maps, own_maps):
    (own_maps / "4.png").write_bytes((own_maps / "4.png").read_bytes()[:200])
    with pytest.raises(SodError, match=message):
        evaluate(**{"predictions": own_maps, "ground_truth": maps / "gt/mine"} | options)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "header"),
        ("name,flops\nown,1", "header"),
        ("method,flops\nowm,1", "Unknown method"),
        ("method,flops\nown,3G", "'3G'"),
        ("method,flops\nown,3,000", "Line 2 .* more cells"),
        ("method,flops\nown,3\nown,4", "Line 3 .* repeats a method"),
    ],
)
def test_an_invalid_cost_file_is_rejected(content, message, maps, own_maps, tmp_path):
    (tmp_path / "costs.csv").write_text(content)
    with pytest.raises(SodError, match=message):
        evaluate(predictions=own_maps, ground_truth=maps / "gt/mine", cost_file=tmp_path / "costs.csv")


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_cost_file_from_a_spreadsheet_is_read(delimiter, tmp_path):
    content = "\ufeffMethod ,Parameters,FLOPs,\r\nown ,5e6,,\r\n,,,\r\n  \r\nother,,7,\r\n".replace(",", delimiter)
    (tmp_path / "costs.csv").write_text(content)
    assert read_cost_file(tmp_path / "costs.csv", ["own", "other"]) == {"own": (5e6, None), "other": (None, 7)}


@pytest.mark.multiprocess
def test_the_command_scores_saved_maps_without_importing_jax(maps):
    script = "import sys, sod_jax.cli as cli; cli.commands(standalone_mode=False); print('jax' in sys.modules)"
    command = [sys.executable, "-c", script, "evaluate", "--pred", maps / "pred", "--gt", maps / "gt"]
    assert subprocess.check_output(command, text=True, timeout=120).split()[-1] == "False"
