import pytest

from sod_jax.data.synthetic import write_scenes


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    return tmp_path / "tfds"


@pytest.fixture
def source(tmp_path):
    return write_scenes(tmp_path / "source", range(5))
