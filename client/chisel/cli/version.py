"""`chisel version`."""

import click

import chisel


@click.command(hidden=True)
def version() -> None:
    """Print chisel's version."""
    click.echo(f"chisel {chisel.__version__}")
