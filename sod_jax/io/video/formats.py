"""The containers and codecs of video outputs."""

from typing import NamedTuple


class VideoFormat(NamedTuple):
    """How one container is written. A codec is its FFmpeg name, pixel format and options."""

    muxer: str
    opaque_codec: tuple[str, str, dict[str, str]]
    transparent_codec: tuple[str, str, dict[str, str]] | None
    audio_codec: str
    copied_audio_codecs: tuple[str, ...]  # Audio in any other codec is converted to `audio_codec`.


_H264 = ("libx264", "yuv420p", {"crf": "18", "preset": "veryfast", "bf": "0"})
_VP9_OPTIONS = {"crf": "24", "b": "0", "cpu-used": "5", "row-mt": "1"}
VIDEO_FORMATS = {
    "mp4": VideoFormat("mp4", _H264, None, "aac", ("aac", "mp3", "ac3", "eac3", "alac")),
    "mov": VideoFormat(
        "mov", _H264, ("prores_ks", "yuva444p10le", {"profile": "4444"}), "aac", ("aac", "alac", "pcm_s16le")
    ),
    "mkv": VideoFormat("matroska", _H264, ("ffv1", "bgra", {}), "flac", ("aac", "mp3", "opus", "vorbis", "flac")),
    "webm": VideoFormat(
        "webm",
        ("libvpx-vp9", "yuv420p", _VP9_OPTIONS),
        ("libvpx-vp9", "yuva420p", _VP9_OPTIONS),
        "libopus",
        ("opus", "vorbis"),
    ),
}
