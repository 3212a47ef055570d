"""Mapping an input's timestamps to an output's, which start at 0 and continue across concatenated clips."""

import dataclasses
import itertools
from collections.abc import Sequence

from sod_jax.errors import SodError
from sod_jax.io.files import File
from sod_jax.io.video.container import get_packet_time, open_container
from sod_jax.io.video.truncation import is_truncated

MAX_GAP_SECONDS = 10.0  # In an MPEG stream, a longer gap between frames starts a new clip.


@dataclasses.dataclass(frozen=True)
class Timeline:
    """What one pass over a video's packets finds, without decoding.

    Attributes:
        frame_count: The number of displayed frames.
        clip_offsets: For each clip, the seconds to add to its timestamps. A file has several clips if MPEG streams
            were concatenated.
        unordered_streams: The indices of the streams whose decoding times do not always increase.
    """

    frame_count: int
    clip_offsets: tuple[float, ...]
    unordered_streams: frozenset[int]


def scan_timeline(file: File, first_frame_time: float) -> Timeline:
    """Returns the timeline that moves `first_frame_time` to 0, and raises `SodError` if `file` is truncated."""
    with open_container(file) as (container, stream):
        import av

        can_have_clips = container.format.flags & av.format.Flags.ts_discont.value
        clips: list[list[float]] = []  # The start and the end of each, in the input's seconds.
        previous_dts: dict[int, int] = {}
        unordered_streams, frame_count, end_time, last_packet = set(), 0, 0.0, None
        for packet in (packet for packet in container.demux() if packet.size):
            index, start, step = packet.stream.index, get_packet_time(packet), None
            end = start + float((packet.duration or 0) * packet.time_base)
            end_time, last_packet = max(end_time, end), packet
            if packet.dts is not None:
                if index in previous_dts:
                    step = float((packet.dts - previous_dts[index]) * packet.time_base)
                previous_dts[index] = packet.dts
            if packet.dts is None or (step is not None and step <= 0):
                unordered_streams.add(index)
            if index == stream.index:
                frame_count += not packet.is_discard  # An edit list discards frames.
                if not clips or (can_have_clips and not 0 <= (step or 0) <= MAX_GAP_SECONDS):
                    clips.append([start, end])
                if packet.pts is not None:
                    clips[-1] = [min(clips[-1][0], start), max(clips[-1][1], end)]
        if is_truncated(file, container, last_packet, end_time, frame_count):
            raise SodError(f"{file} is truncated after {frame_count} frames. Replace or remove it.")
    offsets = [-first_frame_time]
    for (_, previous_end), (start, _) in itertools.pairwise(clips):
        offsets.append(offsets[-1] + previous_end - start)
    return Timeline(frame_count, tuple(offsets), frozenset(unordered_streams))


class StreamClock:
    """Converts the consecutive timestamps of one stream. All streams share the offsets, so they stay synchronised."""

    def __init__(self, clip_offsets: Sequence[float]) -> None:
        self._offsets, self._previous_time = list(clip_offsets), 0.0

    def convert(self, input_time: float) -> float:
        """Returns the output time in seconds, in the current clip or the next: whichever is more continuous."""
        times = [input_time + offset for offset in self._offsets[:2]]
        if abs(times[-1] - self._previous_time) < abs(times[0] - self._previous_time):
            del self._offsets[0]
        self._previous_time = input_time + self._offsets[0]
        return self._previous_time
