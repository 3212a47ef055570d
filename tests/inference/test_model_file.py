import dataclasses
import json

import jax
import numpy as np
import pytest
import safetensors.numpy

import sod_jax
from sod_jax import SodError
from sod_jax.data.preprocess import Preprocessing
from sod_jax.inference import model_file
from sod_jax.inference.shipped import SHIPPED
from sod_jax.models import LeanNet
from tests.helpers import make_random_variables, run_command

KERNEL_NAME = "trunk/conv1_1/kernel"


@pytest.fixture(scope="module")
def model():
    fields = {"backbone": "vgg16", "width": 0.02, "depth": "none"}
    params = make_random_variables(LeanNet(**fields), [np.zeros((1, 32, 32, 3))])["params"]
    return model_file.SavedModel("lean", fields, params, Preprocessing(32))


def write_edited_file(path, model, edit, *, keep_checksum):
    model_file.save_model(model, path)
    with safetensors.safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()["sod_jax"])
    tensors = safetensors.numpy.load_file(path)
    if not keep_checksum:  # As in files of 0.3.0.
        del header["crc32"]
    edit(header, tensors)
    safetensors.numpy.save_file(tensors, path, {"sod_jax": json.dumps(header)})
    return path


@pytest.mark.parametrize(
    ("edit", "keep_checksum", "message"),
    [
        (lambda header, tensors: tensors[KERNEL_NAME].put(3, 0), True, "is corrupt: its checksum"),
        (lambda header, tensors: tensors.pop(KERNEL_NAME), True, "is corrupt: its checksum"),
        (lambda header, tensors: header["preprocessing"].update(size=33), True, "is corrupt: its checksum"),
        (lambda header, tensors: tensors.pop(KERNEL_NAME), False, f"lacks tensors .*: {KERNEL_NAME}"),
        (lambda header, tensors: tensors[KERNEL_NAME].put(3, np.nan), False, f"has NaN .* in {KERNEL_NAME}"),
        (lambda header, tensors: tensors.update({KERNEL_NAME: np.zeros(2)}), False, rf"has {KERNEL_NAME} of shape"),
        (lambda header, tensors: header.update(format=model_file.FORMAT + 1), True, "was written by a newer sod-jax"),
    ],
)
def test_a_corrupt_model_file_is_rejected_by_name(edit, keep_checksum, message, model, tmp_path):
    with pytest.raises(SodError, match=f"mine.safetensors {message}"):
        sod_jax.load(write_edited_file(tmp_path / "mine.safetensors", model, edit, keep_checksum=keep_checksum))


@pytest.mark.parametrize("keep_checksum", [True, False])
def test_an_intact_model_file_loads_its_weights(keep_checksum, model, tmp_path):
    path = write_edited_file(tmp_path / "model", model, lambda *_: None, keep_checksum=keep_checksum)
    np.testing.assert_equal(model_file.load_model(path).params, model.params)


@pytest.mark.parametrize("kind", ["truncated", "pickle", "foreign"])
def test_other_files_are_not_models(kind, model, tmp_path):
    contents = {
        "truncated": model_file.serialize_model(model)[:-100],
        "pickle": b"cos\nabort\n(tR.",
        "foreign": safetensors.numpy.save({"a": np.zeros(1)}),
    }
    (tmp_path / kind).write_bytes(contents[kind])
    with pytest.raises(SodError, match="not a model file"):
        sod_jax.load(tmp_path / kind)


def test_non_finite_weights_do_not_replace_a_saved_model(model, tmp_path):
    model_file.save_model(model, tmp_path / "model")
    invalid_model = dataclasses.replace(model, params=jax.tree.map(lambda x: x + np.inf, model.params))
    with pytest.raises(SodError, match="was not saved"):
        model_file.save_model(invalid_model, tmp_path / "model")
    np.testing.assert_equal(model_file.load_model(tmp_path / "model").params, model.params)


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_files_are_under_15_megabytes(name):
    assert SHIPPED[name].stat().st_size < 15e6


@pytest.mark.pretrained
def test_the_compact_form_omits_only_pretrained_weights(tmp_path):
    model = model_file.load_model("rgb-small")
    run_command("export", "rgb-small", "--format=compact", "--out", tmp_path / "copy")
    np.testing.assert_equal(model_file.load_model(tmp_path / "copy").params, model.params)
    changed_model = dataclasses.replace(model, params=jax.tree.map(lambda x: 2 * x, model.params))
    with pytest.raises(SodError, match="Only a model with a frozen backbone"):
        model_file.save_model(changed_model, tmp_path / "changed", compact=True)


def test_a_directory_without_a_model_does_not_shadow_a_shipped_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rgb-small").mkdir()
    assert model_file.resolve_model_path("rgb-small") == SHIPPED["rgb-small"]
    (tmp_path / "rgb-small/model.safetensors").touch()
    assert str(model_file.resolve_model_path("rgb-small")) == "rgb-small/model.safetensors"
