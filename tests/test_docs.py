"""The manual: its code blocks run, its links resolve, and its generated and repeated parts are current."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.helpers import FULL_SIZE_XLA_FLAGS, REPOSITORY, SOD_JAX, TIMEOUT_SECONDS

PAGES = sorted(
    path.relative_to(REPOSITORY) for pattern in ("*.md", "docs/**/*.md") for path in REPOSITORY.glob(pattern)
)
# A block that is fenced as "sh no-run" is skipped, and one fenced as "python FILE.py" is saved under that name.
CODE_BLOCK = re.compile(r"^```(sh|python)(?: (\S+\.py))?\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def read_page(page):
    return (REPOSITORY / page).read_text()


def run_in_directory(command, directory):
    environment = {
        "PATH": f"{SOD_JAX.parent}{os.pathsep}{os.environ['PATH']}",
        "TFDS_DATA_DIR": str(directory / "tfds"),
        "XLA_FLAGS": FULL_SIZE_XLA_FLAGS,
    }
    options = {"capture_output": True, "text": True, "timeout": TIMEOUT_SECONDS}
    result = subprocess.run(command, cwd=directory, env=os.environ | environment, check=False, **options)
    assert result.returncode == 0, f"{command[-1]}\n{result.stdout}\n{result.stderr}"


@pytest.mark.multiprocess
@pytest.mark.pretrained
@pytest.mark.parametrize("page", [page for page in PAGES if CODE_BLOCK.search(read_page(page))], ids=str)
def test_code_blocks_run(page, demo, tmp_path):
    shutil.copytree(demo.directory, tmp_path / "demo-output")
    for language, filename, code in CODE_BLOCK.findall(read_page(page)):
        if filename:
            (tmp_path / filename).write_text(code)
        else:
            run_in_directory(["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code], tmp_path)


@pytest.mark.multiprocess
def test_the_tutorial_notebook_runs_and_shows_progress(tmp_path):
    shutil.copy(REPOSITORY / "examples/tutorial.ipynb", tmp_path)
    script = "from nbclient.cli import main; main(['--inplace', 'tutorial.ipynb'])"
    run_in_directory([sys.executable, "-c", script], tmp_path)
    assert "Training: 100%" in (tmp_path / "tutorial.ipynb").read_text()


@pytest.mark.multiprocess
def test_the_api_reference_is_current():
    actual = subprocess.check_output([sys.executable, REPOSITORY / "scripts/generate_api_reference.py"], text=True)
    assert actual == read_page("docs/api.md"), "Run `make docs`."


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_resolve(page):
    broken_links = []
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]*))?\)", read_page(page)):
        path = (REPOSITORY / page).parent / target if target else REPOSITORY / page
        headings = re.findall(r"(?m)^#+ (.*)", path.read_text()) if anchor and path.is_file() else []
        anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
        if not path.exists() or (anchor and anchor not in anchors):
            broken_links.append(f"{target}#{anchor}")
    assert broken_links == []


def test_the_readmes_figures_are_those_of_the_sections_that_it_links():
    rows = re.findall(r"(?m)^\| \[.*\]\(([^)#]+)#?(.*)\) \| (.*) \|$", read_page("README.md").split("## ")[2])
    assert len(rows) >= 3
    for page, anchor, result in rows:
        sections = re.split(r"(?m)^## ", read_page(page))
        [text] = (
            [text for text in sections if text.lower().replace(" ", "-").startswith(f"{anchor}\n")]
            if anchor
            else [read_page(page)]
        )
        figures = re.findall(r"\d+\.\d+", result)
        assert figures
        assert re.search(".*".join(rf"\b{re.escape(figure)}\b" for figure in figures), text, re.DOTALL), (page, anchor)
