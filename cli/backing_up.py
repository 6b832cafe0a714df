"""`backup` and `restore`."""

from pathlib import Path
from typing import Annotated

import typer

from .confirming import Yes, confirm
from .options import Options, command
from .terminal import one_line, print_json


@command
async def backup(
    options: Options,
    folder: Annotated[Path, typer.Argument(help="A new folder, outside the data folder.")],
) -> None:
    """Copy a running deployment: all that was acknowledged, and the audit with its key."""
    from .backups import take_backup

    manifest = await take_backup(options.settings, folder)
    if options.json:
        print_json({"backup": str(folder), "taken_at": manifest.taken_at})
    else:
        print(one_line(f"Backed up everything before {manifest.taken_at} to {folder}."))


@command
async def restore(
    options: Options,
    folder: Annotated[Path, typer.Argument(help="A folder that `backup` made.")],
    yes: Yes = False,
) -> None:
    """Put a backup in the data folder, running or not. It asks before it replaces any data."""
    from .backups.manifest import read_manifest
    from .backups.restoring import holds_data, restore_backup

    settings, manifest = options.settings, read_manifest(folder.expanduser())
    if holds_data(settings) and not yes:
        await confirm(
            f"This replaces the data in {settings.directory} with that of {manifest.taken_at}."
        )
        yes = True
    await restore_backup(settings, folder, replace=yes)
    if options.json:
        print_json({"directory": str(settings.directory), "taken_at": manifest.taken_at})
    else:
        print(one_line(f"Restored {settings.directory} to {manifest.taken_at}."))
