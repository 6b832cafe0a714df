"""The commands that remove, save and restore data."""

import typer

commands = typer.Typer()
