"""The `headrace` command."""

import click

from headrace._cli.index import index
from headrace._cli.run import run


@click.group(commands=[index, run])
@click.version_option(package_name="headrace")
def main() -> None:
    """Tools for Headrace, the data loader."""
