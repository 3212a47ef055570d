"""Complementarity-aware fusion of two modalities."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from sod_jax.nn.activations import relu
from sod_jax.nn.conv import Layer, get_cached_kernel
from sod_jax.nn.conv_ops import conv2d, materialize_gradient
from sod_jax.nn.kernel_selection import is_kernel_target
from sod_jax.nn.resample import resize


class CAFuseOutput(NamedTuple):
    """The fused features [B, H, W, features], and each head's float32 logit [B, H, W, 1]."""

    features: jax.Array
    joint_logit: jax.Array
    rgb_logit: jax.Array | None
    depth_logit: jax.Array | None


class CAFuse(Layer):
    """The CA-Fuse module (Chen and Li, CVPR 2018, Fig. 3c and Eq. 1).

        F~_R  = F_R + R_1(F_D)                         P_R  = phi_R(F~_R)
        F~_D  = F_D + R_2(F_R)                         P_D  = phi_D(F~_D)
        F~_RD = relu(conv([F~_R, F~_D, deeper]))       P_RD = conv(F~_RD)

    Supervising P_R and P_D makes each residual learn the complement of the other modality. F~_RD does not depend on
    them.

    Attributes:
        features: The width of F~_RD; by default that of `rgb`.
        adaptation: The (width, kernel size) of each convolution in phi_R and phi_D, before their classifiers.
        cross_modal: If false, plain concatenation without residuals, P_R or P_D (Fig. 3a and 3b).

    >>> rgb, thermal = jax.numpy.ones((1, 9, 7, 16)), jax.numpy.ones((1, 9, 7, 5))
    >>> output, _ = CAFuse(features=12, adaptation=((8, 3),)).init_with_output(jax.random.key(0), rgb, thermal)
    >>> output.features.shape, output.rgb_logit.shape
    ((1, 9, 7, 12), (1, 9, 7, 1))
    """

    features: int | None = None
    adaptation: tuple[tuple[int, int], ...] = ()
    cross_modal: bool = True

    @nn.compact
    def __call__(self, rgb: jax.Array, depth: jax.Array, deeper: jax.Array | None = None) -> CAFuseOutput:
        """Fuses two feature maps.

        Args:
            rgb: F_R, [B, H, W, C_R].
            depth: F_D, [B, H, W, C_D]. Any second modality works.
            deeper: The features from the next deeper level, of any height and width.

        Returns:
            F~_RD and the logits. P_R and P_D are None if `cross_modal` is false.
        """
        enhanced, rgb_logit, depth_logit = [rgb, depth], None, None
        if self.cross_modal:
            enhanced = [
                rgb + self.linear(rgb.shape[-1], name="rgb_residual", gain=0.1)(depth),
                depth + self.linear(depth.shape[-1], name="depth_residual", gain=0.1)(rgb),
            ]
            rgb_logit = self._predict_stream_logit(enhanced[0], "rgb")
            depth_logit = self._predict_stream_logit(enhanced[1], "depth")
        fused = relu(self._convolve_joint([rgb, depth], enhanced, [] if deeper is None else [deeper]))
        return CAFuseOutput(fused, self.logit_layer("joint_classifier")(fused), rgb_logit, depth_logit)

    @nn.nowrap
    def _convolve_joint(
        self, streams: list[jax.Array], enhanced: list[jax.Array], deeper: list[jax.Array]
    ) -> jax.Array:
        """Computes conv([F~_R, F~_D, deeper]), in the cheapest form for the kernel target.

        A 1x1 convolution of a concatenation is the sum of its parts' convolutions, and commutes with resizing. That
        form never writes the concatenation, and convolves `deeper` before it is upsampled.
        """
        size = streams[0].shape[1:3]
        should_fold = self.cross_modal and is_kernel_target("cpu", "inference")
        if self.is_initializing() or not (should_fold or is_kernel_target("gpu", "training")):
            convolve = self.conv(self.features or streams[0].shape[-1], name="fuse")
            return convolve([*enhanced, *(resize(x, size) for x in deeper)])

        if should_fold:
            inputs, params = streams + deeper, get_cached_kernel(self, "folded", lambda: self._fold_residuals(streams))
        else:
            inputs, params = enhanced + deeper, self._split_joint_kernel(streams)
        dtype = self.dtype or jnp.result_type(*inputs, self.param_dtype)
        inputs, (kernels, bias) = jax.tree.map(lambda x: x.astype(dtype), (inputs, params))
        parts = [conv2d(x, kernel) for x, kernel in zip(inputs, kernels, strict=False)]
        if not should_fold:  # XLA would merge the input gradients into one product, and then copy its slices.
            parts = materialize_gradient(parts)
        return sum((resize(part, size) for part in parts[1:]), parts[0]) + bias

    @nn.nowrap
    def _split_joint_kernel(self, streams: list[jax.Array]) -> tuple[list[jax.Array], jax.Array]:
        """Returns the joint convolution's kernels for F~_R, F~_D and `deeper` (empty if absent), and its bias."""
        params, (rgb_channels, depth_channels) = self.variables["params"]["fuse"], (x.shape[-1] for x in streams)
        return jnp.split(params["kernel"], [rgb_channels, rgb_channels + depth_channels], axis=2), params["bias"]

    @nn.nowrap
    def _fold_residuals(self, streams: list[jax.Array]) -> tuple[list[jax.Array], jax.Array]:
        """Returns equivalent kernels for the unenhanced F_R and F_D. R_1 and R_2 are affine, so they fold in."""
        r_1, r_2 = (self.variables["params"][name] for name in ("rgb_residual", "depth_residual"))
        (w_r, w_d, w_deeper), bias = self._split_joint_kernel(streams)
        kernels = [w_r + r_2["kernel"] @ w_d, w_d + r_1["kernel"] @ w_r, w_deeper]
        return kernels, bias + r_1["bias"] @ w_r + r_2["bias"] @ w_d

    @nn.nowrap
    def _predict_stream_logit(self, x: jax.Array, stream: str) -> jax.Array:
        for i, (features, size) in enumerate(self.adaptation):
            x = relu(self.conv(features, size, name=f"{stream}_adapt{i}")(x))
        return self.logit_layer(f"{stream}_classifier")(x)
