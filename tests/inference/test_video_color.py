"""The colours that the network sees in a video, and those of its outputs."""

import numpy as np
import pytest

from sod_jax.inference.files.file_prediction import predict_files
from tests.inference import clips
from tests.inference.stubs import BLUE, RED, RednessPredictor, draw_boxes

COLORS = [BLUE, (190, 40, 30), (40, 170, 60), (200, 160, 130), (118, 118, 118), (30, 30, 30), (0, 0, 0)]


class RecordingPredictor(RednessPredictor):
    def read_example(self, source, readers):
        example = super().read_example(source, readers)
        self.image = example.prediction_inputs.image.rgb
        return example


def draw_bars(values):
    return np.tile(np.repeat(values, 16, axis=0), (16, 1, 1))


def read_network_input(source):
    model = RecordingPredictor()
    predict_files(source, source.parent / "out", model=model)
    return model.image.astype(int)


@pytest.mark.parametrize("transfer", [clips.PQ, clips.HLG])
def test_the_network_sees_hdr_midtones_unchanged(transfer, tmp_path):
    source = clips.write_hdr_clip(tmp_path / "a.mp4", clips.decode_srgb(draw_bars(COLORS)), transfer)
    np.testing.assert_allclose(read_network_input(source)[8, 8::16], COLORS, atol=3)


@pytest.mark.parametrize("transfer", [clips.PQ, clips.HLG])
def test_hdr_highlights_stay_distinct_and_keep_their_hue(transfer, tmp_path):
    bars = draw_bars([*np.outer([1, 1.5, 2.5, 4.9], [1, 1, 1]), (3, 1.5, 0.75)])
    *greys, orange = read_network_input(clips.write_hdr_clip(tmp_path / "a.mp4", bars, transfer))[8, 8::16]
    assert greys[0].min() > 225
    assert np.diff(greys, axis=0).min() >= 2
    np.testing.assert_allclose(clips.decode_srgb(orange) / clips.decode_srgb(orange[0]), [1, 0.5, 0.25], atol=0.02)


@pytest.mark.parametrize("transfer", [clips.PQ, clips.HLG])
def test_outputs_of_hdr_are_sdr_in_pixels_and_tags(transfer, tmp_path):
    source = clips.write_hdr_clip(tmp_path / "a.mp4", clips.decode_srgb(draw_boxes((10, 20, 50, 60))), transfer)
    predict_files(source, tmp_path / "out", model=RednessPredictor(), background="#00b140")
    [frame] = clips.decode_frames(tmp_path / "out/cutout/a.mp4")
    assert (frame.format.name, frame.color_primaries, frame.color_trc, frame.colorspace) == ("yuv420p", 1, 1, 1)
    np.testing.assert_allclose(frame.to_ndarray(format="rgb24")[[40, 85], 30], [RED, (0, 0xB1, 0x40)], atol=6)


@pytest.mark.parametrize("primaries", [clips.BT2020_PRIMARIES, clips.DISPLAY_P3_PRIMARIES])
def test_wide_gamut_sdr_is_converted_to_srgb(primaries, tmp_path):
    linear = clips.convert_from_bt709(clips.decode_srgb(draw_bars([*COLORS, (255, 255, 255)])), primaries)
    signal = np.interp(linear, clips.decode_srgb(np.arange(256)), np.linspace(0, 1, 256))
    tags = {"color_primaries": primaries, "color_trc": 1, "colorspace": 1}
    frames = [clips.make_yuv_frame(signal, "bt709", 10)]
    source = clips.write_clip(tmp_path / "a.mkv", frames, "ffv1", pix_fmt="yuv420p10le", **tags)
    np.testing.assert_allclose(read_network_input(source)[8, 8::16], [*COLORS, (255, 255, 255)], atol=2)


@pytest.mark.parametrize(
    ("height", "width", "tag", "matrix", "bit_depth"),
    [
        (16, 1280, 2, "bt709", 8),
        (578, 16, 2, "bt709", 8),
        (16, 1280, 2, "bt709", 10),
        (576, 1278, 2, "bt601", 8),
        (16, 1280, 6, "bt601", 8),
        (16, 16, 1, "bt709", 8),
    ],
)
def test_the_matrix_is_the_tagged_one_or_the_one_that_players_assume(height, width, tag, matrix, bit_depth, tmp_path):
    frame = clips.make_yuv_frame(np.full((height, width, 3), (200, 50, 50)) / 255, matrix, bit_depth)
    source = clips.write_clip(tmp_path / "a.mkv", [frame], "ffv1", pix_fmt=frame.format.name, colorspace=tag)
    np.testing.assert_allclose(read_network_input(source)[8, 8], (200, 50, 50), atol=1)
