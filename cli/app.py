"""The list of commands. Each imports heavy code (web, rich) only when it runs."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from . import (
    auditing,
    backing_up,
    consuming,
    dead_letters,
    health,
    migrating,
    rebuilding,
    replaying,
    retention,
    services,
    tailing,
    timeline,
    tokens,
    transfer,
    viewing,
    working,
)
from .demo import demo


class _Commands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Wrap each command's summary, which would otherwise be cut at the end of the line."""
        for command in self.commands.values():
            command.short_help = (command.help or "").partition("\n\n")[0]
        super().format_commands(ctx, formatter)


app = typer.Typer(
    cls=_Commands,
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command()(demo)
app.command()(services.up)
app.command()(services.serve)
app.command()(working.worker)
app.command("import")(transfer.import_)
app.command()(transfer.export)
app.command()(viewing.sessions)
app.command()(viewing.show)
app.command()(tailing.tail)
app.command()(tokens.token)
app.command()(health.status)
app.command()(consuming.consume)
app.command("consumers")(consuming.manage_consumers)
app.command()(dead_letters.dead_letters)
app.command()(timeline.blame)
app.command()(timeline.fork)
app.command()(timeline.rewind)
app.command()(replaying.replay)
app.command()(rebuilding.rebuild)
app.command()(retention.erase)
app.command()(retention.erasures)
app.command()(retention.prune)
app.command()(backing_up.backup)
app.command()(backing_up.restore)
app.command()(migrating.migrate)
app.add_typer(auditing.audit, name="audit")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"turnlog {version('turnlog')}")
        raise typer.Exit


@app.callback()
def _turnlog(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """The event log for AI agents. To see it at work, run `turnlog demo`."""
