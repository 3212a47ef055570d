"""Liu et al., "A ConvNet for the 2020s", CVPR 2022, and Woo et al., "ConvNeXt V2", CVPR 2023."""

from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from sod_jax.backbones.base import StateDict, rename_tensors
from sod_jax.backbones.registry import name_timm_variants, register_backbone_family
from sod_jax.backbones.staged import PatchEmbedding, ResidualBlock, StagedBackbone
from sod_jax.nn import Layer, scale_channels
from sod_jax.nn.activations import gelu

SIZES = {
    "atto": {"features": 40, "depths": (2, 2, 6, 2)},
    "femto": {"features": 48, "depths": (2, 2, 6, 2)},
    "pico": {"features": 64, "depths": (2, 2, 6, 2)},
    "nano": {"features": 80, "depths": (2, 2, 8, 2)},
    "tiny": {"features": 96, "depths": (3, 3, 9, 3)},
    "small": {"features": 96, "depths": (3, 3, 27, 3)},
    "base": {"features": 128, "depths": (3, 3, 27, 3)},
    "large": {"features": 192, "depths": (3, 3, 27, 3)},
    "xlarge": {"features": 256, "depths": (3, 3, 27, 3)},
    "huge": {"features": 352, "depths": (3, 3, 27, 3)},
    "xxlarge": {"features": 384, "depths": (3, 4, 30, 3), "epsilon": 1e-5},
}
VARIANTS: dict[str, Any] = {
    "convnext_tiny.in12k_ft_in1k": SIZES["tiny"],
    "convnext_tiny_hnf.a2h_in1k": SIZES["tiny"],
    "convnext_atto.d2_in1k": SIZES["atto"],
    "convnext_atto_ols.a2_in1k": SIZES["atto"] | {"stem_features": 24},
    "convnext_femto.d1_in1k": SIZES["femto"],
    "convnext_femto_ols.d1_in1k": SIZES["femto"] | {"stem_features": 24},
    "convnext_pico.d1_in1k": SIZES["pico"],
    "convnext_pico_ols.d1_in1k": SIZES["pico"] | {"stem_features": 32},
    "convnext_nano.in12k_ft_in1k": SIZES["nano"],
    "convnext_nano_ols.d1h_in1k": SIZES["nano"] | {"stem_features": 80},
    "convnext_small.in12k_ft_in1k": SIZES["small"],
    "convnext_base.fb_in22k_ft_in1k": SIZES["base"],
    "convnext_large.fb_in22k_ft_in1k": SIZES["large"],
    "convnext_large_mlp.clip_laion2b_soup_ft_in12k_in1k_320": SIZES["large"],
    "convnext_xlarge.fb_in22k_ft_in1k": SIZES["xlarge"],
    "convnext_xxlarge.clip_laion2b_soup_ft_in1k": SIZES["xxlarge"],
    **{
        f"convnextv2_{size}{tag}": SIZES[size] | {"has_grn": True}
        for tag, sizes in {
            ".fcmae_ft_in1k": ("atto", "femto", "pico"),
            ".fcmae_ft_in22k_in1k": ("nano", "tiny", "base", "large"),
            ".fcmae_ft_in22k_in1k_384": ("huge",),
            "": ("small",),
        }.items()
        for size in sizes
    },
}


class GlobalResponseNorm(Layer):
    """V2's GRN: each channel is scaled by its norm over the image, relative to the mean of those norms."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale, bias = (
            self.param(key, nn.initializers.zeros, x.shape[-1:], self.param_dtype) for key in ("scale", "bias")
        )
        # The constant keeps the gradient finite for a channel of zeros.
        norms = jnp.sqrt(jnp.square(x.astype(jnp.float32)).sum(axis=(1, 2), keepdims=True) + 1e-20)
        return (x * (1 + scale * norms / (norms.mean(axis=-1, keepdims=True) + 1e-6)) + bias).astype(x.dtype)


class ConvNeXtBlock(ResidualBlock):
    """A 7x7 depthwise convolution, a norm and an MLP. V1 scales the result by `gamma`; V2 has GRN instead."""

    has_grn: bool

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        channels = x.shape[-1]
        y = self.norm("norm")(self.linear(channels, 7, is_depthwise=True, name="conv_dw")(x))
        y = gelu(self.dense(4 * channels, "fc1")(y))
        y = self.dense(channels, "fc2")(GlobalResponseNorm(name="grn", **self.dtypes)(y) if self.has_grn else y)
        if not self.has_grn:
            y *= self.param("gamma", nn.initializers.constant(1e-6), (channels,), self.param_dtype)
        return self.add_residual(x, y)


@register_backbone_family(name_timm_variants(VARIANTS))
class ConvNeXt(StagedBackbone):
    """`features` is the first stage's width. With `stem_features`, two 3x3 convolutions replace the 4x4 patches."""

    features: int = 96
    stem_features: int = 0
    has_grn: bool = False
    epsilon: float = 1e-6

    unused_tensors = r"(head|norm|norm_pre)\."
    checkpoint_keys: ClassVar[Mapping[str, str]] = {
        r"stem\.overlap": "overlap",
        r"stem\.(proj|norm)": r"embedding0/\1",
        r"stages\.(\d)\.downsample\.0": r"embedding\1/norm",
        r"stages\.(\d)\.downsample\.1": r"embedding\1/proj",
        r"stages\.(\d)\.blocks\.(\d+)\.(?:mlp\.)?(\w+)": r"block\1_\2/\3",
    }

    @nn.nowrap
    def apply_stage(self, stage: int, x: jax.Array) -> jax.Array:
        features, size, stride = scale_channels(self.features * 2**stage, self.width), *((2, 2) if stage else (4, 4))
        if stage == 0 and self.stem_features:
            x = self.linear(scale_channels(self.stem_features, self.width), 3, stride=2, name="overlap")(x)
            size, stride = 3, 2
        x = PatchEmbedding(features, size, stride, self.epsilon, stage > 0, name=f"embedding{stage}", **self.dtypes)(x)
        for i in range(self.depths[stage]):
            x = ConvNeXtBlock(self.has_grn, epsilon=self.epsilon, **self.get_block_options(stage, i))(x)
        return x

    @nn.nowrap
    def standardize_checkpoint(self, state_dict: StateDict) -> StateDict:
        """Renames the authors' tensors and the stem's, and removes the axes of length 1 from the MLPs' tensors."""
        stem_layers = ("overlap", "proj", "norm") if self.stem_features else ("proj", "norm")
        substitutions = {
            r"^downsample_layers\.0": "stem",
            r"^downsample_layers\.(\d)": r"stages.\1.downsample",
            r"^(stages\.\d)\.(\d+)": r"\1.blocks.\2",
            "dwconv": "conv_dw",
            "pwconv": "mlp.fc",
            r"grn\.gamma": "mlp.grn.weight",
            r"grn\.beta": "mlp.grn.bias",
        } | {rf"^stem\.{index}": f"stem.{layer}" for index, layer in enumerate(stem_layers)}
        renamed = rename_tensors(state_dict, substitutions)
        return {name: tensor.squeeze() if ".mlp." in name else tensor for name, tensor in renamed.items()}
