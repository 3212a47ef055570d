"""Compares the backbones with timm's and Transformers', at their full depth.

python -m benchmarks.backbone_parity shapes       # Every variant's tensors, in both directions.
python -m benchmarks.backbone_parity random       # Features and input gradients, for each distinct block.
python -m benchmarks.backbone_parity pretrained   # The same on published weights, which it downloads.
"""

import contextlib
import re
import sys
import tempfile
from unittest import mock

import jax
import numpy as np

from sod_jax.backbones import BACKBONES, BackboneInstance, conversion, load_backbone, make_backbone
from sod_jax.backbones.weights import load_pretrained_backbones
from tests.backbones.parity import measure_errors
from tests.helpers import sample_normal
from tests.reference.client import Reference

RANDOM = (
    "timm/swin_tiny_patch4_window7_224",
    "timm/pvt_v2_b0",
    "timm/pvt_v2_b2_li",
    "timm/convnext_atto_ols",
    "timm/convnextv2_atto",
    "timm/mobilenetv2_100",
    "timm/mobilenetv3_large_100",
    "timm/tf_mobilenetv3_small_minimal_100",
    "timm/resnet26",
    "facebook/sam2.1-hiera-tiny",
)
PRETRAINED = (
    "timm/swin_tiny_patch4_window7_224.ms_in1k",
    "timm/convnext_tiny.fb_in22k",
    "timm/mobilenetv2_100.ra_in1k",
    "timm/mobilenetv3_large_100.ra_in1k",
    "timm/resnet18.a1_in1k",
    "facebook/sam2.1-hiera-tiny",
)
# These have a ReLU or a max pool, and at 224 pixels their gradients differ from the reference's by up to 2e-2.
DISCONTINUOUS_GRADIENTS = ("timm/pvt_v2_b2_li", "timm/resnet26", "facebook/sam2.1-hiera-tiny")


def make_images(name: str) -> list[np.ndarray]:
    """Transformers' Hiera takes only multiples of 32, and timm's Swin multiples of 4."""
    size = (96, 160) if "hiera" in name else (100, 268) if "swin" in name else (75, 110)
    side = 64 if name in DISCONTINUOUS_GRADIENTS else 224
    return [sample_normal(0, 1, side, side, 3), sample_normal(1, 1, *size, 3)]


def check_shapes(reference: Reference) -> None:
    names = [name for name in BACKBONES if "/" in name]
    for name in names:
        module, shapes = make_backbone(name, last=6), reference("families.get_tensor_shapes", name)
        tensors = {key: np.broadcast_to(np.float32(1), shape) for key, shape in shapes.items()}
        params = jax.eval_shape(module.init, jax.random.key(0), np.zeros((1, 64, 64, 3), np.float32))

        def read_tensors(_path: object, skipped: str, tensors: dict[str, np.ndarray] = tensors) -> object:
            return {key: x for key, x in tensors.items() if not re.match(skipped, key)}

        with mock.patch.object(conversion, "read_state_dict", read_tensors):
            load_pretrained_backbones(params, {("params",): BackboneInstance(name)}, __file__)
    print(f"The tensors of all {len(names)} variants match.")


def compare_values(reference: Reference, name: str, is_pretrained: bool) -> None:
    images = make_images(name)
    with tempfile.TemporaryDirectory() as directory:
        if is_pretrained:
            module, variables = load_backbone(name)
            results = [reference("families.run_pretrained", name, image) for image in images]
        else:
            results = reference("families.run_random", name, f"{directory}/model.safetensors", images, {})
            module, variables = load_backbone(name, directory)
    errors = np.max([measure_errors(module, variables, *pair) for pair in zip(images, results, strict=True)], axis=0)
    print(f"| `{name}` | {errors[0]:.0e} | {errors[1]:.0e} |", flush=True)


def main(kind: str, *names: str) -> None:
    with contextlib.closing(Reference()) as reference:
        if kind == "shapes":
            return check_shapes(reference)
        for name in names or {"random": RANDOM, "pretrained": PRETRAINED}[kind]:
            compare_values(reference, name, kind == "pretrained")


if __name__ == "__main__":
    main(*sys.argv[1:])
