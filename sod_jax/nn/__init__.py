"""Reusable Flax Linen modules and ops. Feature maps are NHWC.

`KERNEL_CACHE` names the variable collection of precomputed kernel transforms. With fixed parameters,
`apply(..., mutable=KERNEL_CACHE)` fills it, and passing it to later calls skips those transforms.
"""

from sod_jax.nn.attention import NonLocalAttention, PredictionGuidedAttention
from sod_jax.nn.attention_ops import attend
from sod_jax.nn.bpdc import BPDC
from sod_jax.nn.ca_fuse import CAFuse, CAFuseOutput
from sod_jax.nn.conv import KERNEL_CACHE, Conv, Layer, scale_channels
from sod_jax.nn.discriminator import PatchDiscriminator
from sod_jax.nn.fam import FAM
from sod_jax.nn.flax_conv import conv_general_dilated
from sod_jax.nn.lora import AdaptedDense, merge_lora_params
from sod_jax.nn.pooling import max_pool
from sod_jax.nn.resample import avg_pool, pixel_shuffle, resize, resize_bicubic
from sod_jax.nn.stochastic_depth import drop_path
from sod_jax.nn.tuning import tuned_for

__all__ = [
    "BPDC",
    "FAM",
    "KERNEL_CACHE",
    "AdaptedDense",
    "CAFuse",
    "CAFuseOutput",
    "Conv",
    "Layer",
    "NonLocalAttention",
    "PatchDiscriminator",
    "PredictionGuidedAttention",
    "attend",
    "avg_pool",
    "conv_general_dilated",
    "drop_path",
    "max_pool",
    "merge_lora_params",
    "pixel_shuffle",
    "resize",
    "resize_bicubic",
    "scale_channels",
    "tuned_for",
]
