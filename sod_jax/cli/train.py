"""`sod-jax train`"""

from typing import Any

import click

import sod_jax
from sod_jax.cli import config_options, options


@click.command("train", context_settings=options.WITH_OVERRIDES)
@config_options.add_source_argument("CONFIG")
@click.option("--workdir", required=True, metavar="DIR", help="The run's directory. An existing run is resumed.")
@click.option("--init", metavar="MODEL", help="Start from this model. CONFIG may then be omitted.")
@click.option("--val", multiple=True, metavar="DATA", help="Validation data, which selects the model to keep.")
@config_options.add_training_data_options
@options.cluster
def command(arguments: tuple[str, ...], workdir: str, **keywords: Any) -> None:
    """Train a network.

    CONFIG is a built-in name (supervised, pcanet, synergy, pcanet_tiny, ...) or a Python file. DATA is a directory or
    a prepared NAME:split. Training data given here replaces all of the config's datasets.
    """
    name, overrides = options.parse_config_arguments(arguments, optional=bool(keywords["init"]))
    cluster = {key: keywords.pop(key) for key in options.CLUSTER_PARAMETERS}
    is_primary_process = options.start_jax(**cluster)
    result = sod_jax.train(sod_jax.load_config(name, overrides, **keywords), workdir)
    if result.signal:
        click.echo(f"Stopped and saved at step {result.step}. Run the same command to resume.", err=True)
        raise SystemExit(128 + result.signal)
    if is_primary_process:
        click.echo(f"Trained for {result.step} steps. The model is {workdir.rstrip('/')}/model.safetensors.")
        if result.model_step == 0:
            click.echo("It has the initial model's weights, as no step scored higher on the validation data.")
        elif result.model_step < result.step:
            click.echo(f"It has the weights of step {result.model_step}, which scored highest on the validation data.")
