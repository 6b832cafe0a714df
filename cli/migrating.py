"""`migrate`."""

from contextlib import AsyncExitStack
from typing import Annotated

import typer

from ..history import migrations
from ..history.sqlite import SqliteDatabase
from ..schema import InvalidInput
from .options import Options, command
from .terminal import counted, one_line, print_fields, print_json, progress_bar

commands = typer.Typer()

Target = Annotated[
    str, typer.Argument(metavar="URL", help="An empty database: postgresql://user@host/database.")
]


@commands.command()
@command
async def migrate(options: Options, url: Target) -> None:
    """Move a SQLite history to PostgreSQL, and check the copy.

    The SQLite file keeps its data, but turnlog no longer uses it: set TURNLOG_HISTORY to the URL.
    """
    async with AsyncExitStack() as closing:
        source = migrations.open_database(options.settings.history)
        closing.push_async_callback(source.close)
        if not isinstance(source, SqliteDatabase):
            raise InvalidInput(
                f"{source.name} is in PostgreSQL already. Name the SQLite history with --history."
            )
        target = migrations.open_postgres(url)
        closing.push_async_callback(target.close)
        if not (deployment := await migrations.read_deployment(source)):
            raise InvalidInput(f"There is no history at {source.name}. Name it with --history.")
        await migrations.migrate(source, partitions=deployment.partitions)

        from ..history.moving import move_history

        with progress_bar("Copying and checking") as progress:
            rows = await move_history(source, target, progress)
    if options.json:
        print_json({"from": source.name, "to": target.name, "rows": rows})
        return
    print(one_line(f"Moved {source.name} to {target.name}. Every row was read back and matches."))
    print_fields({table: counted(count, "row") for table, count in rows.items()})
    print("Set TURNLOG_HISTORY to the new URL, and start turnlog again on the same Redis.")
