"""The outputs that `predict --save` selects, and their file formats."""

import json
from collections.abc import Iterable

import numpy as np
from PIL import Image

from sod_jax.errors import SodError, make_unknown_name_error
from sod_jax.inference.forward import ATTENTION_PREFIX
from sod_jax.inference.postprocessing.backgrounds import Background
from sod_jax.inference.prediction import Prediction, quantize_to_uint8
from sod_jax.inference.predictor import Predictor
from sod_jax.io import images
from sod_jax.io.arguments import validate_type

KINDS = ("mask", "cutout", "crop", "overlay", "depth", "objects", "points", "attention")
BACKGROUND_KINDS = frozenset({"cutout", "crop"})
AUDIO_KINDS = frozenset({"cutout", "overlay"})  # The others are labels, which must not carry a recording's speech.
GEOMETRY_KINDS = frozenset({"objects", "points"})
SUFFIXES = {"objects": ".json", "points": ".ply"}  # All other kinds are PNG files.


def parse_kinds(save: str | Iterable[str] | None, has_background: bool) -> list[str]:
    """Returns the distinct kinds in `save`: an iterable of names, or names separated by commas."""
    if save is None:
        return ["cutout" if has_background else "mask"]
    validate_type("save", save, Iterable, "a string or an iterable of strings")
    kinds = [name.strip() for name in save.split(",")] if isinstance(save, str) else list(save)
    for kind in kinds or [""]:
        if kind not in KINDS:
            raise make_unknown_name_error("output kind", str(kind), KINDS)
    if has_background and BACKGROUND_KINDS.isdisjoint(kinds):
        raise SodError("background (--background) applies to cutout and crop. Add one of them to save (--save).")
    return list(dict.fromkeys(kinds))


def expand_kinds(kinds: list[str], predictor: Predictor) -> list[str]:
    """Replaces "attention" by one kind per attention module, and rejects kinds that the model cannot produce."""
    if "depth" in kinds and "depth" not in predictor.outputs:
        raise SodError("This model does not predict depth. rgb-small does, from RGB alone.")
    if "attention" not in kinds:
        return kinds
    if not predictor.attention_outputs:
        raise SodError("This model has no attention module. Remove attention from save (--save).")
    return [*(kind for kind in kinds if kind != "attention"), *predictor.attention_outputs]


def is_attention(kind: str) -> bool:
    return kind.startswith(ATTENTION_PREFIX)


def get_network_outputs(kinds: list[str]) -> list[str]:
    """Returns the network outputs that the expanded `kinds` need."""
    return ["saliency", *(kind for kind in kinds if kind == "depth" or is_attention(kind))]


def render_image(prediction: Prediction, kind: str, background: Background | None) -> Image.Image:
    """Returns the image of any expanded kind outside `GEOMETRY_KINDS`."""
    match kind:
        case "mask":
            return prediction.mask()
        case "cutout":
            return prediction.cutout(background)
        case "crop":
            return prediction.crop(background)
        case "overlay":
            return prediction.overlay()
        case "depth":
            assert prediction.depth is not None
            return prediction.make_image(quantize_to_uint8(prediction.depth))
    weights = images.resize(prediction.logits[kind], prediction.shape)
    return prediction.make_image(quantize_to_uint8(weights / (weights.max() or 1)))


def render_file(prediction: Prediction, kind: str, background: Background | None) -> bytes:
    """Returns the content of the output file of one expanded kind."""
    if kind == "objects":
        return (json.dumps(prediction.objects()) + "\n").encode()
    if kind == "points":
        return prediction.points().encode_ply()
    image = render_image(prediction, kind, background)
    return images.encode_png(np.asarray(image), icc_profile=image.info.get("icc_profile"), dpi=image.info.get("dpi"))
