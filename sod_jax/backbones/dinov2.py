"""DINOv2 as a feature pyramid."""

from typing import Any

import flax.linen as nn
import jax

from sod_jax.arithmetic import ceil_div
from sod_jax.backbones import vit
from sod_jax.backbones.base import Backbone, FeaturesWithContext, LevelOutput, StateDict
from sod_jax.backbones.registry import register_backbone_family
from sod_jax.nn import max_pool, pixel_shuffle, resize, scale_channels
from sod_jax.nn.lora import LORA_PARAM_NAMES

TRANSFORMER = "vit"  # The name of the pretrained submodule.
WIDTHS = {2: 16, 3: 32, 4: 64, 5: 128}
BLOCK_OUTPUTS_BY_LEVEL = {3: slice(0, 2), 4: slice(1, 4), 5: slice(2, 4)}


def is_frozen(path: tuple[str, ...]) -> bool:
    """Returns whether a parameter of `DINOv2` is frozen: all of the transformer's are, except for the adapters."""
    return path[0] == TRANSFORMER and path[-1] not in LORA_PARAM_NAMES


# The weights are pinned because an adapter is valid only for the exact weights that it was trained on.
@register_backbone_family(
    {
        "dinov2-small": {
            "repository": "facebook/dinov2-small",
            "revision": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
            "sha256": "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
        },
        "dinov2-base": {
            "features": 768,
            "heads": 12,
            "repository": "facebook/dinov2-base",
            "revision": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
            "sha256": "d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
        },
    },
    is_frozen=is_frozen,
)
class DINOv2(Backbone):
    """DINOv2 (Oquab et al., 2023) with low-rank adapters, as a feature pyramid.

    Levels 3 to 5 are the tokens of intermediate blocks, projected and rearranged into pixels. Convolutions on the
    image supply finer detail than a patch has: they compute level 2 and a residual of level 3. Level 6 is level 5,
    max-pooled. The transformer's input is resized to 14/16, so that one token corresponds to 16x16 pixels.

    Attributes:
        features: The transformer's width.
        heads: The number of attention heads.
        rank: The rank of the adapters; 0 disables them.
    """

    features: int = 384
    heads: int = 6
    rank: int = 16

    unused_tensors = r"embeddings\.mask_token"

    @nn.nowrap
    def level(self, level: int, x: Any) -> LevelOutput:
        if level == 2:
            return self._compute_stem(x)
        if level == 6:
            return max_pool(x.features)
        detail, *tokens = x.context
        return x._replace(features=self._project_tokens(level, tokens[BLOCK_OUTPUTS_BY_LEVEL[level]], detail))

    @nn.nowrap
    def _compute_stem(self, image: jax.Array) -> FeaturesWithContext:
        """Level 2 runs the whole transformer, so that SynergyNet's two branches share it."""
        features = self.heads * scale_channels(self.features // self.heads, self.width)
        transformer = vit.ViT(features, self.heads, self.rank, name=TRANSFORMER, **self.dtypes)
        tokens = transformer(resize(image, [ceil_div(side, 16) * vit.PATCH for side in image.shape[1:3]]))
        detail = nn.relu(self.conv(scale_channels(WIDTHS[2], self.width), 4, stride=2, name="detail2")(image))
        return FeaturesWithContext(detail, (detail, *tokens))

    @nn.nowrap
    def _project_tokens(self, level: int, tokens: list[jax.Array], detail: jax.Array) -> jax.Array:
        features, factor = scale_channels(WIDTHS[level], self.width), 2 ** (5 - level)
        project = self.linear(factor**2 * features, name=f"project{level}", gain=0.2)
        size = [side // 2 ** (level - 2) for side in detail.shape[1:3]]
        x = resize(pixel_shuffle(project(tokens), factor), size)
        if level == 3:
            x += self.linear(features, 4, stride=2, name="detail3")(detail)
        return nn.relu(x)

    @nn.nowrap
    def convert_weights(self, layer: str, state_dict: StateDict) -> dict[str, Any]:
        return vit.convert_weights(state_dict) if layer == TRANSFORMER else {}

    @nn.nowrap
    def get_tensor_level(self, name: str) -> int:
        return 2
