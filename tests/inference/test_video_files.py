"""Truncated and irregular video inputs, and outputs that fail or are interrupted."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest

from sod_jax import SodError
from sod_jax.inference.files.file_prediction import predict_files
from tests.helpers import REPOSITORY, TIMEOUT_SECONDS
from tests.inference.clips import decode_frames, write_clip
from tests.inference.stubs import RednessPredictor, draw_boxes

MODEL = RednessPredictor()
NOISE = list(np.random.default_rng(0).integers(0, 256, (20, 64, 64, 3), np.uint8))
SQUARE = draw_boxes((44, 28, 84, 68))


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.avi", "mpeg4", {}),
        ("a.wmv", "wmv2", {}),
        ("a.flv", "flv", {}),
        ("a.flv", "libx264", {}),
        ("a.mxf", "mpeg2video", {}),
        ("a.ivf", "libvpx", {}),
        ("a.mkv", "ffv1", {}),
        ("a.webm", "libvpx", {}),
        ("a.mov", "mpeg4", {"movflags": "faststart"}),
        ("a.mp4", "mpeg4", {"movflags": "frag_keyframe+empty_moov"}),
    ],
)
def test_a_truncated_video_is_named_and_a_complete_one_is_processed(name, codec, options, tmp_path):
    source = write_clip(tmp_path / name, NOISE, codec, container_options=options)
    predict_files(source, tmp_path / "out", model=MODEL, video_format="mp4")
    assert len(decode_frames(tmp_path / "out/a.mp4")) == len(NOISE)
    content = source.read_bytes()
    for fraction in (0.5, 0.8):
        source.write_bytes(content[: int(fraction * len(content))])
        with pytest.raises(SodError, match=f"{name} is truncated"):
            predict_files(source, tmp_path / "out", model=MODEL)


@pytest.mark.parametrize(
    ("muxer", "codec"), [("avi", "mpeg4"), ("asf", "wmv2"), ("matroska", "ffv1"), ("flv", "flv"), ("h264", "libx264")]
)
def test_a_live_recording_without_a_length_is_complete(muxer, codec, tmp_path):
    class Pipe:
        write = (content := bytearray()).extend

    with av.open(Pipe(), "w", muxer) as container:
        stream = container.add_stream(codec, 25, width=64, height=64)
        for index, pixels in enumerate(NOISE):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    (tmp_path / "a.live").write_bytes(Pipe.content)
    predict_files(tmp_path / "a.live", tmp_path / "out", model=MODEL)
    assert [round(25 * frame.time) for frame in decode_frames(tmp_path / "out/a.mp4")] == list(range(20))


def test_a_broadcast_recording_may_start_and_end_within_a_packet(tmp_path):
    source = write_clip(tmp_path / "a.ts", NOISE * 2, gop_size=10, options={"sc_threshold": "0"})
    content = source.read_bytes()
    source.write_bytes(content[len(content) // 8 : -100])
    predict_files(source, tmp_path / "out", model=MODEL)
    assert [round(25 * frame.time) for frame in decode_frames(tmp_path / "out/a.mp4")] == list(range(30))


@pytest.mark.parametrize(
    ("pixels", "pixel_width", "expected_side"),
    [(draw_boxes((28, 76, 68, 116), height=192, width=96), 1, 20), (SQUARE[:, ::2].copy(), 2, 40)],
)
def test_a_square_stays_square_when_the_frame_size_changes(pixels, pixel_width, expected_side, tmp_path):
    first = write_clip(tmp_path / "first.ts", [SQUARE] * 3, start=1)
    second = write_clip(tmp_path / "second.ts", [pixels] * 3, start=2, sample_aspect_ratio=pixel_width)
    (tmp_path / "a.ts").write_bytes(first.read_bytes() + second.read_bytes())
    predict_files(tmp_path / "a.ts", tmp_path / "out", model=MODEL)
    masks = [frame.to_ndarray(format="gray") > 127 for frame in decode_frames(tmp_path / "out/a.mp4")]
    sides = [(mask.any(0).sum(), mask.any(1).sum()) for mask in masks]
    np.testing.assert_allclose(sides, [(40, 40)] * 3 + [(expected_side, expected_side)] * 3, atol=2)


@pytest.mark.parametrize("failing_directory", ["out", "out/overlay"])
def test_a_full_disk_names_the_output(failing_directory, tmp_path, monkeypatch):
    source, open_container = write_clip(tmp_path / "in.mp4", NOISE), av.open

    class FullDisk:
        def write(self, content):
            raise av.error.OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def open_on_full_disk(file, *arguments, **options):
        is_failing = isinstance(file, Path) and file.parent == tmp_path / failing_directory
        return open_container(FullDisk() if is_failing else file, *arguments, **options)

    monkeypatch.setattr(av, "open", open_on_full_disk)
    with pytest.raises(SodError, match=rf"{failing_directory}/in\.mkv cannot be written \(No space") as error:
        predict_files(source, tmp_path / "out", model=MODEL, save="mask,overlay", video_format="mkv")
    assert "in.mp4" not in str(error.value)
    assert not list(tmp_path.rglob("*.partial*"))


PAUSED_RUN = """
import sys
from sod_jax.io.output_checks import OutputWriter, Path

path = Path(sys.argv[1])
with OutputWriter([path], []) as writer, writer.open_path(path) as temporary_path:
    temporary_path.write_bytes(b"frames")
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.multiprocess
def test_a_later_run_removes_partial_files_only_after_their_writer_is_killed(tmp_path):
    source, output = write_clip(tmp_path / "a.mp4", [SQUARE]), tmp_path / "out"
    command = [sys.executable, "-c", PAUSED_RUN, output / "other.mp4"]
    with subprocess.Popen(command, cwd=REPOSITORY, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        predict_files(source, output, model=MODEL)
        assert [path.read_bytes() for path in output.glob("*.partial")] == [b"frames"]
        process.terminate()
        assert process.wait(TIMEOUT_SECONDS) == -signal.SIGTERM
    (output / ".notes.partial").touch()
    predict_files(source, output, model=MODEL)
    assert sorted(path.name for path in output.iterdir()) == [".notes.partial", ".sod-jax-outputs", "a.mp4"]
