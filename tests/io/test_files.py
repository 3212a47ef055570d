"""Listing directories and zips."""

import io
import zipfile

import numpy as np
import pytest
from etils import epath

from sod_jax import SodError
from sod_jax.io.files import list_files
from sod_jax.io.images import encode_png, read_image
from tests.io.memory_bucket import mount_memory_bucket

IMAGE = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)


def write_files(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(encode_png(IMAGE))


def list_paths(source, **options):
    return ["/".join(file.parts) for file in list_files(source, **options)]


def test_every_image_like_file_is_listed(tmp_path):
    expected = ["a.HEIC", "b.avif", "c.gif", "d.jfif", "e.jxl", "f.CR2", "no-suffix"]
    write_files(tmp_path, *expected, "._a.jpg", "__MACOSX/a.jpg", "Thumbs.db")
    (tmp_path / "README").write_text("Text without a suffix")
    assert list_paths(tmp_path, recursive=True) == expected


def test_a_directory_with_an_image_suffix_is_a_directory(tmp_path):
    write_files(tmp_path, "scans.png/a.png")
    assert list_paths(tmp_path, recursive=True) == ["scans.png/a.png"]


@pytest.mark.parametrize(
    "links",
    [
        {"x/loop": "."},
        {"x/loop": ".."},
        {"x/outside": "../.."},
        {"alias": "x"},
        {"x/to_y": "../y", "y/to_x": "../x"},
        {"self": "self"},
    ],
    ids=str,
)
def test_symbolic_links_repeat_no_file(tmp_path, links):
    write_files(tmp_path, "root/x/a.png", "root/y/b.png", "sibling/c.png")
    for link, target in links.items():
        (tmp_path / "root" / link).symlink_to(target)
    assert list_paths(tmp_path / "root", recursive=True) == ["x/a.png", "y/b.png"]


def test_symbolic_links_to_other_directories_and_to_files_are_followed(tmp_path):
    write_files(tmp_path, "root/a.png", "store/b.png")
    (tmp_path / "root/linked").symlink_to("../store")
    (tmp_path / "root/c.png").symlink_to("../store/b.png")
    assert list_paths(tmp_path / "root", recursive=True) == ["a.png", "c.png", "linked/b.png"]


def test_a_broken_link_is_named(tmp_path):
    (tmp_path / "a.png").symlink_to("missing.png")
    [file] = list_files(tmp_path)
    with pytest.raises(SodError, match=r"a\.png cannot be read"):
        file.get_change_signature()


def test_a_truncated_zip_is_rejected(tmp_path):
    (tmp_path / "set.zip").write_bytes(b"PK\3\4")
    with pytest.raises(SodError, match=r"set\.zip is not a complete zip"):
        list_files(tmp_path / "set.zip")


def test_a_zip_in_a_bucket_is_read_in_place(monkeypatch):
    mount_memory_bucket(monkeypatch)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("RGB/a.png", encode_png(IMAGE))
    epath.Path("gs://zips/set.zip").write_bytes(content.getvalue())
    [file] = list_files("gs://zips/set.zip")
    assert str(file) == "gs://zips/set.zip/RGB/a.png"
    np.testing.assert_array_equal(read_image(file), IMAGE)
