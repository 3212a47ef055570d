"""Reading the one channel of a depth map."""

import numpy as np

from sod_jax.errors import SodError
from sod_jax.io import images
from sod_jax.io.array_files import read_array
from sod_jax.io.samples import CHROMA_TOLERANCE, split_brightness_and_chroma


def read_raw_depth(source: images.Source) -> np.ndarray:
    """Returns a depth map's values [H, W], in the type that they are stored in."""
    return _select_channel(read_array(source), images.describe_source(source))


def _select_channel(raw: np.ndarray, name: str) -> np.ndarray:
    if raw.ndim == 3 and raw.shape[0] == 1 and raw.shape[-1] > 4:
        raw = raw[0]
    if raw.dtype.kind not in "biuf" or not raw.size or not (raw.ndim == 2 or (raw.ndim == 3 and raw.shape[-1] <= 4)):
        raise SodError(f"{name} is not a depth map: it holds {raw.dtype} values of shape {list(raw.shape)}.")
    if raw.ndim == 2:
        return raw
    if raw.shape[-1] < 3:
        return raw[..., 0]
    _, chroma = split_brightness_and_chroma(np.nan_to_num(raw[::3, ::3].astype(np.float32)))
    if np.mean(chroma > (CHROMA_TOLERANCE if raw.dtype == np.uint8 else 0)) > 0.01:
        raise SodError(
            f"{name} is coloured, as by a colour map, so its depth cannot be recovered. Use the one-channel "
            "original. If it is an HHA image, pass it as hha (--hha), or keep it in a directory named HHA."
        )
    return raw[..., 1]
