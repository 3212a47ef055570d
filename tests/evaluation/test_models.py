import dataclasses
import json
import shutil

import flax.linen as nn
import numpy as np
import pytest

import sod_jax
from sod_jax import SodError
from sod_jax.data.preprocess import Preprocessing
from sod_jax.evaluation import evaluate
from sod_jax.evaluation import model_runs as model_comparison
from sod_jax.evaluation.depth_error import compute_depth_error
from sod_jax.inference.model_file import FILE_NAME, SavedModel, load_model, save_model
from sod_jax.io.images import compute_digest, read_image
from tests.helpers import load_image, make_random_variables, run_command, save_image

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def models(scenes, tmp_path_factory):
    """A directory with the untrained models `pcanet`, which takes depth, and `synergy`, which predicts it."""
    root = tmp_path_factory.mktemp("models")
    digests = frozenset({compute_digest(read_image(scenes / "train/RGB/scene_0003.png"))})
    for network, depth_input in {"pcanet": "hha", "synergy": None}.items():
        fields = {"width": 1 / 16} | ({} if depth_input else {"attention": False})
        model = SavedModel(
            network, fields, {}, Preprocessing.create(32, depth=depth_input), training_image_digests=digests
        )
        inputs = [np.zeros((1, 32, 32, 3), np.float32)] * len(model.module().inputs)
        params = make_random_variables(model.module(), inputs)["params"]
        write_model(root / network, dataclasses.replace(model, params=scale_kernels(params)))
    return root


def scale_kernels(params):
    """Gives every layer unit gain, so that the maps are not saturated."""
    if isinstance(params, dict):
        return {name: scale_kernels(value) for name, value in params.items()}
    return params * np.float32(4 / np.sqrt(params.size / params.shape[-1])) if params.ndim > 1 else params / 10


def write_model(directory, model, **changes):
    directory.mkdir(parents=True)
    save_model(dataclasses.replace(model, **changes), directory / FILE_NAME)
    return directory


def get_scores(row):
    return {name: row[name] for name in row["intervals"] if name != "depth_error"}


@pytest.mark.parametrize(
    ("name", "options", "masks_option"),
    [("pcanet", [], "--data"), ("synergy", [], "--gt"), ("synergy", ["--size=48"], "--data")],
)
def test_a_model_and_its_saved_maps_score_alike_in_one_command(name, options, masks_option, models, scenes, tmp_path):
    data = shutil.copytree(scenes / "val", tmp_path / "val")
    save_image(data / "GT/scene_0040.png", load_image(data / "GT/scene_0040.png")[::2, ::2])
    model = ["--model", models / name, *options]
    depth = ["--depth", data / "depth"] if name == "pcanet" else []
    run_command("predict", data / "RGB", *depth, *model, "--out", tmp_path / "maps")
    run_command("evaluate", *model, "--pred", tmp_path / "maps", masks_option, data, "--out", tmp_path / "report")
    direct, saved = json.loads((tmp_path / "report/scores.json").read_text())
    assert [(row["method"], row["images"]) for row in (direct, saved)] == [(name, 5), ("maps", 5)]
    assert get_scores(direct) == get_scores(saved)
    assert get_scores(direct) == get_scores(evaluate(predictions=tmp_path / "maps", ground_truth=data).rows[0])
    assert ("depth_error" in direct) == (name == "synergy")


def test_common_limits_models_to_the_images_of_the_saved_maps(models, scenes, tmp_path):
    maps = shutil.copytree(scenes / "val/GT", tmp_path / "maps")
    (maps / "scene_0041.png").unlink()
    [complete] = evaluate(models / "synergy", scenes / "val").results
    limited, saved = evaluate(models / "synergy", scenes / "val", predictions=maps, common=True).results
    assert limited.names == saved.names == [f"scene_004{index}" for index in (0, 2, 3, 4)]
    np.testing.assert_allclose(limited.values["mae"], complete.values["mae"][[0, 2, 3, 4]], atol=1e-4)


def test_saved_maps_are_scored_against_data(scenes):
    [row] = evaluate(predictions=scenes / "val/GT", data=scenes / "val").rows
    assert (row["images"], row["iou"]) == (5, 1)


@pytest.mark.parametrize("order", ["abc", "cba"])
def test_every_model_is_scored_on_the_union_of_the_test_sets(order, models, scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(scenes)
    model = load_model(models / "synergy")
    for name, test_sets in {"a": ["val"], "b": ["more"], "c": []}.items():
        write_model(tmp_path / name, model, test_sets=test_sets)
    lines = run_command("evaluate", "--model", *(tmp_path / name for name in order)).splitlines()[2:8]
    expected = [[count, method] for count in "75" for method in order]
    assert [line.split()[2:0:-1] for line in lines] == expected


def test_data_is_opened_once_and_seeds_are_grouped_by_config(models, scenes, tmp_path, monkeypatch):
    calls, open_for_scoring = [], model_comparison.open_for_scoring
    monkeypatch.setattr(model_comparison, "open_for_scoring", lambda *args: calls.append(1) or open_for_scoring(*args))
    configs = {"full_1": {"seed": 1, "steps": 5}, "full_2": {"seed": 2, "steps": 5}, "short": {"seed": 3, "steps": 1}}
    for name, config in configs.items():
        (write_model(tmp_path / name, load_model(models / "synergy")) / "config.json").write_text(json.dumps(config))
    rows = evaluate([tmp_path / name for name in configs], [scenes / "val"]).rows
    assert {row["method"]: list(row.get("runs", ())) for row in rows} == {"full": ["full_1", "full_2"], "short": []}
    assert len(calls) == 1


def test_a_loaded_model_scores_as_its_path(models, scenes):
    named_models = {"loaded": sod_jax.load(models / "synergy"), "stored": models / "synergy"}
    loaded, stored = evaluate(models=named_models, data=[scenes / "val"]).rows
    assert loaded == stored | {"method": "loaded"}


def test_side_outputs(models, scenes):
    rows = evaluate([models / "pcanet", models / "synergy"], scenes / "val", side_outputs=True).rows
    scores = {row["method"]: get_scores(row) for row in rows}
    assert list(scores) == ["pcanet", *(f"pcanet/side{level}" for level in range(2, 7)), "synergy"]
    assert scores["pcanet"] == scores["pcanet/side2"] != scores["pcanet/side6"]


class UserNetwork(nn.Module):
    @nn.compact
    def __call__(self, image):
        logits = nn.Conv(1, (1, 1))(image)
        return {"saliency": logits, "coarse": logits[:, ::4, ::4], "inverse": -logits}


def test_side_outputs_and_cost_of_a_users_network(scenes, tmp_path, restore_registries):
    sod_jax.register_network("user_network")(UserNetwork)
    model = SavedModel("user_network", {}, {}, Preprocessing.create(32))
    params = make_random_variables(UserNetwork(), [np.zeros((1, 32, 32, 3), np.float32)])["params"]
    path = write_model(tmp_path / "mine", model, params=params)
    rows = sod_jax.evaluate(path, scenes / "val", side_outputs=True, cost=True, against="mine/coarse").rows
    assert [row["method"] for row in rows] == ["mine", "mine/coarse", "mine/inverse"]
    assert rows[0]["mae"] + rows[2]["mae"] == pytest.approx(1, abs=0.01)
    assert (rows[0]["parameters"], rows[0]["flops"]) == (3 + 1, 2 * 3 * 32 * 32)


def test_training_images_are_rejected_under_any_name(models, scenes, tmp_path):
    data = shutil.copytree(scenes / "val", tmp_path / "val")
    shutil.copy(scenes / "train/RGB/scene_0003.png", data / "RGB/scene_0041.png")
    with pytest.raises(SodError, match=r"1 held-out images .*scene_0041"):
        run_command("evaluate", "--model", models / "synergy", "--data", data)
    assert "synergy" in run_command("evaluate", "--model", models / "synergy", "--data", data, "--allow-seen")


@pytest.mark.parametrize(
    ("name", "data_settings", "options", "message"),
    [
        ("pcanet", "::depth=", {}, "has no depth maps.*::depth=DIRECTORY"),
        ("pcanet", "::masks=", {}, "no masks"),
        ("synergy", "", {"side_outputs": True}, "no model has side outputs"),
        ("synergy", "", {"data": []}, "No model names test sets"),
        ("synergy", "", {"models": [3]}, "Each item of models"),
        ("synergy", "", {"against": "synergy/side2"}, "Unknown method"),
        ("synergy", "::masks=", {"metrics": "mae"}, "None of metrics=mae"),
    ],
)
def test_unusable_models_and_data_are_rejected(name, data_settings, options, message, models, scenes):
    with pytest.raises(SodError, match=message):
        evaluate(**{"models": models / name, "data": f"{scenes / 'val'}{data_settings}"} | options)


def test_depth_alone_is_scored_and_reported(models, scenes, tmp_path):
    [row] = evaluate(models / "synergy", f"{scenes / 'val'}::masks=", output_directory=tmp_path).rows
    assert list(row["intervals"]) == ["depth_error"]
    assert f"{row['depth_error']:.3f}" in (tmp_path / "table_wide.tex").read_text()


def test_depth_error_excludes_holes():
    assert compute_depth_error(np.float32([0.5, 0.5, 0.5]), np.float32([0.25, np.nan, 1])) == 0.375
