"""The base class of backbones."""

import dataclasses
import itertools
import re
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import unflatten_dict

from sod_jax.errors import SodError
from sod_jax.nn import Layer, scale_channels

type Pyramid = dict[int, jax.Array]  # Feature maps by level.
type StateDict = Mapping[str, np.ndarray]  # A PyTorch checkpoint's tensors by name.
type PixelStatistics = tuple[tuple[float, ...], tuple[float, ...]]  # Channel means and deviations, in 0..1.

IMAGENET_STATISTICS = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
STEM_NAME, STEM_WIDTH = "generic_stem", 16  # Level 2 of an architecture that starts at stride 4.


class LevelShape(NamedTuple):
    stride: int
    width: int


class FeaturesWithContext(NamedTuple):
    """A level's feature map, and other arrays that later levels read, such as a transformer's tokens."""

    features: jax.Array
    context: tuple[jax.Array, ...]


type LevelOutput = jax.Array | FeaturesWithContext


class Backbone(Layer):
    r"""A feature extractor divided into levels 2 to 6, at strides 2 to 32.

    Level 2 reads the image and each later level reads the output of the previous one, so several instances can
    continue from one shared level 2, as in SynergyNet. A subclass defines `level`, and `checkpoint_keys` or
    `convert_weights` if it has pretrained weights.

    Attributes:
        first: The first level that this instance computes.
        last: The last level that this instance computes.
        width: A factor on every channel count. Pretrained weights need 1.
        registry_name: The name in `BACKBONES`. `make_backbone` sets it.
        frozen: Whether the trainer leaves all parameters unchanged. `make_backbone` sets it.
        pixel_statistics: The channel means and deviations, in 0..1, that its weights expect. Its input is always
            normalised with ImageNet's, and is converted.
        drop_path_rate: Stochastic depth: the probability that training skips the last residual block for an image. It
            falls linearly to 0 at the first block. None selects the family's default.
        first_level: A class attribute: 3 if the architecture starts at stride 4. Its level 3 then reads the image,
            and level 2 is one small convolution without pretrained weights.
        checkpoint_keys: A class attribute. For each regular expression of a PyTorch layer's name, the path of its Flax
            layer, as in `{r"stages\.(\d)\.conv": r"stage\1/conv"}`. A tensor that is no "weight" or "bias" is matched
            by its whole name, and copied unchanged.
        unused_tensors: A class attribute: a regular expression for the start of the names of tensors to skip, such as
            the classifier's. If it is set, a file must supply every parameter of a layer that it supplies any of.
    """

    first: int = 2
    last: int = 5
    width: float = 1.0
    registry_name: str = dataclasses.field(default="", kw_only=True)
    frozen: bool = dataclasses.field(default=False, kw_only=True)
    pixel_statistics: PixelStatistics = dataclasses.field(default=IMAGENET_STATISTICS, kw_only=True)
    drop_path_rate: float | None = dataclasses.field(default=None, kw_only=True)

    first_level: ClassVar[int] = 2
    checkpoint_keys: ClassVar[Mapping[str, str]] = {}
    unused_tensors: ClassVar[str] = ""
    default_drop_path_rate: ClassVar[float] = 0.0

    @property
    def is_training(self) -> bool:
        """Whether a level is to use batch statistics and random layers: there is a "dropout" RNG, and it is not frozen.

        The trainer supplies that stream in training alone.
        """
        return not self.frozen and self.has_rng("dropout")

    @nn.nowrap
    def get_drop_rate(self, block_index: int, block_count: int) -> float:
        """Returns the rate for `sod_jax.nn.drop_path` in one of all residual blocks. It is 0 unless `is_training`."""
        rate = self.default_drop_path_rate if self.drop_path_rate is None else self.drop_path_rate
        if not (isinstance(rate, int | float) and 0 <= rate < 1):
            raise SodError(f"drop_path_rate={rate!r} must be at least 0 and less than 1.")
        return rate * block_index / max(block_count - 1, 1) if self.is_training else 0.0

    def __call__(self, x: LevelOutput) -> Pyramid:
        """Computes the feature maps.

        Args:
            x: Normalised images [B, H, W, 3] if `first` is at most `first_level`, or the output of level `first - 1`.

        Returns:
            The feature maps of levels `first` to `last`.
        """
        return {
            level: output.features if isinstance(output, FeaturesWithContext) else output
            for level, output in self.compute_levels(x).items()
        }

    @nn.compact
    def compute_levels(self, x: Any) -> dict[int, LevelOutput]:
        """Like `__call__`, but returns each level's complete output, from which another instance can continue."""
        outputs: dict[int, LevelOutput] = {}
        if self.first <= self.first_level and not isinstance(x, FeaturesWithContext):
            x = self._convert_normalization(x)
        for level in range(self.first, self.last + 1):
            if level < self.first_level:
                stem = self.conv(scale_channels(STEM_WIDTH, self.width), 4, stride=2, name=STEM_NAME)
                x = outputs[level] = FeaturesWithContext(nn.relu(stem(x)), (x,))
            else:
                is_after_stem = level == self.first_level > 2 and isinstance(x, FeaturesWithContext)
                x = outputs[level] = self.level(level, x.context[0] if is_after_stem else x)
        return outputs

    @nn.nowrap
    def normalize_features(self, pyramid: Pyramid) -> Pyramid:
        """Returns this backbone's feature maps at a scale that suits a decoder without norms. Most are unchanged."""
        return pyramid

    @nn.nowrap
    def describe_levels(self) -> dict[int, LevelShape]:
        """Returns the stride and the channel count of levels 2 to `last`, by tracing the module."""
        module, image = self.clone(first=2, parent=None), jax.ShapeDtypeStruct((1, 64, 64, 3), np.float32)
        pyramid, _ = jax.eval_shape(module.init_with_output, jax.random.key(0), image)
        return {level: LevelShape(64 // x.shape[1], x.shape[-1]) for level, x in pyramid.items()}

    @nn.nowrap
    def _convert_normalization(self, images: jax.Array) -> jax.Array:
        if self.pixel_statistics == IMAGENET_STATISTICS:
            return images
        (input_mean, input_std), (mean, std) = np.float32([IMAGENET_STATISTICS, self.pixel_statistics])
        return images * (input_std / std) + (input_mean - mean) / std

    def level(self, level: int, x: Any) -> LevelOutput:
        """Computes one level. Decorate an override with `nn.nowrap`, so that it can define submodules inline.

        Args:
            level: The level to compute, from `first_level` to 6.
            x: The images for `first_level`, or else what this method returned for the previous level.

        Returns:
            The feature map, alone or with context for later levels.
        """
        raise NotImplementedError

    @nn.nowrap
    def standardize_checkpoint(self, state_dict: StateDict) -> StateDict:
        """Returns a file's tensors with the names that `convert_weights` reads, if other code names them otherwise."""
        return state_dict

    @nn.nowrap
    def convert_weights(self, layer: str, state_dict: StateDict) -> dict[str, Any]:
        """Converts the pretrained parameters of one submodule.

        Args:
            layer: The name of a direct submodule.
            state_dict: The tensors of the weights file, by name.

        Returns:
            The submodule's parameters. Any that are omitted keep their initial values. By default they are the
            weights and biases of the convolutions, dense layers and norms in `checkpoint_keys`.
        """
        if not self.checkpoint_keys:
            raise NotImplementedError(f"{type(self).__name__} defines neither checkpoint_keys nor convert_weights.")
        params = {}
        for key, (pattern, template) in itertools.product(state_dict, self.checkpoint_keys.items()):
            name, _, part = key.rpartition(".")
            is_layer = part in ("weight", "bias")
            if match := re.fullmatch(pattern, name if is_layer else key):
                submodule, *path = match.expand(template).split("/")
                if submodule == layer and is_layer:
                    parameter, value = _convert_tensor(part, state_dict[key])
                    params[*path, parameter] = value
                elif submodule == layer:
                    params[*path,] = state_dict[key]
        if not params:
            raise KeyError(f"for the layer {layer}")
        return unflatten_dict(params)

    @nn.nowrap
    def get_tensor_level(self, name: str) -> int | None:
        """Returns the level that a tensor of a weights file belongs to, or None if it has none.

        A file is rejected if `convert_weights` does not read all tensors of the levels in use.

        Args:
            name: The tensor's name, which may be that of a deeper variant of the architecture.
        """
        return None


def _convert_tensor(part: str, value: np.ndarray) -> tuple[str, np.ndarray]:
    """Returns the Flax name and layout of a PyTorch layer's "weight" or "bias"."""
    if part == "bias" or value.ndim == 1:
        return "bias" if part == "bias" else "scale", value
    return "kernel", to_hwio(value) if value.ndim == 4 else value.T


def to_hwio(weight: np.ndarray) -> np.ndarray:
    """Transposes a PyTorch convolution weight [out, in, H, W] to a Flax kernel [H, W, in, out]."""
    return weight.transpose(2, 3, 1, 0)


def fold_batch_norm(state_dict: StateDict, conv: str, norm: str, epsilon: float = 1e-5) -> dict[str, np.ndarray]:
    """Returns the parameters of one convolution that equals the bias-free `conv` and then the frozen `norm`."""
    scale = state_dict[f"{norm}.weight"] / np.sqrt(state_dict[f"{norm}.running_var"] + epsilon)
    bias = state_dict[f"{norm}.bias"] - state_dict[f"{norm}.running_mean"] * scale
    return {"kernel": to_hwio(state_dict[f"{conv}.weight"]) * scale, "bias": bias}


def rename_tensors(state_dict: StateDict, substitutions: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Applies `re.sub` with each pattern and replacement, in order, to every name."""
    renamed = dict(state_dict)
    for pattern, replacement in substitutions.items():
        renamed = {re.sub(pattern, replacement, name): tensor for name, tensor in renamed.items()}
    return renamed
