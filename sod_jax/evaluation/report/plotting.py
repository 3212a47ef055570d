"""Rendering a Matplotlib figure to files, with users' names as literal text."""

import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure

# Matplotlib's own font lacks Chinese, Japanese and Korean.
FONTS = ("DejaVu Sans", "Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Zen Hei", "PingFang SC", "Microsoft YaHei")


def render_figure(make_figure: Callable[[], Figure], formats: Sequence[str], dpi: int = 150) -> dict[str, bytes]:
    """Calls `make_figure` under the report's style, and returns the file content in each of `formats`."""
    installed_fonts = font_manager.get_font_names()
    style: Any = {
        "font.family": [font for font in FONTS if font in installed_fonts],
        "text.parse_math": False,
        "pdf.fonttype": 42,  # Publishers reject Type 3 fonts.
        "svg.fonttype": "none",
    }
    contents = {}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = make_figure()
        for file_format in formats:
            figure.savefig(file := io.BytesIO(), format=file_format, dpi=dpi)
            figure.set_layout_engine("none")  # The first layout is reused.
            contents[file_format] = file.getvalue()
    return contents
