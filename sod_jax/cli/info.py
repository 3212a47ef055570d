"""`sod-jax info`"""

import click

import sod_jax
from sod_jax.cli import config_options, options


@click.command("info", context_settings=options.WITH_OVERRIDES)
@config_options.add_source_argument("MODEL_OR_CONFIG")
def command(arguments: tuple[str, ...]) -> None:
    """Print a network's inputs, outputs, parameter count, FLOPs and resolved config."""
    click.echo(sod_jax.info(*options.parse_config_arguments(arguments)))
