"""`audit`: the commands on the audit files."""

from pathlib import Path
from typing import Annotated

import anyio.from_thread
import anyio.to_thread
import typer

from .failures import ExitCode
from .options import Options, command
from .terminal import counted, one_line, print_json, progress_bar

audit = typer.Typer(no_args_is_help=True, help="Work with the audit files.")


@audit.command()
@command
async def verify(
    options: Options,
    folder: Annotated[
        Path | None, typer.Argument(help="Default: `audit` in the data folder.")
    ] = None,
) -> None:
    """Check the audit's hash chain. It needs only the files."""
    from ..consumers import audit

    with progress_bar("Verifying") as progress:

        def on_progress(done: int, total: int) -> None:
            anyio.from_thread.check_cancelled()
            progress(done, total)

        report = await anyio.to_thread.run_sync(
            lambda: audit.verify(folder or options.settings.audit, on_progress=on_progress)
        )
    checked = f"{counted(report.records, 'record')} in {counted(report.files, 'file')}"
    if options.json:
        print_json(report)
    elif report.ok:
        print(f"The audit is whole: {checked}. Its last hash is {report.head}.")
        if report.erased:
            print(f"The content of {counted(report.erased, 'record')} has been erased.")
        if report.skipped:
            print(
                f"It lacks {counted(report.skipped, 'record')} deleted before the sink first ran."
            )
        if not report.end_checked:
            print("The folder has no `head` file, so lines missing at the end would not show.")
    else:
        print(*(one_line(str(problem)) for problem in report.problems), sep="\n")
        print(f"The audit is not whole; {checked} checked. Compare it with a backup.", flush=True)
    if not report.ok:
        raise typer.Exit(ExitCode.FAILED)
