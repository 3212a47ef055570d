"""The scores and the output files, for saved maps."""

import csv
import json
import re
import shutil

import cv2
import numpy as np
import pytest

from sod_jax import SodError
from sod_jax.evaluation import evaluate
from sod_jax.evaluation.metric_registry import HEADLINE_METRICS
from sod_jax.evaluation.report import curves, qualitative_figure, wide_table
from sod_jax.evaluation.report.evaluation_report import OUTPUT_FILENAMES
from sod_jax.evaluation.report.examples import Example, select_examples
from sod_jax.evaluation.report.tables import make_table
from sod_jax.evaluation.results import Result, group_results
from tests.helpers import load_image, run_command, save_image


@pytest.fixture(scope="module")
def output_directory(maps, tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    cost_file = tmp_path_factory.mktemp("costs") / "costs.csv"
    cost_file.write_text("method,parameters,flops\ngood,49.8e6,31.25e10\n")
    expected_inputs = {path: path.read_bytes() for path in maps.rglob("*.*g")}
    arguments = "--pred", maps / "pred", "--gt", maps / "gt", "--published", "--cost-file", cost_file
    (directory / "stdout").write_text(run_command("evaluate", *arguments, "--out", directory, "--names", "good"))
    assert {path: path.read_bytes() for path in maps.rglob("*.*g")} == expected_inputs
    return directory


def read_scores(directory):
    return {(row["method"], row["dataset"]): row for row in json.loads((directory / "scores.json").read_text())}


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_dataset_scores_match_pysodmetrics(maps, output_directory, reference):
    rows = read_scores(output_directory)
    assert len(rows) == 4
    for (method, dataset), row in rows.items():
        masks = {path.stem: load_image(path) for path in (maps / "gt" / dataset).iterdir()}
        paths = (maps / "pred" / method / dataset).iterdir()
        pairs = [(cv2.resize(load_image(path), (128, 96)), masks[path.stem]) for path in paths]
        image_scores = reference("peer_metrics.compute_scores", pairs)
        means = {key: np.mean([scores[key] for scores in image_scores], axis=0) for key in image_scores[0]}
        expected = means | {"precision": means["binary_precision"], "recall": means["binary_recall"]}
        for letter in "fe":
            curve = means[f"{letter}_curve"]
            expected |= {f"max_{letter}": curve.max(), f"mean_{letter}": curve.mean()}
        for name, prefix in (("max_f_mean_pr", ""), ("adaptive_f_mean_pr", "adaptive_")):
            precision, recall = means[f"{prefix}precision"], means[f"{prefix}recall"]
            expected[name] = np.max(1.3 * precision * recall / (0.3 * precision + recall))
        assert (row["images"], len(row["intervals"])) == (10, 16)
        for name, (low, high) in row["intervals"].items():
            assert row[name] == pytest.approx(expected[name], abs=1e-6), name
            assert low <= row[name] <= high


def test_python_returns_the_rows_of_scores_json(maps, output_directory):
    report = evaluate(predictions=maps / "pred", ground_truth=maps / "gt", names=["good"])
    expected = json.loads((output_directory / "scores.json").read_text())
    assert (expected[0].pop("parameters"), expected[0].pop("flops")) == (49.8e6, 31.25e10)
    assert report.rows[:2] == expected[:2]


@pytest.mark.parametrize("metric", ["mae", "max_f", "mean_e"])
def test_per_image_scores_average_to_the_dataset_score(metric, output_directory):
    rows = read_csv(output_directory / "per_image.csv")
    actual = np.mean([float(row[metric]) for row in rows if (row["method"], row["dataset"]) == ("good", "mine")])
    assert actual == pytest.approx(read_scores(output_directory)["good", "mine"][metric], abs=1e-6)


@pytest.mark.parametrize(("column", "metric"), [("f", "max_f"), ("e", "max_e"), ("f_mean_pr", "max_f_mean_pr")])
def test_curve_maxima_are_the_scores(column, metric, output_directory):
    rows = read_csv(output_directory / "curves.csv")
    assert len(rows) == 4 * 256
    actual = max(float(row[column]) for row in rows if (row["method"], row["dataset"]) == ("good", "mine"))
    assert actual == pytest.approx(read_scores(output_directory)["good", "mine"][metric], abs=1e-6)


@pytest.mark.parametrize(
    ("filename", "expected"),
    [
        ("per_image.csv", "'=<b>50%_$\\x 图é,NLPR,'=<b>50%_$\\x 图é,"),
        ("table.tex", r"=\textless{}b\textgreater{}50\%\_\$\textbackslash{}x 图é"),
        ("table_wide.tex", r"=\textless{}b\textgreater{}50\%\_\$\textbackslash{}x 图é"),
        ("table.md", r"=\<b\>50%\_\$\\x 图é"),
        ("report.html", "=&lt;b&gt;50%_$\\x 图é: S ="),
    ],
)
def test_names_are_escaped(filename, expected, output_directory):
    assert expected in (output_directory / filename).read_text()


def test_the_best_score_is_bold(output_directory):
    mae = read_scores(output_directory)["good", "mine"]["mae"]
    assert f"**{mae:.3f}**" in (output_directory / "table.md").read_text()
    rows = [line.split("&") for line in (output_directory / "table.tex").read_text().splitlines()]
    mae_cells = [cells[3].strip() for cells in rows if cells[0].strip() == "mine"]
    assert mae_cells[0] == f"\\textbf{{{mae:.3f}}}"
    assert re.fullmatch(r"0\.\d{3}", mae_cells[1])


def test_published_rows_are_marked(output_directory):
    lines = (output_directory / "table.tex").read_text().splitlines()
    [line] = [line for line in lines if "SynergyNet (published" in line]
    assert [cell.strip() for cell in line.split("&")[:5:2]] == ["NLPR", "300", "0.875"]
    assert "textbf" not in line
    assert "not measured here" in (output_directory / "stdout").read_text()


def test_every_file_is_written_and_the_html_is_self_contained(output_directory):
    assert {path.name for path in output_directory.glob("[!.]*.*")} == set(OUTPUT_FILENAMES)
    html = (output_directory / "report.html").read_text()
    assert "<b>" not in html
    assert html.count("src=") == html.count('src="data:') == 3 + 4 * 6 * 2


@pytest.mark.parametrize("name", ["pr_curves", "f_curves", "comparison"])
def test_figures_are_png_and_pdf_files(name, output_directory):
    assert load_image(output_directory / f"{name}.png")[..., :3].std() > 0
    assert (output_directory / f"{name}.pdf").read_bytes().startswith(b"%PDF")


def test_the_reference_is_the_best_method_by_default(output_directory):
    rows = read_csv(output_directory / "comparisons.csv")
    assert len(rows) == 2 * 16
    assert {row["against"] for row in rows} == {"good"}
    assert max(float(row["p_value"]) for row in rows if row["metric"] == "s_measure") < 0.01


def test_against_selects_the_reference(maps, output_directory, special_name):
    output = run_command("evaluate", "--pred", maps / "pred", "--gt", maps / "gt/mine", "--against", special_name)
    scores = read_scores(output_directory)
    difference = scores["good", "mine"]["s_measure"] - scores[special_name, "mine"]["s_measure"]
    assert f"mine: S of good minus {special_name} is {difference:+.4f}" in output


@pytest.mark.slow
def test_metrics_selects_what_is_computed_and_shown(maps, tmp_path, monkeypatch):
    monkeypatch.setattr(cv2, "distanceTransform", None)
    options = {"ground_truth": maps / "gt", "metrics": "hce,mae", "output_directory": tmp_path}
    report = evaluate(predictions=maps / "pred", **options)
    assert report.results[0].values.keys() == {"hce", "mae", "is_mask_empty"}
    assert str(report).split()[:5] == ["dataset", "method", "images", "HCE", "MAE"]
    assert r"Method & HCE$\downarrow$ & MAE$\downarrow$ & HCE" in (tmp_path / "table_wide.tex").read_text()
    assert {comparison.against for comparison in report.comparisons} == {"good"}


@pytest.mark.slow
def test_seeds_share_a_row(maps, tmp_path, special_name):
    sources = {"full/seed0": "good", "full/seed1": special_name, "no_fusion/seed0": special_name}
    for run, method in sources.items():
        shutil.copytree(maps / "pred" / method / "mine", tmp_path / "runs" / run)
    options = {"ground_truth": maps / "gt/mine", "metrics": ["mae"]}
    expected = [row["mae"] for row in evaluate(predictions=maps / "pred", names=["good"], **options).rows]
    full, no_fusion = evaluate(predictions=tmp_path / "runs", output_directory=tmp_path / "report", **options).rows
    assert (full["method"], no_fusion["method"]) == ("full", "no_fusion")
    assert full["runs"] == {"seed0": {"mae": expected[0]}, "seed1": {"mae": expected[1]}}
    assert (full["mae"], full["std"]["mae"]) == pytest.approx((np.mean(expected), np.std(expected, ddof=1)))
    assert f"**{full['mae']:.3f}** ± {full['std']['mae']:.3f}" in (tmp_path / "report/table.md").read_text()
    assert [row["test"] for row in read_csv(tmp_path / "report/comparisons.csv")] == ["welch"]
    assert {row["run"] for row in read_csv(tmp_path / "report/per_image.csv")} == {"seed0", "seed1", ""}


@pytest.mark.slow
def test_a_foreign_file_is_replaced_only_with_overwrite(maps, tmp_path):
    (tmp_path / "table.tex").write_text("The author's own table.")
    arguments = "evaluate", "--pred", maps / "pred/good", "--gt", maps / "gt/mine", "--metrics=mae", "--out", tmp_path
    with pytest.raises(SodError, match=r"table\.tex.*--overwrite"):
        run_command(*arguments)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"table.tex": "The author's own table."}
    run_command(*arguments, "--overwrite")
    run_command(*arguments)
    assert "tabular" in (tmp_path / "table.tex").read_text()


@pytest.mark.slow
def test_a_second_evaluation_leaves_only_its_own_and_the_users_files(maps, output_directory, tmp_path):
    reused, fresh = shutil.copytree(output_directory, tmp_path / "reused"), tmp_path / "fresh"
    (reused / "f_curves.pdf").write_text("The author's own figure.")
    arguments = "evaluate", "--pred", maps / "pred/good", "--gt", maps / "gt/mine", "--metrics=mae", "--overwrite"
    for directory in (reused, fresh):
        run_command(*arguments, "--out", directory)
    actual, expected = ({path.name for path in directory.iterdir()} for directory in (reused, fresh))
    assert actual == expected | {"stdout", "f_curves.pdf"}
    assert (reused / "f_curves.pdf").read_text() == "The author's own figure."
    assert read_scores(reused) == read_scores(fresh)


def make_results(scores_by_method, datasets=("set",), key="s_measure"):
    return [
        Result(method, dataset, list(map(str, range(len(scores)))), {key: np.array(scores)})
        for dataset in datasets
        for method, scores in scores_by_method.items()
    ]


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("s_measure", ["0.100", r"\underline{0.300}", r"\textbf{0.400}", r"\textit{0.200}"]),
        ("mae", [r"\textbf{0.100}", r"\textit{0.300}", "0.400", r"\underline{0.200}"]),
    ],
)
def test_the_wide_table_marks_the_top_three(metric, expected):
    results = make_results({"a": [0.1], "b": [0.3], "c": [0.4], "d": [0.2]}, key=metric)
    source = wide_table.format_wide_table(make_table(group_results(results)).rows, list("abcd"), [metric], {})
    assert re.findall(r"^[a-d] & (.*) \\\\$", source, re.MULTILINE) == expected


def test_the_wide_table_shows_costs(output_directory):
    assert "\ngood & 49.8 & 312.5 & " in (output_directory / "table_wide.tex").read_text()


@pytest.mark.parametrize(("method_count", "dataset_count"), [(12, 7), (1, 1), (70, 3)])
def test_the_wide_table_has_every_score(method_count, dataset_count):
    methods = [f"method_{index}" for index in range(method_count)]
    results = make_results({method: [0.5] for method in methods}, [f"set {index}" for index in range(dataset_count)])
    source = wide_table.format_wide_table(make_table(group_results(results)).rows, methods, HEADLINE_METRICS, {})
    assert source.count("0.500") == method_count * dataset_count


@pytest.mark.parametrize(
    ("scores_by_method", "expected_first"),
    [({"a": [0.9, 0.1, 0.9], "b": [0.8, 0.1, 0.3]}, 2), ({"a": [0.9, 0.1, 0.8]}, 1)],
)
def test_default_examples_are_where_methods_differ_or_fail(scores_by_method, expected_first):
    examples = select_examples(group_results(make_results(scores_by_method, ["x", "y"])))
    assert examples[::3] == [Example("x", expected_first), Example("y", expected_first)]


@pytest.mark.slow
def test_the_qualitative_figure_shows_the_named_examples(tmp_path):
    """Each file has its own grey level in its left half, which identifies it in the figure."""
    for index, stem in enumerate("abc"):
        for directory, level in {"set/RGB": 40, "set/GT": 255, "pred/x": 100, "pred/y": 160}.items():
            pixels = np.zeros((30, 40), np.uint8)
            pixels[:, :20] = level - index
            save_image(tmp_path / directory / f"{stem}.png", pixels)
        save_image(tmp_path / f"set/depth/{stem}_Depth.png", np.tile(np.repeat(np.uint16([900, 3000]), 20), (30, 1)))
    arguments = "--pred", tmp_path / "pred", "--gt", tmp_path / "set", "--out", tmp_path / "report", "--metrics=mae"
    run_command("evaluate", *arguments, "--examples", "c.png", "set/a", "--names", "y")
    figure = load_image(tmp_path / "report/comparison.png")[..., 0]
    columns = qualitative_figure.LABEL_WIDTH + 60 + (qualitative_figure.CELL_WIDTH + 6) * np.arange(5)
    assert figure[[90, 270]][:, columns].tolist() == [[38, 255, 255, 158, 98], [40, 255, 255, 160, 100]]
    assert figure[90, columns[1] + 120] == 0  # The far half of the depth map.


@pytest.mark.parametrize("kind", ["pr", "f"])
def test_curves_are_zoomed_to_the_methods(kind):
    recall = np.linspace(0.95, 0.85, 256)
    precision = np.append(0.2, np.linspace(0.85, 0.9, 255))
    values = {"recall": recall[None], "precision": precision[None], "f_curve": precision[None]}
    [methods] = group_results([Result("a", "set", ["0"], values)]).values()
    low, high = curves.compute_axis_limits(methods, kind)[1]
    assert 0.8 < low < 0.855 < 0.9 < high < 0.95
