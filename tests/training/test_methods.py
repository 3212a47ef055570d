"""Methods of a user's own: their streams, teachers and epochs, and fine-tuning their models."""

import runpy

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

import sod_jax
from sod_jax import SodError
from sod_jax.backbones import BACKBONES, Backbone, make_backbone
from sod_jax.data.preprocess import Preprocessing
from sod_jax.inference.model_file import SavedModel, load_model, save_model
from sod_jax.training.batches import Batch
from sod_jax.training.inputs import open_training_data
from sod_jax.training.methods import METHODS, StepContext, SupervisedMethod
from tests.helpers import REPOSITORY, load_method, read_latest_checkpoint, read_metrics, sample_normal

MEAN_TEACHER = REPOSITORY / "examples/mean_teacher.py"
SETTINGS = {"network": "pixels", "size": 32, "log_every": 1, "dtype": "float32"}


@pytest.fixture(autouse=True)
def register_network(restore_registries):
    @sod_jax.register_network("pixels")
    class PixelNet(nn.Module):
        backbone: str = ""
        depth: str = ""
        last: int = 2

        @nn.compact
        def __call__(self, image):
            if self.depth == "frozen":
                image = make_backbone(self.backbone, last=self.last, width=1 / 16, frozen=True, name="encoder")(image)[
                    2
                ]
            return nn.Dense(1, name="head")(image)


@pytest.fixture
def train(scenes, tmp_path):
    def run_training(config="supervised", name="run", **settings):
        sod_jax.train(sod_jax.load_config(config, SETTINGS | settings, rgb=scenes / "train"), tmp_path / name)
        return tmp_path / name

    return run_training


def test_the_mean_teacher_example_trains_for_its_epochs_and_fine_tunes_with_its_method(train, scenes):
    workdir = train(MEAN_TEACHER, epochs=1.5, **{"data.unlabelled": scenes / "more"})
    rows = read_metrics(workdir)
    assert len(rows) == 5  # 1.5 passes over 12 labelled images, 4 a step.
    assert rows[-1]["loss"] == pytest.approx(rows[-1]["cross_entropy"] + rows[-1]["iou"] + 10 * rows[-1]["consistency"])
    assert len(load_model(workdir).training_image_digests) == 12 + 7
    assert len(read_metrics(train(MEAN_TEACHER, epochs=2, **{"data.unlabelled": scenes / "more"}))) == 6
    config = sod_jax.load_config(init=workdir)
    assert (config.method, config.consistency_weight, config.ema_decay, config.steps) == ("mean_teacher", 10, 0.99, 300)


def test_the_teacher_is_the_moving_average_on_the_clean_view():
    method = load_method(MEAN_TEACHER, SETTINGS)
    student, teacher = ({"head": {"kernel": sample_normal(i, 3, 1), "bias": np.zeros(1, np.float32)}} for i in (0, 1))
    image, clean_image = sample_normal(2, 2, 1, 32, 32, 3)
    batches = {
        "rgb": Batch((image,), np.ones((1, 32, 32, 1))),
        "unlabelled": Batch((image,), clean_inputs=(clean_image,)),
    }

    def compute_consistency(student, teacher):
        context = StepContext(jnp.int32(0), jax.random.key(0), {}, average={"params": teacher})
        return method.bind(context).losses({"network": student}, batches)[1]["consistency"]

    actual, gradients = jax.jit(jax.value_and_grad(compute_consistency, (0, 1)))(student, teacher)
    expected = [
        1 / (1 + np.exp(-x @ params["head"]["kernel"])) for x, params in ((image, student), (clean_image, teacher))
    ]
    assert actual == pytest.approx(np.mean(np.subtract(*expected) ** 2), rel=1e-5)
    assert [bool(gradient["head"]["kernel"].any()) for gradient in gradients] == [True, False]


def test_a_further_stream_has_its_own_order_size_and_clean_view_and_changes_no_other(scenes):
    mean_teacher = runpy.run_path(MEAN_TEACHER)["MeanTeacher"]

    class SmallUnlabelled(mean_teacher):
        def get_augmentation(self, stream):
            return super().get_augmentation(stream) | ({"sizes": (40,), "darken": 1} if stream == "unlabelled" else {})

    METHODS["small"], settings = SmallUnlabelled, SETTINGS | {"seed": 3, "data.rgb": scenes / "train"}
    overrides = {"method": "small", "data.unlabelled": scenes / "train"}
    streams = open_training_data(load_method("supervised", settings | overrides)).streams
    alone = open_training_data(load_method("supervised", settings | {"batch_size": 4})).streams
    np.testing.assert_equal(streams["rgb"].make_batch(2), alone["rgb"].make_batch(2))
    assert streams["unlabelled"].seed != streams["rgb"].seed
    batch = streams["unlabelled"].make_batch(0)
    assert batch["image"].shape == batch["clean/image"].shape == (4, 40, 40, 3)
    assert batch["image"].mean() < 0.2 * batch["clean/image"].mean()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"data.unlabeled": "a"}, "Did you mean 'data.unlabelled'"),
        ({}, r"config.data.unlabelled, which is empty. Set it \(--config.data.unlabelled=DATA\)"),
        ({"steps": 2, "epochs": 1}, "not both"),
        ({"epochs": -1}, "config.epochs must be zero or more"),
    ],
)
def test_invalid_streams_and_lengths_are_rejected(overrides, message, train):
    with pytest.raises(SodError, match=message):
        train(MEAN_TEACHER, **overrides)


def test_steps_override_a_configs_epochs():
    assert sod_jax.load_config(MEAN_TEACHER, {"steps": 3}).epochs == 0


def test_a_subclass_of_supervised_may_read_both_standard_streams(scenes, tmp_path):
    class TwoStreams(SupervisedMethod):
        fields_by_stream = property(lambda _: dict.fromkeys(("rgb", "rgbd"), ("image", "mask")))

    METHODS["two"] = TwoStreams
    overrides = SETTINGS | {"method": "two", "steps": 1}
    sod_jax.train(sod_jax.load_config("supervised", overrides, rgb=scenes / "train", rgbd=scenes / "more"), tmp_path)
    assert len(load_model(tmp_path).training_image_digests) == 12 + 7


def test_a_teacher_is_constant_and_passes_on_its_training_images(train, tmp_path):
    class Distillation(SupervisedMethod):
        teachers = property(lambda _: {"large": tmp_path / "teacher"})

        def losses(self, params, batches):
            losses, terms = super().losses(params, batches)
            return losses, terms | {"teacher": self.apply_teacher("large", batches["rgb"].inputs).saliency.mean()}

    def save_teacher(logit):
        params = {"head": {"kernel": np.zeros((3, 1), np.float32), "bias": np.float32([logit])}}
        model = SavedModel("pixels", {}, params, Preprocessing(32), training_image_digests=frozenset({"0" * 16}))
        save_model(model, tmp_path / "teacher")

    METHODS["distillation"] = Distillation
    save_teacher(7)
    for steps in (1, 2):
        workdir = train(method="distillation", steps=steps)
    assert [row["teacher"] for row in read_metrics(workdir)] == [7, 7]
    assert not any("teacher" in name for name in read_latest_checkpoint(workdir))
    assert "0" * 16 in load_model(workdir).training_image_digests
    save_teacher(8)
    with pytest.raises(SodError, match=r"teacher_checksums\.large"):
        train(method="distillation", steps=3)


@pytest.mark.slow
def test_a_built_in_network_updates_a_backbones_batch_statistics_and_keeps_its_method(train):
    class NormalizedConvs(Backbone):
        @nn.nowrap
        def level(self, level, x):
            x = nn.Dropout(0.1, deterministic=not self.is_training)(nn.Dense(2)(x[:, ::2, ::2]))
            return nn.BatchNorm(not self.is_training, momentum=0.5)(x + 5)

    BACKBONES["normalized"] = NormalizedConvs
    settings = {"model.backbone": "normalized", "model.depth": "none", "loss.dice": 5}
    workdir = train(network="lean", steps=2, weights="random", **settings)
    assert load_model(workdir).collections["batch_stats"]["trunk"]["BatchNorm_1"]["mean"] == pytest.approx(
        3.75, abs=0.2
    )
    assert np.isfinite(sod_jax.load(workdir).predict(np.zeros((8, 8, 3), np.uint8)).saliency).all()
    config = sod_jax.load_config(init=workdir)
    assert (config.method, config.network, config.loss.dice) == ("supervised", "lean", 5)


def test_fine_tuning_never_leaves_a_frozen_backbone_random(train, tmp_path):
    shapes = {0: (4, 3), 2: (4, 4), 5: (8, 4), 7: (8, 8), 10: (16, 8), 12: (16, 16), 14: (16, 16)}
    weights = {f"features.{i}.weight": np.full((*shape, 3, 3), 0.01, np.float32) for i, shape in shapes.items()}
    weights |= {f"features.{i}.bias": np.zeros(shape[0], np.float32) for i, shape in shapes.items()}
    safetensors.numpy.save_file(weights, tmp_path / "vgg.safetensors")
    settings = {"steps": 1, "model.depth": "frozen", "model.backbone": "vgg16"}
    initial = train(name="initial", weights="random", **settings)
    with pytest.raises(SodError, match="is pixels on vgg16, but the config trains pixels on vgg19"):
        train(init=initial, **settings | {"model.backbone": "vgg19"})
    tuned = load_model(train(init=initial, weights=tmp_path / "vgg.safetensors", **settings | {"model.last": 3}))
    np.testing.assert_equal(tuned.params["encoder"]["conv1_1"], load_model(initial).params["encoder"]["conv1_1"])
    np.testing.assert_array_equal(tuned.params["encoder"]["conv3_3"]["kernel"], np.float32(0.01))
