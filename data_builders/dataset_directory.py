"""A prepared dataset's directory: its location, its metadata, and writing it so that it is complete or absent."""

import contextlib
import io
import json
import os
from typing import Any

from etils import epath
from filelock import FileLock

from sod_jax.data.cache_entries import compute_cache_key, open_cache_entry
from sod_jax.data.depth.maps import DepthSettings
from sod_jax.data_builders.folder_builder import FolderBuilder
from sod_jax.data_builders.manifest import FORMAT_VERSION, READER_VERSION, BuildManifest
from sod_jax.data_builders.schema import StoredRecords
from sod_jax.errors import SodError
from sod_jax.io.storage import get_cache_directory, is_bucket_path, validate_format_version

METADATA_FILENAME = "metadata.json"
FILE_SIZES_FILENAME = "file_sizes.json"


def get_dataset_directory(name: str, data_dir: epath.PathLike | None = None) -> epath.Path:
    """Returns where TFDS stores the dataset: under `data_dir`, `$TFDS_DATA_DIR` or ~/tensorflow_datasets."""
    root = data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
    return epath.Path(root).expanduser() / name / str(FolderBuilder.VERSION)


def read_metadata(directory: epath.Path) -> Any:
    """Returns the metadata of the dataset in `directory`, or None if sod-jax prepared none there.

    Raises:
        SodError: If the metadata is corrupt, or a newer release wrote it.
    """
    path = directory / METADATA_FILENAME
    try:
        metadata = json.loads(path.read_text()) if path.exists() else {}
    except ValueError:
        raise SodError(f"{path} is corrupt. Delete {directory}, and prepare the dataset again.") from None
    if "sod_jax_format" not in metadata:
        return None
    validate_format_version(metadata["sod_jax_format"], FORMAT_VERSION, directory)
    return metadata


def get_reader_version(metadata: Any) -> int:
    """Returns the `READER_VERSION` that a dataset was prepared with. Release 0.3.0 stored none."""
    return metadata.get("reader_version", 1)


def is_complete(directory: epath.Path) -> bool:
    """Returns whether every file that `build_dataset` wrote in `directory` still has its size."""
    try:
        sizes = json.loads((directory / FILE_SIZES_FILENAME).read_text())
        return all((directory / name).stat().length == size for name, size in sizes.items())
    except OSError, ValueError:
        return False


def build_dataset(
    builder_class: type[FolderBuilder],
    name: str,
    manifest: BuildManifest,
    directory: epath.Path,
    *,
    check_polarity: bool,
    force_rebuild: bool = False,
) -> None:
    """Builds `manifest` in `directory`, unless that is up to date. The old dataset stays until the new is complete."""
    key = compute_cache_key(os.fspath(directory if is_bucket_path(directory) else directory.resolve()))
    # Two characters of the key bound the number of lock files.
    with FileLock(get_cache_directory("locks") / key[:2]):
        if not force_rebuild and is_complete(directory):
            metadata = read_metadata(directory)
            if (metadata["fingerprint"], get_reader_version(metadata)) == (manifest.fingerprint, READER_VERSION):
                return
        staging_parent = get_cache_directory("uploads", name) if is_bucket_path(directory) else directory.parent
        staging = epath.Path(staging_parent) / f".incomplete-{directory.name}"
        staging.rmtree(missing_ok=True)
        try:
            builder = builder_class(manifest=manifest, name=name, check_polarity=check_polarity, data_dir=staging)
            with contextlib.redirect_stdout(io.StringIO()):  # TFDS prints that it downloads, and the staging path.
                builder.download_and_prepare()
            sizes = {path.name: path.stat().length for path in builder.data_path.iterdir()}
            (builder.data_path / FILE_SIZES_FILENAME).write_text(json.dumps(sizes))
            if is_bucket_path(directory):
                _upload(builder.data_path, directory)
            else:
                if directory.exists():
                    directory.rename(staging / "replaced")
                builder.data_path.rename(directory)
        finally:
            staging.rmtree(missing_ok=True)


def _upload(local_directory: epath.Path, directory: epath.Path) -> None:
    """Replaces a dataset in a bucket, which has no rename: the metadata is deleted first and uploaded last."""
    for path in sorted(directory.iterdir() if directory.exists() else (), key=lambda path: path.suffix != ".json"):
        path.unlink()
    for path in sorted(local_directory.iterdir(), key=lambda x: (x.suffix == ".json", x.name == METADATA_FILENAME)):
        path.copy(directory / path.name)


def open_records(directory: epath.Path, metadata: Any, split: str, settings: DepthSettings) -> StoredRecords:
    """Opens `split` of the dataset in `directory`, with `settings` in place of the stored depth settings.

    Raises:
        SodError: If a file of the dataset is missing or truncated.
    """
    # Release 0.3.0 and TFDS's own `download_and_prepare` record no file sizes.
    if (directory / FILE_SIZES_FILENAME).exists() and not is_complete(directory):
        raise SodError(f"A file in {directory} is missing or truncated. Run `sod-jax prepare` again.")
    version = f"{metadata['fingerprint']}-{get_reader_version(metadata)}"
    # ArrayRecord reads only local files.
    local_directory = _download(directory, version) if is_bucket_path(directory) else directory.resolve()
    summary = {key: value for key, value in metadata["splits"][split].items() if key not in ("names", "digests")}
    return StoredRecords(os.fspath(local_directory), version, split, settings, summary)


def _download(directory: epath.Path, version: str) -> epath.Path:
    local_directory = epath.Path(open_cache_entry("downloads", directory, version))
    with FileLock(local_directory / ".lock"):
        for path in directory.iterdir():
            local_path = local_directory / path.name
            # The size also shows a download that was interrupted.
            if not local_path.exists() or local_path.stat().length != path.stat().length:
                path.copy(local_path, overwrite=True)
    return local_directory
