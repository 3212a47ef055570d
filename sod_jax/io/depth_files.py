"""Reading depth from image, `.npy` and `.mat` files, at full precision."""

import io
import os

import numpy as np
from PIL import Image

from sod_jax.errors import SodError, format_list
from sod_jax.io import images
from sod_jax.io.files import ARRAY_SUFFIXES, File
from sod_jax.io.samples import CHROMA_TOLERANCE, read_samples, split_brightness_and_chroma


def read_raw_depth(source: images.Source) -> np.ndarray:
    """Returns a depth map's values [H, W], in the type that they are stored in."""
    with images.wrap_decode_errors(source):
        file = File.from_path(source) if isinstance(source, str | os.PathLike) else source
        if isinstance(file, File) and file.suffix in ARRAY_SUFFIXES:
            raw = _read_mat(file) if file.suffix == ".mat" else _read_npy(file)
        else:
            raw = read_samples(source) if isinstance(file, File | Image.Image | bytes) else np.asarray(source)
    return _select_channel(raw, images.describe_source(source))


def _read_npy(file: File) -> np.ndarray:
    with file.open() as stream:
        version = np.lib.format.read_magic(stream)
        read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        _validate_size(read_header(stream)[0], file)
        stream.seek(0)
        return np.load(stream)


def _read_mat(file: File) -> np.ndarray:
    import scipy.io  # Slow to import, and rarely needed.

    with file.open() as stream:
        content = io.BytesIO(stream.read())
    try:
        shapes = {name: shape for name, shape, _ in scipy.io.whosmat(content) if len(shape) > 1 and min(shape[:2]) > 4}
        if len(shapes) != 1:
            raise SodError(f"{file} must hold exactly one depth matrix, but it holds: {format_list(shapes)}.")
        [(name, shape)] = shapes.items()
        _validate_size(shape, file)
        return scipy.io.loadmat(content, variable_names=[name], mat_dtype=True)[name]
    except (scipy.io.matlab.MatReadError, NotImplementedError, IndexError, TypeError) as error:
        raise SodError(f"{file} cannot be read ({error}). Save it again with MATLAB's -v7, or as .npy.") from None


def _validate_size(shape: tuple[int, ...], file: File) -> None:
    images.validate_pixel_count(float(np.prod(sorted(shape)[-2:], dtype=float)), file)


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
