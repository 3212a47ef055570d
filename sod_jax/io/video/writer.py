"""Encoding frames with the timing and the audio of the video that they derive from."""

import contextlib
import heapq
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from sod_jax.io.video.audio import add_audio_streams
from sod_jax.io.video.color import BT709, FULL_RANGE, LIMITED_RANGE
from sod_jax.io.video.container import get_packet_time
from sod_jax.io.video.formats import VIDEO_FORMATS
from sod_jax.io.video.reader import FrameInfo, Video


@contextlib.contextmanager
def _convert_to_os_error() -> Iterator[None]:
    import av

    try:
        yield
    except av.FFmpegError as error:
        raise OSError(error.errno, error.strerror) from None


class VideoWriter(contextlib.AbstractContextManager["VideoWriter"]):
    """Writes a video of the first frame's size. It raises `OSError` for the output, and `SodError` for the input.

    Args:
        path: The file to write.
        video_format: A key of `VIDEO_FORMATS`.
        source: The video that the frames derive from.
        has_audio: Whether the output gets the audio tracks of `source`.
    """

    def __init__(self, path: Path, video_format: str, source: Video, *, has_audio: bool) -> None:
        import av

        self._format, self._source, self._has_audio = VIDEO_FORMATS[video_format], source, has_audio
        self._stream: Any = None
        self._durations: dict[int, int] = {}  # By pts, for the frames that the encoder holds.
        self._audio_packets: Iterator[Any] = iter(())
        self._audio_readers = contextlib.ExitStack()
        self._container = av.open(path, "w", self._format.muxer)

    def __exit__(self, exception_type: type[BaseException] | None, *exception_info: object) -> None:
        try:
            if exception_type is None:
                self._finish()
        finally:
            self._audio_readers.close()
            with contextlib.suppress(OSError), _convert_to_os_error():  # It must not replace an earlier error.
                self._container.close()

    @_convert_to_os_error()
    def write(self, pixels: np.ndarray, info: FrameInfo) -> None:
        """Appends a uint8 grey, RGB or RGBA frame. RGBA needs a format with a `transparent_codec`."""
        import av

        pixel_format = "gray" if pixels.ndim == 2 else "rgb24" if pixels.shape[-1] == 3 else "rgba"
        if self._stream is None:
            self._shape, self._sample_aspect_ratio = pixels.shape[:2], info.sample_aspect_ratio
            self._add_streams(pixel_format)
        context = self._stream.codec_context
        pixels = _letterbox(pixels, self._shape, info.sample_aspect_ratio / self._sample_aspect_ratio)
        bottom, right = context.height - self._shape[0], context.width - self._shape[1]
        if bottom or right:
            pixels = np.pad(pixels, [(0, bottom), (0, right), (0, 0)][: pixels.ndim], "edge")
        frame = av.VideoFrame.from_ndarray(pixels, pixel_format)
        frame.color_range = FULL_RANGE
        yuv_options: Any = {} if context.format.is_rgb else {"dst_colorspace": BT709, "dst_color_range": LIMITED_RANGE}
        frame = frame.reformat(format=context.pix_fmt, **yuv_options)
        frame.pts, frame.time_base = info.pts, self._source.time_base
        self._durations[info.pts] = info.duration
        self._encode(frame)
        for packet in self._audio_packets:  # The muxer would buffer whichever stream is ahead.
            is_ahead = get_packet_time(packet) > float(info.pts * self._source.time_base)
            self._container.mux(packet)
            if is_ahead:
                break

    @_convert_to_os_error()
    def _finish(self) -> None:
        self._encode(None)
        for packet in self._audio_packets:
            self._container.mux(packet)
        self._container.close()

    def _encode(self, frame: Any) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._durations.pop(packet.pts, 0)
            self._container.mux(packet)

    def _add_streams(self, input_format: str) -> None:
        codec = self._format.transparent_codec if input_format == "rgba" else self._format.opaque_codec
        assert codec is not None
        (name, pixel_format, options), source = codec, self._source
        self._stream = self._container.add_stream(name, source.frame_rate, options, time_base=source.time_base)
        context = self._stream.codec_context
        # H.264 with 4:2:0 chroma, the only kind that all players open, has even sides.
        context.height, context.width = (side + side % 2 if name == "libx264" else side for side in self._shape)
        context.pix_fmt, context.time_base = pixel_format, source.time_base
        context.sample_aspect_ratio = self._sample_aspect_ratio
        if not context.format.is_rgb:
            context.colorspace, context.color_range = BT709, LIMITED_RANGE
        if input_format != "gray":
            context.color_primaries, context.color_trc = source.color_primaries, source.color_trc
        tracks = add_audio_streams(self._container, self._format, source) if self._has_audio else []
        readers = [self._audio_readers.enter_context(contextlib.closing(track)) for track in tracks]
        self._audio_packets = heapq.merge(*readers, key=get_packet_time)


def _letterbox(pixels: np.ndarray, shape: tuple[int, ...], pixel_width: Fraction) -> np.ndarray:
    """Scales `pixels` to fit `shape`, centred on zeros. Each pixel is `pixel_width` times as wide as the result's."""
    if pixels.shape[:2] == shape and pixel_width == 1:
        return pixels
    height, width = pixels.shape[0], float(pixels.shape[1] * pixel_width)
    scale = min(shape[0] / height, shape[1] / width)
    height, width = max(1, round(height * scale)), max(1, round(width * scale))
    top, left = (shape[0] - height) // 2, (shape[1] - width) // 2
    canvas = np.zeros((*shape, *pixels.shape[2:]), np.uint8)
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    canvas[top : top + height, left : left + width] = cv2.resize(pixels, (width, height), interpolation=interpolation)
    return canvas
