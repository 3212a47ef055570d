"""Converting HDR and wide-gamut pixels to 8-bit sRGB. The HDR formulas are those of ITU-R BT.2100."""

import functools

import cv2
import numpy as np

# The code points of ITU-T H.273, which FFmpeg and HEIF use.
BT2020_PRIMARIES, DCI_P3_PRIMARIES, DISPLAY_P3_PRIMARIES = 9, 11, 12
PQ_TRANSFER, HLG_TRANSFER = 16, 18

# From linear RGB in wider primaries to linear BT.709, with white mapped to white.
GAMUT_MATRICES = {
    BT2020_PRIMARIES: ((1.6605, -0.5876, -0.0729), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1188)),
    DCI_P3_PRIMARIES: ((1.1575, -0.1550, -0.0025), (-0.0415, 1.0456, -0.0041), (-0.0181, -0.0786, 1.0967)),
    DISPLAY_P3_PRIMARIES: ((1.2249, -0.2249, 0.0), (-0.0421, 1.0421, 0.0), (-0.0196, -0.0786, 1.0982)),
}
BT2020_LUMINANCE = np.array([[0.2627, 0.6780, 0.0593]], np.float32)
REFERENCE_WHITE_NITS = 203  # ITU-R BT.2408. Linear values are relative to it.
HLG_PEAK_NITS, HLG_SYSTEM_GAMMA = 1000, 1.2
KNEE = 0.6  # Linear values below it are unchanged by tone mapping.
WHITE_CODE = 255 * 256  # FFmpeg's conversion from YUV to 16 bits does not reach 65535.
STRIP_PIXELS = 2**15  # The intermediate arrays of a strip stay in the CPU's cache.


def needs_conversion(transfer: int, primaries: int) -> bool:
    """Returns whether pixels with these tags are HDR, or have a wider gamut than sRGB."""
    return transfer in (PQ_TRANSFER, HLG_TRANSFER) or primaries in GAMUT_MATRICES


def convert_to_sdr(codes: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """Converts uint16 [H, W, 3] values in 0..`WHITE_CODE` to uint8 with the primaries and the transfer of sRGB."""
    row_count = max(1, STRIP_PIXELS // codes.shape[1])
    strips = (codes[top : top + row_count] for top in range(0, len(codes), row_count))
    return np.concatenate([_convert_strip(strip, transfer, primaries) for strip in strips])


def _convert_strip(codes: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    linear: np.ndarray = cv2.LUT(codes, _make_decoding_table(transfer))
    if transfer == HLG_TRANSFER:  # The OOTF, from scene light to display light.
        gain = cv2.pow(cv2.transform(linear, BT2020_LUMINANCE), HLG_SYSTEM_GAMMA - 1)
        linear *= cv2.merge([gain * (HLG_PEAK_NITS / REFERENCE_WHITE_NITS)] * 3)
    if primaries in GAMUT_MATRICES:
        linear = cv2.transform(linear, np.array(GAMUT_MATRICES[primaries], np.float32))
    if transfer in (PQ_TRANSFER, HLG_TRANSFER):
        # Reinhard's curve maps KNEE..infinity to KNEE..1. One gain for the three channels preserves the hue.
        peak = np.maximum(functools.reduce(np.maximum, cv2.split(linear)), KNEE)
        linear *= cv2.merge([(1 - (1 - KNEE) ** 2 / (peak + (1 - 2 * KNEE))) / peak] * 3)
    levels = cv2.multiply(linear, (65535.0,) * 3, dtype=cv2.CV_16U)  # Saturation clips colours outside the gamut.
    return cv2.LUT(levels, _make_encoding_table())


@functools.cache
def _make_decoding_table(transfer: int) -> np.ndarray:
    """Returns the linear light of each uint16 code value. SDR video is read as sRGB, as the networks' images are."""
    signal = np.minimum(np.arange(2**16) / WHITE_CODE, 1)
    if transfer == PQ_TRANSFER:
        m1, m2, c1, c2, c3 = 2610 / 16384, 2523 / 32, 3424 / 4096, 2413 / 128, 2392 / 128
        power = signal ** (1 / m2)
        linear = 10_000 / REFERENCE_WHITE_NITS * (np.maximum(power - c1, 0) / (c2 - c3 * power)) ** (1 / m1)
    elif transfer == HLG_TRANSFER:
        a, b, c = 0.17883277, 0.28466892, 0.55991073
        linear = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - c) / a) + b) / 12)
    else:
        linear = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    return linear.astype(np.float32)


@functools.cache
def _make_encoding_table() -> np.ndarray:
    """Returns the 8-bit sRGB level of each uint16 linear value."""
    linear = np.linspace(0, 1, 2**16)
    signal = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return np.rint(255 * signal).astype(np.uint8)
