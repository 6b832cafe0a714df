"""The commands that go back in time."""

import typer

commands = typer.Typer()
