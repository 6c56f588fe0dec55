"""The choice of a log's format. It travels in the environment, so child agents follow it."""

import os

import click

VARIABLE = "BITDEW_LOG_FORMAT"

option = click.option(
    "--log-format",
    type=click.Choice(["text", "json"], case_sensitive=False),
    default="text",
    envvar=VARIABLE,
    expose_value=False,
    callback=lambda _, __, chosen: os.environ.update({VARIABLE: chosen}),
    help="json logs one object a line.",
)
