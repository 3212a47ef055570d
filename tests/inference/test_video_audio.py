"""The start time of video outputs, and their audio."""

import json

import av
import numpy as np
import pytest

from sod_jax.inference.files.file_prediction import predict_files
from tests.inference.clips import decode_frames, write_clip
from tests.inference.stubs import RednessPredictor, draw_boxes

MODEL = RednessPredictor()
# The object appears at 0.4 of 0.8 seconds, and a tone of 0.1 seconds starts at the same time.
FRAMES = [draw_boxes(height=32, width=32)] * 10 + [draw_boxes((8, 8, 24, 24), height=32, width=32)] * 10
VIDEO_FORMATS = ["mp4", "mov", "mkv", "webm"]


def write_clip_with_tone(path, codec, audio_codec, rate=48_000, start=0, audio_lead=0):
    time = np.arange(-audio_lead, 0.8, 1 / rate)
    samples = np.where((time >= 0.4) & (time < 0.5), np.sin(2 * np.pi * 1000 * time) / 2, 0)
    return write_clip(path, FRAMES, codec, start=start, audio=(audio_codec, rate, start - audio_lead, samples))


def find_tone_onsets(path):
    """Returns the times in seconds, by the audio frames' timestamps."""
    with av.open(path) as container:
        resampler = av.AudioResampler("flt", "mono")
        frames = [
            part for frame in container.decode(audio=0) if frame.pts is not None for part in resampler.resample(frame)
        ]
    times = np.hstack([x.time + np.flatnonzero(abs(x.to_ndarray()) > 0.25) / x.sample_rate for x in frames])
    return times[np.diff(times, prepend=-1) > 0.1]


def predict_overlay(source, video_format):
    predict_files(source, source.parent / "out", model=MODEL, save="overlay,objects", video_format=video_format)
    path = source.parent / f"out/overlay/a.{video_format}"
    return [frame.time for frame in decode_frames(path)], find_tone_onsets(path)


@pytest.mark.parametrize("video_format", VIDEO_FORMATS)
@pytest.mark.parametrize(
    ("name", "codec", "audio_codec", "rate", "start", "audio_lead"),
    [
        ("a.mts", "libx264", "ac3", 48_000, 600, 0),
        ("a.ts", "libx264", "aac", 44_100, 600, 0.5),
        ("a.ts", "mpeg2video", "mp2", 48_000, 600, -0.2),
        ("a.mkv", "libx264", "flac", 44_100, 600, 0.5),
        ("a.webm", "libvpx", "libopus", 48_000, 0, 0),
        ("a.mp4", "libx264", "aac", 48_000, 0, 0),
        ("a.flv", "libx264", "aac", 44_100, 600, 0),
        ("a.avi", "mpeg4", "mp3", 48_000, 0, 0),
        ("a.avi", "mpeg4", "pcm_s16le", 8_000, 0, 0),
        ("a.wmv", "wmv2", "wmav2", 48_000, 0, 0),
        ("a.wmv", "wmv2", "wmav2", 44_100, 0, 0),
        ("a.mxf", "mpeg2video", "pcm_s16le", 48_000, 0, 0),
    ],
)
def test_outputs_start_at_zero_with_synchronised_audio(
    name, codec, audio_codec, rate, start, audio_lead, video_format, tmp_path
):
    source = write_clip_with_tone(tmp_path / name, codec, audio_codec, rate, start, audio_lead)
    with av.open(source) as container:
        source_times = np.array([frame.time for frame in container.decode(video=0)])
    times, onsets = predict_overlay(source, video_format)
    np.testing.assert_allclose(times, source_times - source_times[0], atol=0.001)
    np.testing.assert_allclose(onsets, find_tone_onsets(source) - source_times[0], atol=0.008)
    assert json.loads((tmp_path / "out/objects/a.jsonl").read_text().splitlines()[0])["time"] == 0


@pytest.mark.parametrize("video_format", VIDEO_FORMATS)
@pytest.mark.parametrize(
    ("audio_codec", "starts", "rates"),
    [("ac3", (1, 1, 1), (48_000,) * 3), ("aac", (600, 1, 5000), (48_000, 44_100, 48_000))],
)
def test_concatenated_clips_continue_with_synchronised_audio(audio_codec, starts, rates, video_format, tmp_path):
    parts = [
        write_clip_with_tone(tmp_path / "part.mts", "libx264", audio_codec, rate, start).read_bytes()
        for start, rate in zip(starts, rates, strict=True)
    ]
    (tmp_path / "a.mts").write_bytes(b"".join(parts))
    times, onsets = predict_overlay(tmp_path / "a.mts", video_format)
    np.testing.assert_allclose(times, np.arange(60) / 25, atol=0.001)
    np.testing.assert_allclose(onsets, [0.4, 1.2, 2.0], atol=0.04)


def test_audio_that_starts_after_the_probed_part_of_a_stream_is_kept(tmp_path):
    tone = np.sin(2 * np.pi * np.arange(4800) / 48) / 2
    source = write_clip(tmp_path / "a.ts", FRAMES * 13, start=1, audio=("aac", 48_000, 11, tone))
    np.testing.assert_allclose(predict_overlay(source, "mp4")[1], [10], atol=0.008)


def test_only_cutouts_and_overlays_have_audio(tmp_path):
    model = RednessPredictor()
    model.runner.attention_outputs = ("attention/block",)
    source = write_clip_with_tone(tmp_path / "a.mkv", "libx264", "aac")
    predict_files(source, tmp_path / "out", model=model, save="mask,depth,attention,cutout,overlay")
    track_counts = {}
    for path in tmp_path.glob("out/**/a.mkv"):
        with av.open(path) as container:
            track_counts[path.parent.name] = len(container.streams.audio)
    assert track_counts == {"out": 0, "depth": 0, "block": 0, "cutout": 1, "overlay": 1}
