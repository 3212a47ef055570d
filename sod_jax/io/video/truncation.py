"""Comparing a video file with the length that its header declares. FFmpeg reads a truncated file without an error."""

import struct
import uuid
from typing import Any, BinaryIO

from sod_jax.io.files import File

ASF_FILE_PROPERTIES_ID = uuid.UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le
MATROSKA_SEGMENT_ID = b"\x18\x53\x80\x67"
FLV_FILE_SIZE_KEY = b"\0\x08filesize\0"  # An AMF key, and the type marker of a float64.
GIF_TRAILER = b"\0;"
HEADER_BYTES = 2**20
# The demuxers whose duration is read from the header, and by how many seconds a complete file may fall short of it.
DURATION_TOLERANCES = {"matroska,webm": 1.0, "flv": 1.0, "rm": 1.0, "mxf": 0.1, "ivf": 0.1}
# These have no length: a recording of the stream can end within any packet.
UNBOUNDED_DEMUXERS = ("mpegts", "mpeg")


def is_truncated(file: File, container: Any, last_packet: Any, end_time: float, frame_count: int) -> bool:
    """Returns whether `file` is shorter than it declares.

    Args:
        file: The video.
        container: Its PyAV container, demuxed to the end.
        last_packet: The last packet of any stream.
        end_time: The latest end of any packet, in seconds.
        frame_count: The number of video packets.
    """
    demuxer, file_size = container.format.name, file.get_change_signature()[0]
    if demuxer in UNBOUNDED_DEMUXERS:
        return False
    with file.open() as data:
        if demuxer == "apng":  # The acTL chunk starts with the frame count.
            return frame_count < int.from_bytes(data.read(HEADER_BYTES).partition(b"acTL")[2][:4])
        if demuxer == "gif":  # It has no length, but a trailer, which some programs follow with padding.
            data.seek(max(0, file_size - 256))
            return GIF_TRAILER not in data.read()
        declared_size = _read_declared_size(data, demuxer)
    indexed_ends = [entry.pos + entry.size for stream in container.streams for entry in stream.index_entries[-1:]]
    missing_seconds = (container.duration or 0) / 1e6 - end_time
    return (
        last_packet.is_corrupt
        or max([declared_size, *indexed_ends]) > file_size
        or missing_seconds > DURATION_TOLERANCES.get(demuxer, float("inf"))
    )


def _read_declared_size(data: BinaryIO, demuxer: str) -> int:
    """Returns the file size in bytes that the header declares, or 0 if it declares none, as in a live recording."""
    if demuxer in ("avi", "webp_anim"):
        return _read_riff_size(data)
    header = data.read(HEADER_BYTES)
    if demuxer == "asf" and (offset := header.find(ASF_FILE_PROPERTIES_ID)) >= 0:
        size, flags = struct.unpack_from("<40xQ40xI", header, offset)
        return 0 if flags & 1 else size  # Bit 0 marks a broadcast.
    if demuxer == "flv" and (offset := header.find(FLV_FILE_SIZE_KEY)) >= 0:
        return int(struct.unpack_from(">d", header, offset + len(FLV_FILE_SIZE_KEY))[0])
    if demuxer == "matroska,webm" and (offset := header.find(MATROSKA_SEGMENT_ID)) >= 0:
        # An EBML integer's leading zeros give its width. A value of all ones means that the size is unknown.
        start = offset + len(MATROSKA_SEGMENT_ID)
        width = 9 - header[start].bit_length()
        unknown_size = 2 ** (7 * width) - 1
        size = int.from_bytes(header[start : start + width]) & unknown_size
        return 0 if size == unknown_size else start + width + size
    return 0


def _read_riff_size(data: BinaryIO) -> int:
    """Returns the end of the last RIFF chunk. An AVI file has one for each gigabyte."""
    end = 0
    while (header := data.read(8)).startswith(b"RIFF") and header[4:] != b"\xff" * 4:
        end += 8 + int.from_bytes(header[4:], "little")
        data.seek(end)
    return end
