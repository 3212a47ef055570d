import jax
import numpy as np
import pytest

from sod_jax.data.preprocess import Preprocessing
from sod_jax.data.synthetic import write_scenes
from sod_jax.inference import model_file

SIZE = 32


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A directory with the model files "pcanet" and "synergy", whose random parameters give maps with contrast."""
    directory, rng = tmp_path_factory.mktemp("models"), np.random.default_rng(0)

    def initialize(path, leaf):
        if path[-1].key == "weights":  # PCANet's mixtures of side outputs.
            return np.full(leaf.shape, 1 / leaf.size, np.float32)
        is_attention = "attention" in jax.tree_util.keystr(path)  # Large weights would saturate its softmax.
        scale = np.sqrt((0.1 if is_attention else 2) / np.prod(leaf.shape[:-1])) if leaf.ndim > 1 else 0.01
        return np.float32(scale * rng.normal(size=leaf.shape))

    for name, depth_input in {"pcanet": "stretched-hha", "synergy": None}.items():
        fields, preprocessing = {"width": 1 / 16}, Preprocessing.create(SIZE, depth=depth_input)
        module = model_file.SavedModel(name, fields, {}, preprocessing).module()
        inputs = [np.zeros((1, SIZE, SIZE, 3), np.float32)] * len(module.inputs)
        shapes = jax.eval_shape(module.init, jax.random.key(0), *inputs)["params"]
        params = jax.tree.map_with_path(initialize, shapes)
        model_file.save_model(model_file.SavedModel(name, fields, params, preprocessing), directory / name)
    return directory


@pytest.fixture
def dataset(tmp_path):
    """A directory with `RGB/`, `depth/` and `GT/` of the scenes 40 to 42."""
    return write_scenes(tmp_path / "in", range(40, 43))
