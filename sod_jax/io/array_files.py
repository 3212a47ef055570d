"""Reading measurements from image, `.npy` and `.mat` files, at full precision."""

import io
import os

import numpy as np
from PIL import Image

from sod_jax.errors import SodError, format_list
from sod_jax.io import images
from sod_jax.io.files import ARRAY_SUFFIXES, File
from sod_jax.io.samples import read_samples


def read_array(source: images.Source) -> np.ndarray:
    """Returns the values of a file, a PIL image or an array, in the type that they are stored in."""
    with images.wrap_decode_errors(source):
        file = File.from_path(source) if isinstance(source, str | os.PathLike) else source
        if isinstance(file, File) and file.suffix in ARRAY_SUFFIXES:
            return _read_mat(file) if file.suffix == ".mat" else _read_npy(file)
        return read_samples(source) if isinstance(file, File | Image.Image | bytes) else np.asarray(source)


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
            raise SodError(f"{file} must hold exactly one matrix, but it holds: {format_list(shapes)}.")
        [(name, shape)] = shapes.items()
        _validate_size(shape, file)
        return scipy.io.loadmat(content, variable_names=[name], mat_dtype=True)[name]
    except (scipy.io.matlab.MatReadError, NotImplementedError, IndexError, TypeError) as error:
        raise SodError(f"{file} cannot be read ({error}). Save it again with MATLAB's -v7, or as .npy.") from None


def _validate_size(shape: tuple[int, ...], file: File) -> None:
    images.validate_pixel_count(float(np.prod(sorted(shape)[-2:], dtype=float)), file)
