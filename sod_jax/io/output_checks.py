"""Writing output files without replacing an input, or a file that sod-jax did not write."""

import contextlib
import hashlib
import io
import os
import threading
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from sod_jax.errors import SodError, format_list
from sod_jax.io import files
from sod_jax.io.arguments import validate_flags
from sod_jax.io.files import File
from sod_jax.io.storage import (
    is_bucket_path,
    open_atomic_output,
    remove_abandoned_partial_files,
    wrap_write_errors,
    write_atomically,
)

MANIFEST_NAME = ".sod-jax-outputs"


class OutputWriter(contextlib.AbstractContextManager["OutputWriter"]):
    """Writes output files, replacing only those that sod-jax wrote and that have not been edited since.

    Each output directory holds a manifest, `MANIFEST_NAME`, with one digest of name and content per written file. A
    digest is appended before its file appears and no path is stored, so the manifest stays valid after an interrupted
    run, a move of the directory, or concurrent runs. Temporary files that a killed run left there are removed.

    Args:
        output_paths: Every local path that may be written.
        input_files: Files that must not be replaced under any of their names. Their directories accept no images or
            videos, which a later run would read as inputs.
        overwrite: Whether to replace files that sod-jax did not write. Inputs are never replaced.

    Raises:
        SodError: If an output is rejected. Nothing has been written at that point.
    """

    def __init__(self, output_paths: Iterable[Path], input_files: Iterable[File], *, overwrite: bool = False) -> None:
        validate_flags(overwrite=overwrite)
        paths = list(output_paths)
        _validate_distinct_paths(paths)
        _validate_path_types(paths)
        _validate_inputs_untouched(paths, input_files)
        self._paths, self._lock = set(paths), threading.Lock()
        self._manifests = _read_manifests(paths)
        if not overwrite and (unmanaged_paths := [path for path in paths if _is_unmanaged(path, self._manifests)]):
            raise SodError(
                f"The output would replace files that sod-jax did not write, or that were edited since: "
                f"{format_list(unmanaged_paths, 3)}. Choose another path (--out), or set overwrite (--overwrite)."
            )
        for directory in self._manifests:
            remove_abandoned_partial_files(directory)

    def __exit__(self, *exception_info: object) -> None:
        self._paths = set()

    def write(self, path: Path, content: bytes) -> None:
        """Atomically writes `content` to `path`, one of `output_paths`, and creates its directory. Thread-safe."""
        with wrap_write_errors(path):
            self._create_directory(path)
            self._record_digest(path, _compute_digest(path.name, io.BytesIO(content)))
            write_atomically(path, content)

    @contextlib.contextmanager
    def open_path(self, path: Path) -> Iterator[Path]:
        """Like `write`, for streamed content: yields a temporary path, which becomes `path` if the block succeeds."""
        with wrap_write_errors(path):
            self._create_directory(path)
            with open_atomic_output(path) as temporary_path:
                yield temporary_path
                with temporary_path.open("rb") as file:
                    self._record_digest(path, _compute_digest(path.name, file))

    def _create_directory(self, path: Path) -> None:
        if path not in self._paths:
            raise ValueError(f"{path} is not among the output_paths of an open OutputWriter.")
        path.parent.mkdir(parents=True, exist_ok=True)

    def _record_digest(self, path: Path, digest: str) -> None:
        with self._lock:
            if digest not in self._manifests[path.parent]:
                with (path.parent / MANIFEST_NAME).open("a") as file:
                    file.write(f"\n{digest}")  # The leading newline ends an entry that a crash truncated.
                self._manifests[path.parent].add(digest)


def find_own_outputs(paths: Iterable[Path]) -> set[Path]:
    """Returns those of `paths` that an `OutputWriter` wrote, and that have not been edited since."""
    existing_paths = {path for path in paths if path.is_file()}
    manifests = _read_manifests(existing_paths)
    return {path for path in existing_paths if not _is_unmanaged(path, manifests)}


def _is_unmanaged(path: Path, manifests: dict[Path, set[str]]) -> bool:
    if path.is_symlink() or not path.is_file() or not manifests[path.parent]:
        return os.path.lexists(path)
    with path.open("rb") as file:
        return _compute_digest(path.name, file) not in manifests[path.parent]


def _compute_digest(name: str, file: io.BytesIO | io.BufferedReader) -> str:
    digest = hashlib.file_digest(file, "sha256")
    digest.update(os.fsencode(unicodedata.normalize("NFC", name)))
    return digest.hexdigest()[:32]


def _read_manifests(paths: Iterable[Path]) -> dict[Path, set[str]]:
    """Returns the recorded digests of each directory that holds one of `paths`."""
    return {
        manifest.parent: set(manifest.read_text("ascii", errors="replace").split()) if manifest.is_file() else set()
        for manifest in {path.parent / MANIFEST_NAME for path in paths}
    }


def _validate_distinct_paths(paths: Iterable[Path]) -> None:
    paths_by_key: dict[str, Path] = {}
    for path in paths:
        key = str(path).casefold()  # On macOS and Windows, names that differ only in case are one file.
        if key in paths_by_key:
            raise SodError(f"The outputs {paths_by_key[key]} and {path} are equal or differ only in case. Rename one.")
        paths_by_key[key] = path


def _validate_path_types(paths: Sequence[Path]) -> None:
    for path in paths:
        if path.is_dir():
            raise SodError(f"The output file {path} is a directory. Choose another output path (--out).")
    for directory in {parent for path in paths for parent in path.parents}:
        if os.path.lexists(directory) and not directory.is_dir():
            raise SodError(f"{directory} is not a directory. Choose another output path (--out).")
    for directory in {path.parent for path in paths}:
        existing_directory = next(parent for parent in (directory, *directory.parents) if parent.exists())
        if not os.access(existing_directory, os.W_OK | os.X_OK):
            raise SodError(f"{existing_directory} is read-only. Choose another output path (--out).")


def _validate_inputs_untouched(paths: Sequence[Path], input_files: Iterable[File]) -> None:
    input_paths, input_directories = set(), set()
    for file in input_files:
        if file.archive:
            input_paths.add(Path(str(file.archive.filename)))
        elif not is_bucket_path(file.path):
            input_paths.add(Path(file.path).expanduser())
            input_directories.add(Path(file.path).expanduser().parent)
    identities = {_get_inode(path) for path in input_paths | input_directories} - {None}
    media_directories = {path.parent for path in paths if path.suffix in files.IMAGE_SUFFIXES | files.VIDEO_SUFFIXES}
    for path in (*media_directories, *paths):
        if _get_inode(path) in identities:
            raise SodError(
                f"Writing to {path} would overwrite the inputs or mix with them. Choose another output path (--out)."
            )


def _get_inode(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else None
