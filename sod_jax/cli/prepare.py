"""`sod-jax prepare`"""

from typing import Any

import click

from sod_jax.cli import options


@click.command("prepare")
@click.argument("name")
@click.option("--source", "sources", required=True, multiple=True, metavar="DIR_OR_ZIP", help="May be repeated.")
@click.option("--split", "splits", multiple=True, metavar="NAME=LIST_FILE", help="A split, as a list of images.")
@click.option("--draw-splits", type=int, metavar="SEED", help="Also draw random splits of PCANet's sizes.")
@click.option("--overwrite", is_flag=True, help="Replace a dataset that was prepared from other files.")
@click.option("--no-polarity-check", is_flag=True, help="Accept depth that the masks show to be inverted.")
@options.depth_options
def command(
    name: str,
    sources: tuple[str, ...],
    splits: tuple[str, ...],
    draw_splits: int | None,
    overwrite: bool,
    no_polarity_check: bool,
    depth_options: dict[str, Any],
) -> None:
    """Convert a directory or zip to a TFDS dataset, under $TFDS_DATA_DIR or ~/tensorflow_datasets.

    NAME is njud, nlpr, stereo797, stereo1000, lfsd, rgbd135, sip, ssd, dut_rgbd, duts, ecssd or a name of your own.
    """
    list_files = {split: path for split, _, path in (text.partition("=") for text in splits) if path}
    if len(list_files) != len(splits):
        raise click.UsageError("Each --split must be NAME=LIST_FILE, with a distinct name.")
    from sod_jax.data_builders import prepare

    dataset = prepare(
        name,
        sources,
        splits=list_files,
        draw_splits=draw_splits,
        overwrite=overwrite,
        check_polarity=not no_polarity_check,
        **depth_options,
    )
    click.echo(dataset)
