import jax
import numpy as np
import pytest
import safetensors.numpy
from flax.traverse_util import flatten_dict

from sod_jax.backbones import BackboneInstance, find_backbones, get_backbone_spec, load_backbone, vit
from sod_jax.backbones.partition import merge_params, partition_frozen
from sod_jax.models import PCANet, SynergyNet
from sod_jax.nn import merge_lora_params
from tests.helpers import assert_close, make_random_variables, sample_normal

IMAGE = sample_normal(0, 2, 42, 70, 3)


@pytest.mark.pretrained
@pytest.mark.slow
def test_pretrained_weights_reproduce_the_tokens_of_transformers(reference):
    name = "facebook/dinov2-small"
    params = load_backbone("dinov2-small", last=2, rank=0)[1]["params"]["vit"]
    actual = jax.jit(vit.ViT().apply)({"params": params}, IMAGE)
    assert_close(
        actual,
        reference(
            "dinov2.run_pretrained",
            name,
            get_backbone_spec("dinov2-small").revision,
            384,
            6,
            IMAGE,
            vit.OUTPUT_BLOCK_INDICES,
        ),
    )


@pytest.mark.slow
def test_twelve_heads_match_transformers(reference, tmp_path):
    expected = reference("dinov2.run_random", str(tmp_path), 48, 12, IMAGE, vit.OUTPUT_BLOCK_INDICES)
    weights = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    assert_close(jax.jit(vit.ViT(48, 12).apply)({"params": vit.convert_weights(weights)}, IMAGE), expected)


@pytest.mark.slow
def test_merged_adapters_compute_the_same_function():
    module = vit.ViT(12, 2, rank=3)
    params = make_random_variables(module, (IMAGE,))["params"]
    apply, folded = jax.jit(module.apply), merge_lora_params(params)
    adapted = apply({"params": params}, IMAGE)
    assert_close(apply({"params": folded}, IMAGE), adapted)
    trainable, frozen = partition_frozen({"vit": params}, {(): BackboneInstance("dinov2-small")})
    assert jax.tree.structure(frozen["vit"]) == jax.tree.structure(folded)
    assert {path[1] for path in flatten_dict(trainable)} == {f"block{i}" for i in range(4, 12)}
    assert np.abs(apply({"params": frozen["vit"]}, IMAGE)[-1] - adapted[-1]).max() > 0.05
    np.testing.assert_equal(merge_params(trainable, frozen), {"vit": params})


@pytest.mark.parametrize(("network", "transformer_count", "size"), [(PCANet, 2, (35, 48)), (SynergyNet, 1, (70, 96))])
@pytest.mark.parametrize(("name", "pretrained_count"), [("dinov2-small", 22_056_576), ("dinov2-base", 86_580_480)])
@pytest.mark.slow
def test_networks_freeze_exactly_the_pretrained_parameters(network, transformer_count, size, name, pretrained_count):
    module = network(backbone=name)
    images = [sample_normal(0, 1, 70, 96, 3)] * len(module.inputs)
    output, variables = jax.eval_shape(module.init_with_output, jax.random.key(0), *images)
    backbones = find_backbones(lambda: module.init(jax.random.key(0), *images))
    frozen = flatten_dict(partition_frozen(variables["params"], backbones)[1])
    assert output.saliency.shape[1:3] == size
    # The pretrained model also has a mask token, and a position for its class token.
    features = next(value.shape[-1] for path, value in frozen.items() if path[-1] == "class_token")
    assert sum(value.size for value in frozen.values()) == transformer_count * (pretrained_count - 2 * features)
