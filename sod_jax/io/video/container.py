"""Opening a video file for reading."""

import contextlib
import importlib.util
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

from sod_jax.errors import SodError
from sod_jax.io.files import File

TEXT_CODECS = ("ansi", "bintext", "xbin", "idf")  # FFmpeg renders a .txt or .bin file as a video of its characters.


@contextlib.contextmanager
def open_container(file: File) -> Iterator[tuple[Any, Any]]:
    """Yields the PyAV container of `file` and its first video stream.

    Read errors inside the context become a `SodError` that names `file`, so the context must not write any output.
    """
    if importlib.util.find_spec("av") is None:
        raise SodError(f"Reading {file} as a video needs PyAV. Install it with: pip install 'sod-jax[video]'")
    import av

    try:
        # With a file object and no protocols, a playlist that is named like a video cannot open other files or URLs.
        with file.open() as data, av.open(data, "r", container_options={"protocol_whitelist": "none"}) as container:
            streams = [
                stream
                for stream in container.streams.video
                if stream.codec_context
                and stream.codec_context.name not in TEXT_CODECS
                and not stream.disposition & av.stream.Disposition.attached_pic
            ]
            if not streams:
                raise SodError(f"{file} has no video stream that can be decoded. Replace or remove it.")
            yield container, streams[0]
    except (av.FFmpegError, OSError, zipfile.error, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise SodError(f"{file} cannot be processed ({cause}). Replace or remove it.") from None


def get_packet_time(packet: Any) -> float:
    """Returns the presentation time in seconds, or else the decoding time, or else 0."""
    return float(((packet.dts or 0) if packet.pts is None else packet.pts) * packet.time_base)
