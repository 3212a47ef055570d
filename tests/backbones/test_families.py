"""Each family computes what timm or Transformers does. `benchmarks.backbone_parity` covers the full depths."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

from sod_jax import SodError
from sod_jax.backbones import BACKBONES, get_backbone_spec, load_backbone, make_backbone
from tests.backbones.parity import measure_errors
from tests.backbones.shallow import register_shallow_variants
from tests.helpers import make_random_variables, sample_normal

pytestmark = pytest.mark.usefixtures("restore_registries")

ONE_EACH = {"depths": (1, 1, 1, 1)}
# The name, its changed fields, the reference's equivalent options and the input sizes.
CASES = [
    ("timm/swin_tiny_patch4_window7_224", {"depths": (2, 2, 1, 1)}, None, [(56, 56), (44, 100)]),
    ("timm/pvt_v2_b0", ONE_EACH, None, [(45, 70)]),
    ("timm/pvt_v2_b2_li", ONE_EACH, None, [(45, 70)]),
    ("timm/convnext_atto_ols", ONE_EACH, None, [(45, 70)]),
    ("timm/convnextv2_atto", ONE_EACH, None, [(45, 70)]),
    ("timm/tf_mobilenetv3_small_075", {}, None, [(45, 70)]),
    (
        "facebook/sam2.1-hiera-tiny",
        {"depths": (1, 1, 3, 1), "global_blocks": (4,)},
        {"blocks_per_stage": [1, 1, 3, 1], "global_attention_blocks": [4]},
        [(64, 96)],
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "fields", "options", "sizes"), CASES, ids=[case[0] for case in CASES])
def test_features_and_input_gradients_match_the_reference(name, fields, options, sizes, reference, tmp_path):
    spec = BACKBONES[name]
    BACKBONES[name] = dataclasses.replace(spec, constructor=functools.partial(spec.constructor, **fields))
    images = [sample_normal(0, 2, *size, 3) for size in sizes]
    results = reference("families.run_random", name, str(tmp_path / "model.safetensors"), images, options or fields)
    module, variables = load_backbone(name, tmp_path)
    for image, expected in zip(images, results, strict=True):
        assert max(measure_errors(module, variables, image, expected)) < 1e-4


@pytest.mark.pretrained
def test_load_backbone_gives_the_published_weights(reference):
    name, image = "timm/resnet18.a1_in1k", sample_normal(0, 1, 45, 70, 3)
    module, variables = load_backbone(name)
    assert measure_errors(module, variables, image, reference("families.run_pretrained", name, image))[0] < 1e-4


def test_every_timm_name_has_timms_repository_and_normalization(reference):
    for name in [name for name in BACKBONES if name.startswith("timm/")]:
        default_repository, statistics = reference("families.describe_tags", name)
        assert get_backbone_spec(name).repository == default_repository
        for tagged_name, expected in (
            statistics | ({name: statistics[default_repository]} if statistics else {})
        ).items():
            assert make_backbone(tagged_name).pixel_statistics == expected, tagged_name
        assert [get_backbone_spec(f"{tagged_name}").repository for tagged_name in statistics] == list(statistics)


@pytest.mark.parametrize(
    ("name", "weights", "message"),
    [
        ("timm/efficientnet_b0.ra_in1k", "random", r"The families.*ConvNeXt \(timm/.*Hiera.*MobileNet.*PVTv2.*Swin"),
        ("pvt_v2_b2", "random", "Did you mean 'timm/pvt_v2_b2'"),
        ("timm/resnet18+lora8", "random", "no dense layers"),
        ("timm/pvt_v2_b2+lora0", "random", "Unknown backbone"),
        ("timm/resnet200", "imagenet", "has no pretrained weights"),
        ("resnet34", "timm/resnet34.ra4_e3600_r224_in1k", "another normalisation"),
    ],
)
def test_an_unusable_name_is_rejected(name, weights, message):
    with pytest.raises(SodError, match=message):
        load_backbone(name, weights, last=3)


@pytest.mark.parametrize("name", ["swin", "pvt", "convnext", "hiera", "mobilenet"])
@pytest.mark.parametrize("size", [(32, 32), (37, 131)])
def test_any_size_gives_levels_at_their_strides(name, size):
    register_shallow_variants()
    pyramid, _ = jax.eval_shape(
        make_backbone(name, last=6).init_with_output, jax.random.key(0), np.zeros((1, *size, 3))
    )
    assert list(pyramid) == [2, 3, 4, 5, 6]
    for level, x in pyramid.items():
        assert np.abs(np.array(x.shape[1:3]) - np.array(size) / 2 ** (level - 1)).max() < 1


def test_stochastic_depth_skips_whole_residuals_at_its_rate():
    """Of the two blocks, the first has the rate 0 and the second 0.25."""
    module = make_backbone("timm/convnext_atto", first=3, last=3, depths=(2,), width=0.1, drop_path_rate=0.25)
    images = np.repeat(sample_normal(0, 1, 4, 4, 3), 2000, axis=0)
    variables = make_random_variables(module, (images,))
    skipped = module.clone(depths=(1,)).apply(variables, images)[3]
    residual = module.apply(variables, images)[3] - skipped
    actual = module.apply(variables, images, rngs={"dropout": jax.random.key(0)})[3]
    is_dropped = np.isclose(actual, skipped, atol=1e-6).all(axis=(1, 2, 3))
    assert 0.22 < is_dropped.mean() < 0.28
    np.testing.assert_allclose(actual[~is_dropped], (skipped + residual / 0.75)[~is_dropped], atol=1e-6)
    frozen = module.clone(frozen=True).apply(variables, images, rngs={"dropout": jax.random.key(0)})[3]
    np.testing.assert_allclose(frozen, skipped + residual, atol=1e-6)
    with pytest.raises(SodError, match="drop_path_rate=1 must"):
        module.clone(drop_path_rate=1).apply(variables, images)
