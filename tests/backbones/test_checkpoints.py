"""Weights files as researchers have them."""

import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

from sod_jax import SodError
from sod_jax.backbones import load_backbone, make_backbone
from tests.backbones.shallow import DEPTHS, register_shallow_variants
from tests.helpers import REPOSITORY, assert_close, sample_normal

pytestmark = pytest.mark.usefixtures("restore_registries")

SWIN = "timm/swin_tiny_patch4_window7_224"
LOAD_WITH_PYTORCH = """
import sys, jax, numpy as np
sys.path.append(sys.argv[1])
from sod_jax.backbones import load_backbone
module, variables = load_backbone("timm/mobilenetv2_100", "weights.pth")
np.savez("maps.npz", *jax.jit(module.apply)(variables, np.load("image.npy")).values())
"""


@pytest.mark.slow
def test_torchvisions_mobilenet_loads_from_a_training_checkpoint(reference, tmp_path):
    image = sample_normal(0, 1, 45, 70, 3)
    np.save(tmp_path / "image.npy", image)
    expected = reference("families.run_torchvision", str(tmp_path / "weights.pth"), image)
    packages = next(REPOSITORY.glob(".venv-reference/lib/*/site-packages"))
    subprocess.run([sys.executable, "-c", LOAD_WITH_PYTORCH, packages], cwd=tmp_path, check=True)
    assert_close(list(np.load(tmp_path / "maps.npz").values()), expected)
    with pytest.raises(SodError, match="needs PyTorch"):
        load_backbone("timm/mobilenetv2_100", tmp_path / "weights.pth", last=2)


@pytest.mark.parametrize(
    "content",
    ["{'a': x}", "{'model': {'a': x}, 'epoch': 1}", "{'state_dict': {'module.a': x}}", "{'_orig_mod.a': x, 'step': 1}"],
)
def test_wrappers_and_prefixes_are_removed(content, reference, tmp_path):
    np.testing.assert_equal(reference("families.read_saved", str(tmp_path / "a.pth"), content), {"a": [1.5, -2]})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{'model': {'a': x}, 'path': Path('a')}", "could run code"),
        ("{'net': {'a': x}}", "no state dict"),
        ("[x]", "no state dict"),
    ],
)
def test_other_pytorch_files_are_rejected(content, message, reference, tmp_path):
    error = reference("families.read_saved", str(tmp_path / "a.pth"), content)
    assert error.startswith("SodError") and message in error


@pytest.mark.parametrize(
    ("removed", "added", "message"),
    [
        ("layers.1.blocks.1.attn.qkv.bias", None, "no tensors for these parameters of swin: .*block1_1/qkv/bias"),
        ("layers.0.blocks.0.attn.relative_position_bias_table", None, "block0_0/position_table"),
        (None, "layers.1.blocks.2.norm1.bias", r"has tensors that swin does not: layers\.1\.blocks\.2"),
        (None, "absolute_pos_embed", "has tensors that swin does not: absolute_pos_embed"),
    ],
)
def test_every_tensor_is_accounted_for(removed, added, message, reference, tmp_path):
    register_shallow_variants()
    path = tmp_path / "model.safetensors"
    reference(
        "families.run_random", SWIN, str(path), [], {"depths": DEPTHS, "embed_dim": 32, "num_heads": (1, 2, 4, 8)}
    )
    tensors = safetensors.numpy.load_file(path) | ({added: np.zeros(64)} if added else {})
    safetensors.numpy.save_file({name: x for name, x in tensors.items() if name != removed}, path)
    with pytest.raises(SodError, match=message):
        load_backbone("swin", path, last=4)


# Names in the authors' own checkpoints, and in timm's or, for Hiera, in `checkpoint_keys`.
ORIGINAL_NAMES = {
    SWIN: {
        "layers.0.downsample.reduction.weight": "layers.1.downsample.reduction.weight",
        "layers.2.downsample.norm.bias": "layers.3.downsample.norm.bias",
        "layers.2.blocks.0.norm1.bias": "layers.2.blocks.0.norm1.bias",
    },
    "timm/pvt_v2_b2": {
        "patch_embed1.proj.weight": "patch_embed.proj.weight",
        "patch_embed3.norm.bias": "stages.2.downsample.norm.bias",
        "block2.3.mlp.dwconv.dwconv.bias": "stages.1.blocks.3.mlp.dwconv.bias",
        "norm4.weight": "stages.3.norm.weight",
    },
    "timm/convnextv2_tiny": {
        "downsample_layers.0.1.bias": "stem.norm.bias",
        "downsample_layers.2.1.weight": "stages.2.downsample.1.weight",
        "stages.2.8.dwconv.weight": "stages.2.blocks.8.conv_dw.weight",
        "stages.0.1.pwconv2.bias": "stages.0.blocks.1.mlp.fc2.bias",
        "stages.0.1.grn.gamma": "stages.0.blocks.1.mlp.grn.weight",
    },
    "facebook/sam2.1-hiera-tiny": {
        "image_encoder.trunk.patch_embed.proj.bias": "patch_embed.proj.bias",
        "image_encoder.trunk.blocks.3.proj.weight": "stages.2.blocks.0.shortcut.weight",
        "image_encoder.trunk.blocks.11.attn.proj.bias": "stages.3.blocks.1.attn.proj.bias",
        "image_encoder.trunk.blocks.0.mlp.layers.1.bias": "stages.0.blocks.0.mlp.fc2.bias",
    },
}


@pytest.mark.parametrize("name", ORIGINAL_NAMES)
def test_the_authors_tensor_names_are_converted(name):
    renamed = make_backbone(name).standardize_checkpoint(dict.fromkeys(ORIGINAL_NAMES[name], np.zeros(2)))
    assert list(renamed) == list(ORIGINAL_NAMES[name].values())
