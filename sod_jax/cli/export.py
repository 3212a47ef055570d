"""`sod-jax export`"""

from pathlib import Path
from typing import Any

import click

import sod_jax
from sod_jax.cli import options


@click.command("export")
@click.argument("model")
@click.option("--out", "output_path", required=True, type=options.FILE, metavar="FILE")
@click.option(
    "--format",
    type=click.Choice(["safetensors", "compact", "stablehlo", "onnx", "onnx-int8"]),
    help="By default that of FILE's suffix. compact omits a frozen backbone's weights; onnx-int8 is quantised.",
)
@options.size
@options.overwrite
def command(model: str, output_path: Path, **keywords: Any) -> None:
    """Write MODEL as one file: a model file, StableHLO that runs with JAX alone, or ONNX."""
    click.echo(f"Wrote {sod_jax.export(model, output_path, **keywords)}.")
