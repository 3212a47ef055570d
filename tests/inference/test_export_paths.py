"""`export` writes only where it is safe to."""

import pytest

import sod_jax
from sod_jax import SodError
from tests.helpers import run_command


@pytest.mark.parametrize(
    ("name", "format"),
    [("model.tflite", None), ("model.pt", None), ("model.jpg", "compact"), ("model.stablehlo", "safetensors")],
)
def test_a_suffix_of_another_format_is_rejected(name, format, tmp_path):
    with pytest.raises(SodError, match="is not the format's suffix"):
        sod_jax.export("rgb-small", tmp_path / name, format=format)
    assert not list(tmp_path.iterdir())


def test_only_an_earlier_export_is_replaced_without_overwrite(workdirs, tmp_path):
    arguments, path = ["export", workdirs("plain"), "--out"], tmp_path / "model.safetensors"
    path.write_bytes(b"another program's weights")
    with pytest.raises(SodError, match="--overwrite"):
        run_command(*arguments, path)
    assert path.read_bytes() == b"another program's weights"
    run_command(*arguments, path, "--overwrite")
    run_command(*arguments, path)
    assert path.read_bytes() == (workdirs("plain") / "model.safetensors").read_bytes()
