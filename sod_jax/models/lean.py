"""LeanNet, the network of the shipped models: SynergyNet's two tasks on one backbone, and PCANet's fusion for depth."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from sod_jax.backbones import Pyramid
from sod_jax.errors import make_unknown_name_error
from sod_jax.models.base import NetworkModule
from sod_jax.nn import FAM, CAFuse, Layer, NonLocalAttention, pixel_shuffle, resize
from sod_jax.nn.edge_refinement import EdgeRefinement

DEPTH_MODES = ("predicted", "input", "none")
MAX_DEPTH_SIZE = 176  # The depth stream's input size is capped, so weights trained on small inputs suit large ones.


class LeanOutput(NamedTuple):
    """Float32 logits."""

    saliency: jax.Array  # [B, H, W, 1]
    coarse: jax.Array  # Saliency from levels 5 and 4 alone, [B, H / 8, W / 8, 1].
    depth: jax.Array | None  # [B, H / 4, W / 4, 1]; after a sigmoid, near is 1.
    sides: list[jax.Array]  # The three heads of each CA-Fuse module, at its level's size.

    def maps(self) -> dict[str, jax.Array]:
        """Returns the logits of every output, by name."""
        return {"saliency": self.saliency} | ({} if self.depth is None else {"depth": self.depth})


class TopDown(Layer):
    """A decoder from level 5 down to level `last`, in which each level keeps the width that it has in `f`."""

    last: int
    attention: bool = False

    @nn.compact
    def __call__(self, f: Pyramid) -> Pyramid:
        x = f[5]
        if self.attention:  # SynergyNet's Eq. 3.
            x = NonLocalAttention(max(x.shape[-1] // 2, 1), name="attention", **self.dtypes)(x)
            x = FAM(name="fam", **self.dtypes)(x)
        else:
            x = nn.relu(self.conv(x.shape[-1], name="fuse5")(x))
        u = {5: x}
        for level in range(4, self.last - 1, -1):
            features = f[level].shape[-1]
            upsampled = resize(self.linear(features, name=f"narrow{level}")(u[level + 1]), f[level].shape[1:3])
            u[level] = nn.relu(self.conv(features, 3, name=f"fuse{level}", gain=1.0)(upsampled + f[level]))
            if level < 4:  # Sharp edges need a second layer, which is cheap at these widths.
                u[level] += nn.relu(self.conv(features, 3, name=f"refine{level}", gain=0.5)(u[level]))
        return u


class DepthFusion(Layer):
    """A small depth stream, and CA-Fuse with it at levels 5 to 3. It starts as the identity on the RGB pyramid."""

    @nn.compact
    def __call__(self, f: Pyramid, depth: jax.Array) -> tuple[Pyramid, list[jax.Array]]:
        f_d, x = {}, resize(depth, [min(side, MAX_DEPTH_SIZE) for side in depth.shape[1:3]])
        for level in (2, 3, 4, 5):
            features = f[level].shape[-1]
            x = nn.relu(self.conv(features, 4, stride=2, name=f"down{level}")(x))
            if level >= 4:
                x += nn.relu(self.conv(features, 3, name=f"conv{level}", gain=0.5)(x))
            f_d[level] = resize(x, f[level].shape[1:3])
        f_d[5] = nn.relu(FAM(name="fam", **self.dtypes)(f_d[5]))

        f, sides, selected = dict(f), [], None
        for level in (5, 4, 3):
            features = f[level].shape[-1]
            half = max(features // 2, 1)
            fused = CAFuse(adaptation=((half, 1),), name=f"fuse{level}", **self.dtypes)(f[level], f_d[level], selected)
            if level > 3:
                selected = nn.relu(self.conv(half, name=f"transition{level}")(fused.features))
            f[level] += self.linear(features, name=f"complement{level}", gain=0.0)(fused.features)
            sides += [logit for logit in fused[1:] if logit is not None]
        return f, sides


class LeanNet(NetworkModule):
    """Saliency from normalised RGB images [B, H, W, 3].

    Attributes:
        backbone: A name for `sod_jax.backbones.make_backbone`.
        width: A factor on every channel count.
        depth: "predicted" for a second output, "input" for a second argument [B, H, W, 3], or "none".
        modality: What that second argument is, such as "thermal".
        refine_edges: Whether a guided filter and two further layers align the saliency with the image's edges.
    """

    backbone: str = "dinov2-small"
    width: float = 1.0
    depth: str = "predicted"
    modality: str = "depth"
    refine_edges: bool = False

    def __post_init__(self) -> None:
        if self.depth not in DEPTH_MODES:
            raise make_unknown_name_error("use of depth", self.depth, DEPTH_MODES)
        super().__post_init__()

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the arguments, as a batch has them."""
        return ("image", self.modality) if self.depth == "input" else ("image",)

    @property
    def outputs(self) -> tuple[str, ...]:
        """The keys of the result's `maps()`."""
        return ("saliency", "depth") if self.depth == "predicted" else ("saliency",)

    @nn.compact
    def __call__(self, rgb: jax.Array, depth: jax.Array | None = None) -> LeanOutput:
        if (depth is not None) != (self.depth == "input"):
            raise TypeError(f"LeanNet(depth={self.depth!r}) takes the arguments {self.inputs}.")
        f = self.encode(self.backbone, rgb, width=self.width, name="trunk")
        f, sides = (f, []) if depth is None else DepthFusion(name="fusion", **self.dtypes)(f, depth)
        u_s = TopDown(2, attention=True, name="saliency_decoder", **self.dtypes)(f)

        coarse = self._add_levels(None, u_s, (5, 4), "saliency")
        fine = self._add_levels(coarse, u_s, (3,), "saliency")
        edges = pixel_shuffle(self.linear(4, name="saliency_head2", gain=1e-3)(u_s[2]).astype(jnp.float32), 2)
        saliency = resize(fine, rgb.shape[1:3]) + resize(edges, rgb.shape[1:3])
        if self.refine_edges:
            saliency = EdgeRefinement(name="edge_refinement", **self.dtypes)(rgb, saliency, u_s[2])
        if self.depth != "predicted":
            return LeanOutput(saliency, coarse, None, sides)

        u_d = TopDown(4, name="depth_decoder", **self.dtypes)(f) | {3: u_s[3]}
        return LeanOutput(saliency, coarse, self._add_levels(None, u_d, (5, 4, 3), "depth"), sides)

    @nn.nowrap
    def _add_levels(self, total: jax.Array | None, u: Pyramid, levels: tuple[int, ...], task: str) -> jax.Array:
        """Adds each level's logit to `total`, at that level's size."""
        for level in levels:
            logit = self.logit_layer(f"{task}_head{level}")(u[level])
            total = logit if total is None else logit + resize(total, logit.shape[1:3])
        assert total is not None
        return total
