"""`migrate`."""

import typer

commands = typer.Typer()
