import pytest

from sod_jax import SodError
from sod_jax.demo import FIGURE_COLUMN_COUNT, SAMPLE_IMAGE_PATH
from tests.helpers import load_image, run_command


@pytest.mark.slow
@pytest.mark.pretrained
def test_the_demo_trains_a_model_and_writes_both_figures(demo):
    rows = [line.split() for line in demo.output.splitlines()]
    [row] = [row for row in rows if row[:3] == ["unseen", "pcanet_tiny", "32"]]
    assert float(row[4]) > 0.85
    assert load_image(demo.directory / "demo.png").shape == (4 * 130, FIGURE_COLUMN_COUNT * 130, 3)
    assert load_image(demo.directory / "sample.png").shape[0] == load_image(SAMPLE_IMAGE_PATH).shape[0]


@pytest.mark.parametrize("name", ["sample.png", "demo.png"])
def test_the_demo_rejects_a_foreign_file_before_writing(name, tmp_path):
    (tmp_path / name).write_bytes(b"foreign")
    with pytest.raises(SodError, match="--overwrite"):
        run_command("demo", "--out", tmp_path)
    assert list(tmp_path.iterdir()) == [tmp_path / name]
