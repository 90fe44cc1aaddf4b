"""The `headrace` command."""

import click

from headrace._cli.check import check
from headrace._cli.doctor import doctor
from headrace._cli.index import index
from headrace._cli.preview import preview
from headrace._cli.profile import profile
from headrace._cli.run import run


@click.group(commands=[check, doctor, index, preview, profile, run])
@click.version_option(package_name="headrace")
def main() -> None:
    """Tools for Headrace, the data loader."""
