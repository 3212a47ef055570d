"""`sod-jax benchmark`"""

from typing import Any

import click

import sod_jax
from sod_jax.cli import config_options, options


@click.command("benchmark", context_settings=options.WITH_OVERRIDES)
@config_options.add_source_argument("MODEL_OR_CONFIG")
@click.option("--mode", type=click.Choice(["infer", "train", "input"]), default="infer", show_default=True)
@click.option("--batch", type=click.IntRange(1), help="Images per call, over all devices. By default the config's.")
@click.option("--seconds", type=click.FloatRange(0), default=5.0, show_default=True, help="How long to measure.")
@config_options.add_training_data_options
def command(arguments: tuple[str, ...], mode: str, batch: int | None, **keywords: Any) -> None:
    """Time a network on random weights and inputs, or its input pipeline. The last line is images a second."""
    name, overrides = options.parse_config_arguments(arguments)
    sod_jax.tune_process()
    result = sod_jax.benchmark(name, overrides | ({"batch_size": str(batch)} if batch else {}), mode=mode, **keywords)
    click.echo(
        f"{name}, {mode}: {result.description}.\n"
        f"The first call took {result.first_call_seconds:.1f} s. Images a second:\n{result.images_per_second:.3f}"
    )
