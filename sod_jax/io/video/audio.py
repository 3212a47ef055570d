"""Copying or converting a video's audio tracks, synchronised with its frames."""

import itertools
import logging
from collections.abc import Generator, Iterable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from sod_jax.io.video.container import get_packet_time, open_container
from sod_jax.io.video.formats import VideoFormat
from sod_jax.io.video.reader import Video
from sod_jax.io.video.timeline import StreamClock

log = logging.getLogger(__name__)

SAMPLE_RATE = 48_000
MAX_DRIFT_SAMPLES = 1_920  # 40 ms. A smaller difference between a timestamp and the sample count is jitter.


def add_audio_streams(output: Any, video_format: VideoFormat, source: Video) -> list[Generator[Any]]:
    """Adds a stream to the container `output` for each audio track of `source`, and returns each one's packets."""
    timeline, tracks = source.timeline, []
    with open_container(source.file) as (container, _):
        # A track without a decoder, such as an iPhone's spatial audio beside its stereo track, cannot be converted.
        for track in (track for track in container.streams.audio if track.codec_context):
            decoder = track.codec_context
            is_continuous = len(timeline.clip_offsets) == 1 and track.index not in timeline.unordered_streams
            has_parameters = decoder.channels and decoder.sample_rate  # A track that starts late in MPEG has none yet.
            if is_continuous and has_parameters and decoder.codec.canonical_name in video_format.copied_audio_codecs:
                tracks.append(_copy_packets(source, track.index, output.add_stream_from_template(track)))
            else:
                layout = "mono" if decoder.channels == 1 else "stereo"
                stream = output.add_stream(video_format.audio_codec, SAMPLE_RATE, layout=layout)
                tracks.append(_convert_packets(source, track.index, stream))
    return tracks


def _read_packets(source: Video, track_index: int) -> Iterator[Any]:
    with open_container(source.file) as (container, _):
        yield from container.demux(container.streams[track_index])


def _copy_packets(source: Video, track_index: int, stream: Any) -> Generator[Any]:
    # The muxer would delay the video for packets before time 0, except those that it stores as the codec's delay.
    codec = stream.codec_context
    start_time = -codec.initial_padding / codec.sample_rate - 0.001
    for packet in _read_packets(source, track_index):
        if packet.size:
            packet.pts = packet.dts = packet.dts + round(source.timeline.clip_offsets[0] / float(packet.time_base))
            if get_packet_time(packet) >= start_time:
                packet.stream = stream
                yield packet


def _convert_packets(source: Video, track_index: int, stream: Any) -> Generator[Any]:
    import av

    layout = stream.codec_context.layout
    chunks = _resample(_decode_frames(source, track_index), layout)
    for position, samples in _synchronize(chunks, StreamClock(source.timeline.clip_offsets)):
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", layout)
        frame.pts, frame.time_base, frame.sample_rate = position, Fraction(1, SAMPLE_RATE), SAMPLE_RATE
        yield from stream.encode(frame)
    yield from stream.encode(None)


def _decode_frames(source: Video, track_index: int) -> Iterator[Any]:
    import av

    error_count = 0
    for packet in _read_packets(source, track_index):
        try:
            yield from packet.decode()
        except av.FFmpegError:  # As in a packet that was split where a clip was cut.
            error_count += 1
    if error_count:
        log.warning("%s has %d corrupt audio packets, which are replaced by silence.", source.file, error_count)


def _resample(frames: Iterable[Any], layout: Any) -> Iterator[tuple[float | None, np.ndarray]]:
    """Yields each frame's time, if it has one, and float32 [channels, samples] at `SAMPLE_RATE`."""
    import av

    for _, group in itertools.groupby(frames, lambda frame: (frame.format.name, frame.layout.name, frame.sample_rate)):
        resampler = av.AudioResampler("fltp", layout, SAMPLE_RATE)  # It accepts only one input format.
        for frame in itertools.chain(group, [None]):
            time = None if frame is None else frame.time
            if parts := resampler.resample(frame):
                yield time, np.hstack([part.to_ndarray() for part in parts])


def _synchronize(
    chunks: Iterable[tuple[float | None, np.ndarray]], clock: StreamClock
) -> Iterator[tuple[int, np.ndarray]]:
    """Yields the position and the samples of contiguous chunks from time 0. Gaps are silent, and overlaps are cut."""
    position = 0
    for time, samples in chunks:
        start = position if time is None else round(clock.convert(time) * SAMPLE_RATE)
        if position and abs(start - position) <= MAX_DRIFT_SAMPLES:
            start = position
        for gap_start in range(position, start, SAMPLE_RATE):
            yield gap_start, np.zeros((len(samples), min(SAMPLE_RATE, start - gap_start)), np.float32)
        position = max(position, start)
        if (samples := samples[:, position - start :]).size:
            yield position, samples
            position += samples.shape[1]
