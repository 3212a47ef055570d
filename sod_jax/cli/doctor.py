"""`sod-jax doctor`"""

from typing import Any

import click

import sod_jax
from sod_jax.cli import config_options, options


@click.command("doctor", context_settings=options.WITH_OVERRIDES)
@config_options.add_source_argument("[CONFIG]")
@click.option("--seconds", type=click.FloatRange(0), default=3.0, show_default=True, help="How long to measure a rate.")
@config_options.add_training_data_options
def command(arguments: tuple[str, ...], **keywords: Any) -> None:
    """Check that the accelerator agrees with the CPU, and that the input pipeline keeps it busy.

    CONFIG is by default synergy, or synergy_tiny without an accelerator. The exit status is 1 on disagreement.
    """
    name, overrides = options.parse_config_arguments(arguments, optional=True)
    sod_jax.tune_process()
    diagnosis = sod_jax.doctor(name, overrides, **keywords)
    click.echo(diagnosis)
    if not diagnosis.is_correct:
        raise SystemExit(1)
