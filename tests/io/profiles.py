"""ICC profiles for tests, and the colour conversions that they describe."""

import struct

import numpy as np
from PIL import ImageCms

D50 = (0.9642, 1.0, 0.8249)
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def encode_fixed_point(*values):
    return struct.pack(f">{len(values)}i", *(round(65536 * value) for value in values))


def make_profile(color_space, tags, connection_space=b"XYZ "):
    """Returns a version 4 input profile with the given tag contents."""
    table, data = struct.pack(">I", len(tags)), b""
    for name, content in tags.items():
        table += struct.pack(">4sII", name, 132 + 12 * len(tags) + len(data), len(content))
        data += content
    header = struct.pack(">I4xI4s4s4s", 128 + len(table + data), 4 << 24, b"scnr", color_space, connection_space)
    header += bytes(12) + b"acsp" + bytes(28) + encode_fixed_point(*D50)
    return header.ljust(128, b"\0") + table + data


def make_xyz_tag(*xyz):
    return b"XYZ " + bytes(4) + encode_fixed_point(*xyz)


SRGB_CURVE = b"para" + struct.pack(">4xH2x", 3) + encode_fixed_point(2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
DISPLAY_P3 = make_profile(
    b"RGB ",
    {
        b"wtpt": make_xyz_tag(*D50),
        b"rXYZ": make_xyz_tag(0.5151, 0.2412, -0.0011),
        b"gXYZ": make_xyz_tag(0.2920, 0.6922, 0.0419),
        b"bXYZ": make_xyz_tag(0.1571, 0.0666, 0.7841),
        **dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), SRGB_CURVE),
    },
)
LINEAR_GREY = make_profile(b"GRAY", {b"wtpt": make_xyz_tag(*D50), b"kTRC": b"curv" + bytes(8)})
# A lookup table in which only the black ink has an effect: L* is 100 without it, and 0 with it.
BLACK_INK_TABLE = (
    struct.pack(">4s4x3Bx", b"mft1", 4, 3, 2)
    + encode_fixed_point(*np.eye(3).ravel())
    + bytes(range(256)) * 4
    + bytes([255, 128, 128, 0, 128, 128]) * 8
    + bytes(range(256)) * 3
)
BLACK_INK_CMYK = make_profile(b"CMYK", {b"wtpt": make_xyz_tag(*D50), b"A2B0": BLACK_INK_TABLE}, b"Lab ")


def encode_srgb(linear):
    linear = np.clip(linear, 0, 1)
    return 255 * np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def convert_p3_to_srgb(image):
    linear = np.where(image <= 10, image / 255 / 12.92, ((image / 255 + 0.055) / 1.055) ** 2.4)
    return encode_srgb(linear @ np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]]).T)
