"""Encoding depth maps as HHA images: horizontal disparity, height above the ground, and angle to gravity."""

from collections.abc import Iterable, Sequence

import numpy as np

from sod_jax.data.depth.hha import encode
from sod_jax.data.depth.loading import read_depth, report_depth
from sod_jax.data.depth.maps import DepthSettings
from sod_jax.inference.files.input_files import ErrorCollector, InputFile, InputReport, get_all_files, list_inputs
from sod_jax.io import arguments, images
from sod_jax.io.arguments import PathLike
from sod_jax.io.output_checks import OutputWriter
from sod_jax.runtime.parallel import ordered_map
from sod_jax.runtime.progress import make_progress_bar


def hha(
    depth: images.Source,
    *,
    depth_kind: str | None = None,
    depth_scale: float | None = None,
    intrinsics: Sequence[float] | None = None,
) -> np.ndarray:
    """Encodes one depth map as an HHA image, with the constants of Gupta et al. (2014).

    Args:
        depth: A path, a PIL image or an array.
        depth_kind: As in `Predictor.predict`.
        depth_scale: As in `Predictor.predict`.
        intrinsics: As in `Predictor.predict`, in the depth map's pixels.

    Returns:
        uint8 [H, W, 3]: disparity, height, and the angle between the normal and gravity.

    Raises:
        SodError: If `depth` cannot be read, or its kind or unit is ambiguous.
    """
    measured = read_depth(depth, DepthSettings.from_user_input(depth_kind, depth_scale, intrinsics))
    report_depth([], [measured.name] if measured.is_flat else [])
    return encode(measured)


def write_hha_files(
    sources: PathLike | Iterable[PathLike],
    output_directory: PathLike,
    *,
    recursive: bool = False,
    overwrite: bool = False,
    depth_kind: str | None = None,
    depth_scale: float | None = None,
    intrinsics: Sequence[float] | None = None,
) -> int:
    """Writes the HHA image of each depth file to `output_directory/<stem>.png`, as `sod-jax hha` does.

    Args:
        sources: Depth files, directories or zips.
        output_directory: The directory to write to.
        recursive: Whether to include subdirectories, and mirror them in the output.
        overwrite: Whether to replace files that sod-jax did not write. Inputs are never replaced.
        depth_kind: As in `hha`.
        depth_scale: As in `hha`.
        intrinsics: As in `hha`.

    Returns:
        The number of files written.

    Raises:
        SodError: Before anything is written, if an argument or an output path is rejected. After the other inputs
            are done, if some cannot be read.
    """
    arguments.validate_flags(recursive=recursive)
    root = arguments.parse_output_path("output_directory", output_directory)
    settings = DepthSettings.from_user_input(depth_kind, depth_scale, intrinsics)
    inputs = list_inputs(arguments.parse_sources(sources), root, recursive=recursive, are_depth_maps=True)
    output_paths = {item: item.get_output_path(root, ".png") for item in inputs}
    depth_report, errors = InputReport(), ErrorCollector()
    with OutputWriter(output_paths.values(), get_all_files(inputs), overwrite=overwrite) as writer:

        def convert_file(item: InputFile) -> None:
            depth = read_depth(item.file, settings)
            writer.write(output_paths[item], images.encode_png(encode(depth)))
            depth_report.add({"depth": depth})

        writes = ordered_map(lambda item: errors.call(item, convert_file), inputs)
        for _ in make_progress_bar(writes, "HHA", len(inputs)):
            pass
    depth_report.log()
    errors.raise_errors(len(inputs))
    return len(inputs)
