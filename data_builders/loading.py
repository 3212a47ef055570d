"""From a `DATA` argument to a `Dataset`. A directory is prepared in the cache, and again when its files change."""

import dataclasses
import logging
import marshal
import os
from collections.abc import Collection
from typing import Any

from etils import epath

from sod_jax.data.cache_entries import compute_cache_key, open_cache_entry
from sod_jax.data.dataset import Dataset
from sod_jax.data.depth.maps import DepthSettings, UnknownDepthKind
from sod_jax.data.discovery.aliases import canonicalize_name
from sod_jax.data.discovery.examples import get_dataset_label
from sod_jax.data.discovery.roles import get_roles
from sod_jax.data.discovery.spec import DEFAULT_DEPTH_SETTINGS, DataSpec
from sod_jax.data.fields import get_field, get_field_roles
from sod_jax.data.modalities import MODALITIES
from sod_jax.data_builders.benchmarks import BENCHMARKS
from sod_jax.data_builders.dataset_directory import (
    build_dataset,
    get_dataset_directory,
    get_reader_version,
    open_records,
    read_metadata,
)
from sod_jax.data_builders.depth_storage import warn_of_inverted_polarity
from sod_jax.data_builders.folder_builder import FolderBuilder
from sod_jax.data_builders.manifest import READER_VERSION, make_manifest
from sod_jax.data_builders.schema import get_storage
from sod_jax.errors import SodError, format_list
from sod_jax.io.storage import as_path, resolve_path

log = logging.getLogger(__name__)


def open_dataset(
    data: str, roles: Collection[str], *, depth: DepthSettings = DEFAULT_DEPTH_SETTINGS, depth_is_optional: bool = False
) -> Dataset:
    """Opens the split that `data` names, with those of `roles` that it has.

    Args:
        data: A directory, a zip or `NAME:split`, with optional `::key=value` settings.
        roles: "mask", and any roles of modalities. A directory's other files are never read.
        depth: The depth settings of a directory that gives none of its own. A prepared dataset keeps those that it
            was prepared with, unless `data` overrides them.
        depth_is_optional: Whether to leave out depth of ambiguous kind, instead of raising an error.

    Returns:
        The split.

    Raises:
        SodError: If the dataset does not exist or cannot be read.
    """
    spec = DataSpec.parse(data)
    is_prepared = spec.is_name and get_dataset_directory(canonicalize_name(spec.location)).exists()
    if is_prepared or not as_path(spec.location).exists():
        return _open_prepared(spec, roles)
    spec = dataclasses.replace(spec, depth=spec.depth.with_defaults(depth))
    try:
        return _open_directory(spec, roles)
    except UnknownDepthKind:
        if not depth_is_optional:
            raise
        log.info("%s: depth error is not measured, as depth_kind (--depth-kind) is not set.", spec.location)
        return _open_directory(spec, set(roles) - {"depth"})


def open_dataset_for_fields(
    data: str,
    required_fields: Collection[str],
    optional_fields: Collection[str] = (),
    *,
    depth: DepthSettings = DEFAULT_DEPTH_SETTINGS,
) -> Dataset:
    """Opens `data` with the files that the given batch fields are made from.

    Args:
        data: A directory, a zip or `NAME:split`, with optional `::key=value` settings.
        required_fields: The batch fields that every example must supply.
        optional_fields: Fields that are read if the dataset supplies them; see `Dataset.has_field`. Optional depth
            whose kind is ambiguous is left out.
        depth: The depth settings of a directory that gives none of its own.

    Returns:
        The split that `data` names.

    Raises:
        SodError: If the dataset cannot be read, or lacks the files of a required field.
    """
    required_roles = get_field_roles(required_fields)
    roles = required_roles | get_field_roles(optional_fields)
    dataset = open_dataset(data, roles, depth=depth, depth_is_optional="depth" not in required_roles)
    for name in required_fields:
        if not dataset.has_field(name):
            field = get_field(name)
            raise SodError(
                f"{data} has no {field.description}, which the field '{name}' needs for every image. Name their "
                f"directory with ::{get_roles()[field.roles[0]].option}=DIRECTORY, and prepare the dataset again if it "
                "is a prepared one."
            )
    return dataset


def _open_prepared(spec: DataSpec, roles: Collection[str]) -> Dataset:
    name = canonicalize_name(spec.location)
    directory = get_dataset_directory(name)
    metadata = read_metadata(directory) if name.isidentifier() else None
    if metadata is None:
        if name in BENCHMARKS:
            raise SodError(f"The dataset {name} is not prepared. {BENCHMARKS[name].MANUAL_DOWNLOAD_INSTRUCTIONS}")
        raise SodError(f"{spec.location} is neither a directory nor a dataset made by `sod-jax prepare`.")
    if get_reader_version(metadata) < READER_VERSION:
        log.info("An earlier release prepared %s. Repeat its `sod-jax prepare` to read the source files again.", name)
    split = _choose_split(spec, metadata["splits"], f"{name}:SPLIT")
    return _make_dataset(directory, metadata, split, f"{name}:{split}", spec, roles)


def _open_directory(spec: DataSpec, roles: Collection[str]) -> Dataset:
    path = os.fspath(resolve_path(spec.location))
    source = dataclasses.replace(spec, location=path)
    manifest = make_manifest([source], FolderBuilder.DEFAULT_SPLIT, roles={"image", *roles})
    split = _choose_split(spec, manifest.splits, f"{spec.location}::split=SPLIT")
    manifest = dataclasses.replace(manifest, splits={split: manifest.splits[split]})
    present_roles = manifest.roles
    # The copy holds the results of each modality's `read`, so it is made again when a user edits that method.
    readers = [MODALITIES[role].read.__code__ for role in present_roles if role in MODALITIES]
    version = f"{manifest.fingerprint}-{READER_VERSION}-{compute_cache_key(*(marshal.dumps(x, 2) for x in readers))}"
    # Each installation has its own copy, as replacing a shared one would break another installation's running command.
    reader_paths = [reader.co_filename for reader in readers]
    depth = spec.depth if "depth" in present_roles else None
    variant = ascii((split, present_roles, dict(spec.directories), depth, reader_paths))
    entry = open_cache_entry("folders", path, version, variant=variant)
    directory = epath.Path(entry / "dataset")
    build_dataset(FolderBuilder, "directory", manifest, directory, check_polarity=False)
    metadata = read_metadata(directory)
    label = get_dataset_label(spec.location) + (f":{split}" if spec.split else "")
    warn_of_inverted_polarity(metadata["splits"][split], spec.depth, label)
    stored_spec = dataclasses.replace(spec, depth=DEFAULT_DEPTH_SETTINGS)  # The copy stores the depth settings.
    return _make_dataset(directory, metadata, split, label, stored_spec, roles)


def _choose_split(spec: DataSpec, splits: Collection[str], example: str) -> str:
    if spec.split in splits or (spec.split is None and len(splits) == 1):
        return spec.split or next(iter(splits))
    hint = " Drawn splits come from `sod-jax prepare --draw-splits SEED`." if "drawn" in (spec.split or "") else ""
    raise SodError(f"{spec.location} has the splits {format_list(splits)}. Name one of them, as in {example}.{hint}")


def _make_dataset(
    directory: epath.Path, metadata: Any, split: str, label: str, spec: DataSpec, roles: Collection[str]
) -> Dataset:
    split_metadata = metadata["splits"][split]
    example_count = len(split_metadata["names"])
    indices = range(example_count)[spec.rows]
    label += f"[{indices.start}:{indices.stop}]" if len(indices) < example_count else ""
    if not indices:
        raise SodError(f"{label} is empty: the split has {example_count} images.")
    names, digests = split_metadata["names"][spec.rows], split_metadata["digests"][spec.rows]
    present_roles = frozenset(role for role in roles if split_metadata["roles"].get(role) == example_count)
    for role in sorted(present_roles - {"image"}):
        get_storage(role).report(split_metadata, names, label, spec)
    return Dataset(label, open_records(directory, metadata, split, spec.depth), indices, names, digests, present_roles)
