"""Every file that `predict` or `hha` is given is processed, or counted and named."""

import shutil

import numpy as np
import pytest
from PIL import Image

from sod_jax import SodError
from sod_jax.inference.files.file_prediction import predict_files
from sod_jax.inference.files.hha_conversion import write_hha_files
from sod_jax.io.samples import read_samples
from tests.helpers import save_image
from tests.inference.clips import decode_frames, write_clip
from tests.inference.stubs import RednessPredictor, draw_boxes, list_outputs

MODEL = RednessPredictor()
IMAGE = draw_boxes((30, 20, 90, 70))
DEPTH = np.where(IMAGE[..., 0] > 128, 1500, 3000).astype(np.uint16)


def save_animation(path):
    first, *others = (Image.fromarray(draw_boxes((left, 20, left + 30, 60))) for left in (0, 32, 64, 96))
    return save_image(path, first, save_all=True, append_images=others, duration=[100, 50, 200, 30], lossless=True)


def test_named_files_are_processed_whatever_their_names(tmp_path, caplog):
    sources = [save_image(tmp_path / name, IMAGE, format="PNG") for name in ("a.png", "a_GT.png", "b.dat", "c")]
    sources += [write_clip(tmp_path / "clip.mp4", [IMAGE]).rename(tmp_path / name) for name in ("d.bin", "e")]
    assert predict_files(sources, tmp_path / "out", model=MODEL) == 6
    assert list_outputs(tmp_path / "out") == ["a.png", "a_GT.png", "b.png", "c.png", "d.mp4", "e.mp4"]
    assert not caplog.text


def test_a_named_text_file_is_not_a_video(tmp_path):
    (tmp_path / "notes.txt").write_text("A line of text.\n" * 100)
    with pytest.raises(SodError, match=r"notes\.txt has no video stream"):
        predict_files(tmp_path / "notes.txt", tmp_path / "out", model=MODEL)


def test_an_image_named_like_a_mask_pairs_with_its_depth(tmp_path):
    sources = [save_image(tmp_path / name, IMAGE) for name in ("a.png", "a_GT.png")]
    for source in sources:
        save_image(tmp_path / "depth" / source.name, DEPTH)
    assert predict_files(sources, tmp_path / "out", model=RednessPredictor("unsigned"), depth=tmp_path / "depth") == 2


@pytest.mark.parametrize("is_zip", [False, True])
def test_every_file_of_a_source_is_processed_or_named(is_zip, tmp_path, caplog):
    source = tmp_path / "in"
    for name in ("a.jpg", "a_GT.png", "a_depth.png"):
        save_image(source / name, IMAGE)
    for name in ("b.ts", "c.mxf", "d.mp4", "e.vob"):
        write_clip(source / name, [IMAGE] * 3, "mpeg2video")
    (source / "f.unknown").touch()
    source = shutil.make_archive(source, "zip", source) if is_zip else source
    assert predict_files(source, tmp_path / "out", model=MODEL) == 5
    assert list_outputs(tmp_path / "out") == ["a.png", "b.mp4", "c.mp4", "d.mp4", "e.mp4"]
    assert caplog.messages == [
        "No output is made for 2 paths named like another input's mask or depth map: "
        f"{source}/a_GT.png, {source}/a_depth.png.",
        f"No output is made for 1 path of another file type: {source}/f.unknown.",
    ]


def test_a_companion_is_processed_if_it_is_also_named(tmp_path, caplog):
    sources = [save_image(tmp_path / "in" / name, IMAGE) for name in ("a.png", "a_GT.png")]
    assert predict_files([tmp_path / "in", *sources], tmp_path / "out", model=MODEL) == 2
    assert not caplog.text


def test_subdirectories_are_named_except_the_output_directory(tmp_path, caplog):
    for name in ("a.png", "more/b.png", "out/c.png"):
        save_image(tmp_path / name, IMAGE)
    predict_files(tmp_path, tmp_path / "out", model=MODEL)
    assert caplog.messages == [
        f"No output is made for 1 path that only recursive (--recursive) enters: {tmp_path}/more/."
    ]


def test_links_lead_to_videos_as_to_images(tmp_path):
    for directory in ("in/real.mp4", "store"):
        save_image(tmp_path / directory / "a.png", IMAGE)
        write_clip(tmp_path / directory / "b.mp4", [IMAGE])
    for link, target in {"linked": "../store", "alias": "real.mp4", "loop": "."}.items():
        (tmp_path / "in" / link).symlink_to(target)
    predict_files(tmp_path / "in", tmp_path / "out", model=MODEL, recursive=True)
    assert list_outputs(tmp_path / "out") == ["linked/a.png", "linked/b.mp4", "real.mp4/a.png", "real.mp4/b.mp4"]


def test_hha_names_the_files_that_it_does_not_read(tmp_path, caplog):
    save_image(tmp_path / "in/a.png", DEPTH)
    write_clip(tmp_path / "in/b.mkv", [IMAGE])
    assert write_hha_files(tmp_path / "in", tmp_path / "out") == 1
    assert f"1 path of another file type: {tmp_path}/in/b.mkv" in caplog.text


@pytest.mark.parametrize("suffix", ["gif", "webp", "png"])
def test_an_animation_is_a_video(suffix, tmp_path, caplog):
    save_animation(tmp_path / f"in/a.{suffix}")
    predict_files(tmp_path / "in", tmp_path / "out", model=MODEL)
    frames = decode_frames(tmp_path / "out/a.mp4")
    assert [frame.time for frame in frames] == pytest.approx([0, 0.1, 0.15, 0.35])
    np.testing.assert_array_equal([frame.to_ndarray(format="gray")[40, 15::32] > 127 for frame in frames], np.eye(4))
    assert not caplog.text


@pytest.mark.parametrize("suffix", ["gif", "webp", "png"])
def test_a_truncated_animation_is_named(suffix, tmp_path):
    source = save_animation(tmp_path / f"a.{suffix}")
    content = source.read_bytes()
    for size in range(len(content) // 4, len(content) * 9 // 10, 7):
        source.write_bytes(content[:size])
        with pytest.raises(SodError, match=rf"a\.{suffix} (is truncated|cannot be)"):
            predict_files(source, tmp_path / "out", model=MODEL)


@pytest.mark.parametrize("suffix", ["gif", "webp", "png", "avif", "tif"])
@pytest.mark.parametrize("read", [MODEL.predict, read_samples])
def test_reading_one_of_several_frames_warns(read, suffix, tmp_path, caplog):
    source = save_animation(tmp_path / f"a.{suffix}")
    read(source)
    assert caplog.messages == [f"{source} has several frames, and only the first frame is read."]


def test_a_stack_of_float_depth_maps_warns(tmp_path, caplog):
    page = Image.fromarray(np.float32(DEPTH / 1000))
    write_hha_files(save_image(tmp_path / "a.tif", page, save_all=True, append_images=[page]), tmp_path / "out")
    assert "a.tif has several frames" in caplog.text
