"""Which model files are seeds of one method."""

import json

import flax.linen as nn
import numpy as np
import pytest

import sod_jax
from sod_jax import SodError
from sod_jax.data.preprocess import Preprocessing
from sod_jax.inference.model_file import FILE_NAME, SavedModel, save_model
from tests.helpers import sample_normal

pytestmark = pytest.mark.usefixtures("restore_registries")

DIGESTS = {"code": "0", "inputs": "0"}


def register_network(activation=nn.relu, name="head"):
    @sod_jax.register_network("small")
    class Small(nn.Module):
        @nn.compact
        def __call__(self, image):
            return activation(nn.Conv(1, (1, 1), name=name)(image))


def write_run(path, seed, *, digests=DIGESTS, workdir_config=None, layer="head", images=(), **config):
    """Writes a model file and, given `workdir_config`, a config.json."""
    path.mkdir(parents=True)
    params = {layer: {"kernel": sample_normal(seed, 1, 1, 3, 1), "bias": np.zeros(1, np.float32)}}
    config |= {"seed": seed} | ({"digests": digests} if digests else {})
    model = SavedModel("small", {}, params, Preprocessing(32), training_image_digests=frozenset(images), config=config)
    save_model(model, path / FILE_NAME)
    if workdir_config is not None:
        (path / "config.json").write_text(json.dumps({"seed": seed} | workdir_config))
    return path


@pytest.fixture
def count_runs(scenes):
    """count_runs(models) returns the run count of each row, by method."""
    register_network()

    def count(models, **options):
        rows = sod_jax.evaluate(models, scenes / "val", metrics="mae", **options).rows
        return {row["method"]: len(row.get("runs", [row])) for row in rows}

    return count


@pytest.mark.parametrize("record", [{}, {"digests": None, "workdir_config": {"steps": 5}}])
@pytest.mark.parametrize(
    ("names", "expected"),
    [(["full", "full_seed1", "full_seed2"], "full"), (["a/seed0", "b/seed1", "c"], "a+b+c")],
)
def test_runs_that_differ_only_in_seed_share_a_row(names, expected, record, count_runs, tmp_path):
    assert count_runs([write_run(tmp_path / name, seed, **record) for seed, name in enumerate(names)]) == {expected: 3}


def test_the_row_has_the_mean_and_deviation_of_loaded_models(scenes, tmp_path):
    models = []
    for seed in range(3):
        register_network()  # As when a notebook's cell is run again.
        models.append(sod_jax.load(write_run(tmp_path / str(seed), seed)))
    expected = [sod_jax.evaluate(model, scenes / "val", metrics="mae").rows[0]["mae"] for model in models]
    [row] = sod_jax.evaluate(models, scenes / "val", metrics="mae").rows
    assert (row["mae"], row["std"]["mae"]) == pytest.approx((np.mean(expected), np.std(expected, ddof=1)))


def test_dataset_paths_and_logging_do_not_separate_workdirs(count_runs, tmp_path):
    configs = [{"log_every": seed, "data": {"rgb": [f"/copy{seed}"]}, "datasets": {"rgb": ["x"]}} for seed in (1, 2)]
    runs = [write_run(tmp_path / f"full_{i}", i, digests=None, workdir_config=x) for i, x in enumerate(configs)]
    assert count_runs(runs) == {"full": 2}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"seed": 1}),
        ({}, {"loss": {"dice": 1}}),
        ({}, {"images": ["00000000000000ff"]}),
        ({}, {"digests": DIGESTS | {"code": "1"}}),
        ({}, {"digests": DIGESTS | {"inputs": "1"}}),
        *(
            ({"digests": None, "workdir_config": {key: a}}, {"digests": None, "workdir_config": {key: b}})
            for key, a, b in [("init", "a", "b"), ("data", {"depth_scale": "1"}, {"depth_scale": "2"})]
        ),
    ],
)
def test_other_runs_never_share_a_row_whatever_their_names(first, second, count_runs, tmp_path):
    runs = [write_run(tmp_path / "full_seed1", 1, **first), write_run(tmp_path / "full_seed2", **{"seed": 2} | second)]
    assert count_runs([run / FILE_NAME for run in runs]) == {"full_seed1": 1, "full_seed2": 1}


@pytest.mark.parametrize(("activation", "layer"), [(nn.gelu, "head"), (nn.relu, "other_head")])
def test_different_code_under_one_name_never_shares_a_row(activation, layer, count_runs, tmp_path):
    first = sod_jax.load(write_run(tmp_path / "a", 1))
    register_network(activation, layer)
    models = {"full_seed1": first, "full_seed2": sod_jax.load(write_run(tmp_path / "b", 2, layer=layer))}
    assert count_runs(models) == {"full_seed1": 1, "full_seed2": 1}
    with pytest.raises(SodError, match="networks or losses differ"):
        count_runs(models, names=dict.fromkeys(models, "full"))


def test_files_that_do_not_record_their_inputs_share_a_row_only_by_path(count_runs, tmp_path):
    names = ["full", "full_seed1", "other"]
    runs = [write_run(tmp_path / name, seed, digests=None) for seed, name in enumerate(names)]
    assert count_runs(runs) == {"full": 2, "other": 1}
    assert list(count_runs(list(map(sod_jax.load, runs[:2]))).values()) == [1, 1]


def test_a_model_that_predicts_nan_has_no_score(count_runs, tmp_path):
    register_network(lambda x: (-1 - x**2) ** 0.5)
    with pytest.raises(SodError, match=r"'saliency' of run has NaN .* scene_0040"):
        count_runs(write_run(tmp_path / "run", 0))
