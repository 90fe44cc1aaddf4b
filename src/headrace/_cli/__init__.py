"""The `headrace` command."""

import click

from headrace._cli.index import index


@click.group(commands=[index])
@click.version_option(package_name="headrace")
def main() -> None:
    """Tools for Headrace, the data loader."""
