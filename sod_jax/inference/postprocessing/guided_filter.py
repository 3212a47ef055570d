"""The colour guided filter (He, Sun and Tang, "Guided Image Filtering", ECCV 2010)."""

from collections.abc import Sequence

import cv2
import numpy as np


class GuidedFilter:
    """Fits a map, in each window, as an affine function of the guide's colour.

    Args:
        guide: Float32 [H, W, 3] in 0..1.
        radius: The radius of the square window, in pixels.
        epsilon: The ridge penalty. Colour variances below it count as noise.
    """

    def __init__(self, guide: np.ndarray, radius: int, epsilon: float) -> None:
        self._window = (2 * radius + 1, 2 * radius + 1)
        self._channels = cv2.split(guide)
        self._means = [self._average(channel) for channel in self._channels]
        rr, gg, bb = (self._covariance(index, index) + epsilon for index in range(3))
        rg, rb, gb = self._covariance(0, 1), self._covariance(0, 2), self._covariance(1, 2)
        # The LDL factors of each 3x3 covariance. Cofactors would cancel in float32 where the channels are equal.
        l10, l20 = rg / rr, rb / rr
        d1 = gg - l10 * rg
        l21 = (gb - l20 * rg) / d1
        self._lower, self._diagonal = (l10, l20, l21), (rr, d1, bb - l20 * rb - l21 * l21 * d1)

    def fit_coefficients(self, values: np.ndarray) -> list[np.ndarray]:
        """Returns four maps, the red, green and blue slopes and the offset, which approximate float32 `values`."""
        mean = self._average(values)
        red, green, blue = (
            self._average(channel * values) - channel_mean * mean
            for channel, channel_mean in zip(self._channels, self._means, strict=True)
        )
        (l10, l20, l21), (d0, d1, d2) = self._lower, self._diagonal
        green -= l10 * red
        blue = (blue - l20 * red - l21 * green) / d2
        green = green / d1 - l21 * blue
        red = red / d0 - l10 * green - l20 * blue
        offset = mean - red * self._means[0] - green * self._means[1] - blue * self._means[2]
        return [self._average(coefficient) for coefficient in (red, green, blue, offset)]

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Returns `values` smoothed within regions of similar colour."""
        return apply_coefficients(self.fit_coefficients(values), self._channels)

    def _average(self, values: np.ndarray) -> np.ndarray:
        return cv2.blur(values, self._window)

    def _covariance(self, first: int, second: int) -> np.ndarray:
        return self._average(self._channels[first] * self._channels[second]) - self._means[first] * self._means[second]


def apply_coefficients(coefficients: Sequence[np.ndarray], channels: Sequence[np.ndarray]) -> np.ndarray:
    """Evaluates the affine functions of `GuidedFilter.fit_coefficients` at a guide's three channels."""
    red, green, blue, offset = coefficients
    return red * channels[0] + green * channels[1] + blue * channels[2] + offset
