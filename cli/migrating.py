"""`migrate`."""

from contextlib import AsyncExitStack
from typing import Annotated

import typer

from ..history import migrations
from ..history.snapshots import sqlite_file
from ..history.sqlite import SqliteDatabase
from ..schema import InvalidInput
from .options import Options, command
from .terminal import counted, one_line, print_fields, print_json, progress_bar

_AFTER_SWITCH = (
    "Set TURNLOG_HISTORY to the new URL, and start turnlog again on the same Redis. "
    "Then delete the SQLite file: erasures no longer reach it."
)
_AFTER_REHEARSAL = (
    "That was a rehearsal, and the SQLite history is still the one in use. Try the copy with a "
    "Redis of its own, and then drop it. To move for good, add --switch."
)

Target = Annotated[
    str, typer.Argument(metavar="URL", help="An empty database: postgresql://user@host/database.")
]


@command
async def migrate(
    options: Options,
    url: Target,
    switch: Annotated[
        bool, typer.Option("--switch", help="Give the deployment to the copy, and retire the file.")
    ] = False,
) -> None:
    """Copy a SQLite history to PostgreSQL, and check the copy.

    Without --switch it is a rehearsal: the copy is another deployment, and this one goes on.
    """
    async with AsyncExitStack() as closing:
        source = migrations.open_database(options.settings.history)
        closing.push_async_callback(source.close)
        if not (isinstance(source, SqliteDatabase) and (file := sqlite_file(source.name))):
            raise InvalidInput(
                f"{source.name} is in PostgreSQL already. Name the SQLite history with --history."
            )
        target = migrations.open_postgres(url)
        closing.push_async_callback(target.close)
        if not (deployment := await migrations.read_deployment(source)):
            raise InvalidInput(f"There is no history at {source.name}. Name it with --history.")
        await migrations.migrate(source, partitions=deployment.partitions)

        from ..history.moving import move_history, rehearse_move

        with progress_bar("Copying and checking") as progress:
            if switch:
                rows = await move_history(source, target, progress)
            else:
                rows = await rehearse_move(file, target, progress)
    if options.json:
        print_json({"from": source.name, "to": target.name, "switched": switch, "rows": rows})
        return
    print(one_line(f"Copied {source.name} to {target.name}. Every row was read back and matches."))
    print_fields({table: counted(count, "row") for table, count in rows.items()})
    print(_AFTER_SWITCH if switch else _AFTER_REHEARSAL)
