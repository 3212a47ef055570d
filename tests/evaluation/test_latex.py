"""The wide table compiles, and fits its page."""

import re
import subprocess

import numpy as np
import pytest

from sod_jax.evaluation import evaluate
from sod_jax.evaluation.metric_registry import HEADLINE_METRICS
from sod_jax.evaluation.report import wide_table
from sod_jax.evaluation.report.tables import make_table
from sod_jax.evaluation.results import Result, group_results

pytestmark = pytest.mark.latex


def compile_latex(path):
    """Returns the page count, after checking that nothing extends beyond the page's text area."""
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", path.name]
    process = subprocess.run(command, cwd=path.parent, capture_output=True, text=True, errors="replace", timeout=120)
    assert process.returncode == 0, process.stdout
    assert not re.search("Overfull|too large", process.stdout), process.stdout
    return int(re.search(r"\((\d+) pages?,", process.stdout)[1])


def test_the_wide_table_compiles_alone(maps, tmp_path):
    (cost_file := tmp_path / "costs.csv").write_text("method,parameters,flops\ngood,49.8e6,31.25e10\n")
    evaluate(predictions=maps / "pred", ground_truth=maps / "gt", cost_file=cost_file, output_directory=tmp_path)
    assert compile_latex(tmp_path / "table_wide.tex") == 1


@pytest.mark.parametrize(("method_count", "dataset_count"), [(12, 7), (1, 1), (70, 3)])
def test_the_wide_table_fits_a_page_of_another_document(method_count, dataset_count, tmp_path):
    methods = [f"method_{index}" for index in range(method_count)]
    values = {"s_measure": np.array([0.5])}
    results = [Result(method, f"set {index}", ["0"], values) for index in range(dataset_count) for method in methods]
    source = wide_table.format_wide_table(make_table(group_results(results)).rows, methods, HEADLINE_METRICS, {})
    (tmp_path / "wide.tex").write_text(source)
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    (tmp_path / "paper.tex").write_text(preamble + r"\begin{document}\input{wide}\clearpage Text.\end{document}")
    assert compile_latex(tmp_path / "paper.tex") == 2
