"""`sod-jax demo`"""

from pathlib import Path

import click

from sod_jax.cli import options
from sod_jax.runtime.process import tune_process


@click.command("demo")
@click.option("--out", "output_directory", default="demo-output", type=options.DIRECTORY, show_default=True)
@options.overwrite
def command(output_directory: Path, overwrite: bool) -> None:
    """Run the shipped models on a real image, then train and score a tiny PCANet on generated RGB-D scenes."""
    tune_process()
    from sod_jax.demo import run_demo

    result = run_demo(output_directory, overwrite=overwrite)
    if result.sample_path:
        click.echo(f"{result.sample_path} shows an image, and rgb-small's cut-out and depth. Below are the image in")
        click.echo("the dark, and what rgb-small and, with measured depth, rgbd-small find in it.\n")
    click.echo(result.report)
    click.echo(f"\n{result.figure_path} shows image, depth, mask and prediction. The model is in {result.workdir}.")
