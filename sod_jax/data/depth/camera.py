"""Pinhole intrinsics (fx, fy, cx, cy), in pixels counted from 1: their default, and whether they suit an image."""

from collections.abc import Sequence

import numpy as np

from sod_jax.errors import SodError

FIELD_OF_VIEW = np.radians(58)
MAX_FIELD_OF_VIEW = np.radians(160)
# Limits on the principal point's distance from the image's centre, as a fraction of the side. A crop often moves it
# along one axis, whereas intrinsics of another resolution or orientation move it along both.
MAX_OFFSET_ON_ONE_AXIS = 0.4
MAX_OFFSET_ON_BOTH_AXES = 0.1


def get_default_intrinsics(height: int, width: int) -> tuple[float, ...]:
    """Returns (fx, fy, cx, cy) of a centred camera whose `FIELD_OF_VIEW` spans the longer side."""
    focal_length = max(height, width) / 2 / np.tan(FIELD_OF_VIEW / 2)
    return focal_length, focal_length, (width + 1) / 2, (height + 1) / 2


def validate_intrinsics(intrinsics: Sequence[float], image_shape: tuple[int, ...], depth_name: str) -> None:
    """Raises `SodError` if `intrinsics`, given for the depth map `depth_name`, cannot be those of its image."""
    height, width = image_shape[:2]
    sides = np.array([width, height])
    offsets = np.abs((np.array(intrinsics[2:]) - 0.5) / sides - 0.5)
    field_of_view = 2 * np.arctan(sides / 2 / intrinsics[:2]).max()
    if offsets.max() > MAX_OFFSET_ON_ONE_AXIS or offsets.min() > MAX_OFFSET_ON_BOTH_AXES:
        problem = f"the principal point CX,CY is far from its centre, {(width + 1) / 2:g},{(height + 1) / 2:g}"
    elif field_of_view > MAX_FIELD_OF_VIEW:
        problem = f"the focal lengths FX,FY give a field of view of {np.degrees(field_of_view):.0f} degrees"
    else:
        return
    raise SodError(
        f"{depth_name} has the intrinsics (--intrinsics) {','.join(f'{value:g}' for value in intrinsics)}, which "
        f"cannot be those of its {width}x{height} image: {problem}. Give FX,FY,CX,CY in this image's pixels. If it "
        "was resized after calibration, multiply FX and CX by the ratio of the widths, and FY and CY by that of the "
        "heights."
    )
