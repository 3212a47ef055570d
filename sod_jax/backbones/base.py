"""The base class of backbones."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np

from sod_jax.nn import Layer

type Pyramid = dict[int, jax.Array]  # Feature maps by level.


class FeaturesWithContext(NamedTuple):
    """A level's feature map, and other arrays that later levels read, such as a transformer's tokens."""

    features: jax.Array
    context: tuple[jax.Array, ...]


type LevelOutput = jax.Array | FeaturesWithContext


class Backbone(Layer):
    """A feature extractor divided into levels 2 to 6, at strides 2 to 32.

    Level 2 reads the image and each later level reads the output of the previous one, so several instances can
    continue from one shared level 2, as in SynergyNet. A subclass defines `level`, and `convert_weights` if it has
    pretrained weights.

    Attributes:
        first: The first level that this instance computes.
        last: The last level that this instance computes.
        width: A factor on every channel count. Pretrained weights need 1.
        registry_name: The name in `BACKBONES`. `make_backbone` sets it.
        frozen: Whether the trainer leaves all parameters unchanged. `make_backbone` sets it.
    """

    first: int = 2
    last: int = 5
    width: float = 1.0
    registry_name: str = dataclasses.field(default="", kw_only=True)
    frozen: bool = dataclasses.field(default=False, kw_only=True)

    def __call__(self, x: LevelOutput) -> Pyramid:
        """Computes the feature maps.

        Args:
            x: Normalised images [B, H, W, 3] if `first` is 2, or else the output of level `first - 1`.

        Returns:
            The feature maps of levels `first` to `last`.
        """
        return {
            level: output.features if isinstance(output, FeaturesWithContext) else output
            for level, output in self.compute_levels(x).items()
        }

    @nn.compact
    def compute_levels(self, x: LevelOutput) -> dict[int, LevelOutput]:
        """Like `__call__`, but returns each level's complete output, from which another instance can continue."""
        outputs = {}
        for level in range(self.first, self.last + 1):
            x = outputs[level] = self.level(level, x)
        return outputs

    def level(self, level: int, x: Any) -> LevelOutput:
        """Computes one level. Decorate an override with `nn.nowrap`, so that it can define submodules inline.

        Args:
            level: The level to compute, from 2 to 6.
            x: The images for level 2, or else what this method returned for the previous level.

        Returns:
            The feature map, alone or with context for later levels.
        """
        raise NotImplementedError

    @nn.nowrap
    def convert_weights(self, layer: str, state_dict: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """Converts the pretrained parameters of one submodule.

        Args:
            layer: The name of a direct submodule.
            state_dict: The tensors of the weights file, by name.

        Returns:
            The submodule's parameters. Any that are omitted keep their initial values.
        """
        raise NotImplementedError

    @nn.nowrap
    def get_tensor_level(self, name: str) -> int | None:
        """Returns the level that a tensor of a weights file belongs to, or None if it has none.

        A file is rejected if `convert_weights` does not read all tensors of the levels in use.

        Args:
            name: The tensor's name, which may be that of a deeper variant of the architecture.
        """
        return None


def to_hwio(weight: np.ndarray) -> np.ndarray:
    """Transposes a PyTorch convolution weight [out, in, H, W] to a Flax kernel [H, W, in, out]."""
    return weight.transpose(2, 3, 1, 0)
