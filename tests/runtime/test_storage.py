import os

import pytest

from sod_jax import SodError
from sod_jax.io.storage import get_cache_directory, open_atomic_output, validate_format_version, write_atomically


def test_the_cache_directory_is_created(tmp_path, monkeypatch):
    monkeypatch.setenv("SOD_JAX_CACHE", str(tmp_path / "cache"))
    assert get_cache_directory("a", "b").samefile(tmp_path / "cache/a/b")


def test_a_cache_that_cannot_be_created_names_the_setting(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SOD_JAX_CACHE", str(tmp_path / "file"))
    with pytest.raises(SodError, match="SOD_JAX_CACHE"):
        get_cache_directory("a")


def test_a_read_only_cache_names_the_setting(tmp_path, monkeypatch):
    monkeypatch.setenv("SOD_JAX_CACHE", str(tmp_path))
    monkeypatch.setattr(os, "access", lambda path, mode: not mode & os.W_OK)  # Permission bits do not restrict root.
    with pytest.raises(SodError, match=r"read-only.*SOD_JAX_CACHE"):
        get_cache_directory()


def test_a_failed_write_keeps_the_previous_file(tmp_path):
    write_atomically(tmp_path / "file", b"old")
    with pytest.raises(ZeroDivisionError), open_atomic_output(tmp_path / "file") as path:
        path.write_bytes(b"new")
        raise ZeroDivisionError
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"old"}


def test_a_directory_is_replaced_entirely(tmp_path):
    for name in ("old", "new"):
        with open_atomic_output(tmp_path / "directory") as path:
            path.mkdir()
            (path / name).touch()
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "directory", tmp_path / "directory/new"]


def test_a_file_does_not_replace_a_directory(tmp_path):
    (tmp_path / "directory").mkdir()
    with pytest.raises(IsADirectoryError):
        write_atomically(tmp_path / "directory", b"content")


@pytest.mark.parametrize(("version", "message"), [(3, "newer sod-jax"), ("2", "corrupt"), (None, "corrupt")])
def test_unsupported_format_versions_are_rejected(version, message):
    validate_format_version(2, 2, "model")
    with pytest.raises(SodError, match=message):
        validate_format_version(version, 2, "model")
