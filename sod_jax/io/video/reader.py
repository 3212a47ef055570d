"""Reading a video's frames as a player shows them."""

import dataclasses
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from sod_jax.errors import SodError
from sod_jax.io.files import File
from sod_jax.io.video import color
from sod_jax.io.video.container import open_container
from sod_jax.io.video.timeline import StreamClock, Timeline, scan_timeline


class FrameInfo(NamedTuple):
    """When a frame is shown, in its video's time base, and the width of its upright pixels over their height."""

    pts: int
    duration: int
    sample_aspect_ratio: Fraction


class Frame(NamedTuple):
    """A decoded PyAV frame. Its colour conversion is separate, so that it can run on other threads than the decoder."""

    decoded: Any
    info: FrameInfo

    def convert_to_rgb(self) -> np.ndarray:
        """Returns uint8 SDR [H, W, 3] or [H, W, 4], oriented as a player shows it."""
        return _orient(color.convert_to_rgb(self.decoded), self.decoded)


@dataclasses.dataclass(frozen=True)
class Video:
    """The first video stream of a file.

    Attributes:
        timeline: The frame count, and the offsets that make the first frame's time 0.
        time_base: Seconds per unit of `FrameInfo.pts`.
        frame_rate: The nominal frames per second.
        color_primaries: The H.273 code of the primaries of `Frame.convert_to_rgb`.
        color_trc: The H.273 code of their transfer function.
    """

    file: File
    timeline: Timeline
    time_base: Any
    frame_rate: Any
    color_primaries: int
    color_trc: int

    @classmethod
    def open(cls, file: File) -> Video:
        """Reads the properties of `file`, and raises `SodError` if it is corrupt or truncated."""
        with open_container(file) as (container, stream):
            if (frame := next(_decode_frames(container, stream), None)) is None:
                raise SodError(f"{file} has no frame that can be decoded. Replace or remove it.")
            timeline = scan_timeline(file, float((frame.pts or 0) * stream.time_base))
            return cls(file, timeline, stream.time_base, stream.guessed_rate, *color.get_converted_tags(frame))

    def read_frames(self) -> Iterator[Frame]:
        """Decodes the frames one at a time."""
        clock, previous_pts, next_pts = StreamClock(self.timeline.clip_offsets), -1, 0
        with open_container(self.file) as (container, stream):
            decoder = stream.codec_context
            ratio, initial_coded_ratio = stream.sample_aspect_ratio, decoder.sample_aspect_ratio
            container_ratio = ratio
            for frame in _decode_frames(container, stream):
                if (decoder.width, decoder.height) == (frame.width, frame.height):  # The decoder can be ahead.
                    coded_ratio = decoder.sample_aspect_ratio
                    ratio = container_ratio if coded_ratio == initial_coded_ratio else coded_ratio
                pts = -1  # AVI and raw streams can lack presentation times.
                if frame.pts is not None:
                    pts = round(clock.convert(float(frame.pts * self.time_base)) / float(self.time_base))
                previous_pts = pts if pts > previous_pts else next_pts
                next_pts = previous_pts + max(1, frame.duration)
                exact_ratio = Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(1)
                info = FrameInfo(previous_pts, frame.duration, 1 / exact_ratio if frame.rotation % 180 else exact_ratio)
                yield Frame(frame, info)


def _decode_frames(container: Any, stream: Any) -> Iterator[Any]:
    import av

    decoder, has_keyframe = stream.codec_context, False
    if {key.lower(): value for key, value in stream.metadata.items()}.get("alpha_mode") == "1":
        # FFmpeg's own VP8 and VP9 decoders drop the alpha.
        name = {"vp8": "libvpx", "vp9": "libvpx-vp9"}.get(decoder.name)
        decoder = av.CodecContext.create(name, "r") if name else decoder
    for packet in container.demux(stream):
        has_keyframe |= packet.is_keyframe
        try:
            yield from decoder.decode(packet)
        except av.InvalidDataError:
            if has_keyframe:  # A recording of a broadcast starts with packets that refer to earlier ones.
                raise


def _orient(pixels: np.ndarray, frame: Any) -> np.ndarray:
    """Applies the frame's display matrix, which maps (x, y) to (a x + c y, b x + d y)."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return pixels
    (a, b), (c, d) = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2].tolist()
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return np.ascontiguousarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])
