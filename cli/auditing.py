"""`audit`: the commands on the audit files."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .blocking import with_progress
from .failures import ExitCode
from .options import Options, command
from .terminal import counted, one_line, print_json

if TYPE_CHECKING:
    from ..consumers.audit import Report

audit = typer.Typer(no_args_is_help=True, help="Work with the audit files.")

_Folder = Annotated[Path | None, typer.Argument(help="Default: `audit` in the data folder.")]


@audit.command()
@command
async def verify(
    options: Options,
    folder: _Folder = None,
    keys: Annotated[
        list[str] | None,
        typer.Option("--key", metavar="HEX", help="A public key to trust, from `audit key`."),
    ] = None,
    checkpoints: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Checkpoints kept elsewhere, from `audit checkpoint`."),
    ] = None,
) -> None:
    """Check the audit's chain and signatures. It needs only the files and a public key."""
    from ..consumers import audit
    from ..consumers.audit.signatures import SigningKey, key_path

    kept = audit.load_checkpoints(checkpoints) if checkpoints else []
    own_key = key_path(options.settings.directory)
    if not (folder or keys or kept) and own_key.exists():
        keys = [SigningKey(own_key).public]
    folder = folder or options.settings.audit
    report = await with_progress(
        "Verifying",
        lambda step: audit.verify(folder, keys=keys or (), checkpoints=kept, on_progress=step),
    )
    if options.json:
        print_json(report)
    else:
        print(*map(one_line, _describe(report)), sep="\n", flush=True)
    if not report.ok:
        raise typer.Exit(ExitCode.FAILED)


def _describe(report: "Report") -> list[str]:
    checked = f"{counted(report.records, 'record')} in {counted(report.files, 'file')}"
    if not (report.ok and (signed := report.checkpoint)):
        advice = "Compare it with a backup."
        if all(problem.cause == "lost" for problem in report.problems):
            advice = "Once you know the cause, run `turnlog audit acknowledge`."
        return [*map(str, report.problems), f"The audit is not whole; {checked} checked. {advice}"]
    lines = [
        f"The audit is whole: {checked}.",
        f"It was signed at {signed.signed_at} with the key {signed.key}.",
    ]
    if not report.key_trusted:
        lines.append("That key is the folder's own claim. To rule out a forgery, pass --key.")
    if unsigned := report.lines - signed.line:
        lines.append(f"No signature covers its last {counted(unsigned, 'line')} yet.")
    if report.erased:
        lines.append(f"The content of {counted(report.erased, 'record')} has been erased.")
    if report.skipped:
        gone = counted(report.skipped, "record")
        lines.append(f"It lacks {gone} purged or erased before the sink came to them.")
    lines += [f"History was restored from a backup at {time}." for time in report.restores]
    return lines + [
        f"The loss found at {loss.found_at} is acknowledged: {loss.acknowledgement.reason}"
        for loss in report.losses
        if loss.acknowledgement
    ]


@audit.command()
@command
async def key(options: Options) -> None:
    """Print the public key that verifies this deployment's audit."""
    from ..consumers.audit.signatures import SigningKey, key_path

    public = SigningKey(key_path(options.settings.directory)).public
    if options.json:
        print_json({"key": public})
    else:
        print(public)


@audit.command()
@command
async def checkpoint(options: Options, folder: _Folder = None) -> None:
    """Print the latest signed checkpoint, to be kept elsewhere."""
    from ..consumers.audit import latest_checkpoint

    print_json(latest_checkpoint(folder or options.settings.audit))


@audit.command()
@command
async def acknowledge(
    options: Options,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="What happened, for the record.")],
    folder: _Folder = None,
) -> None:
    """Sign that the losses noted in the audit are known, so that it verifies again."""
    from ..consumers import audit
    from ..consumers.audit.signatures import key_path

    folder, key_file = folder or options.settings.audit, key_path(options.settings.directory)
    losses = await with_progress(
        "Verifying", lambda step: audit.acknowledge(folder, key_file, reason, on_progress=step)
    )
    if options.json:
        print_json({"acknowledged": [loss.line for loss in losses]})
    elif losses:
        print(
            *(one_line(f"Acknowledged the loss found at {x.found_at}.") for x in losses), sep="\n"
        )
    else:
        print("There is no loss to acknowledge.")


@audit.command()
@command
async def restored(options: Options, folder: _Folder = None) -> None:
    """Note in the audit that you have restored history by your own means. Stop the sink first."""
    from ..consumers.audit.files import reading
    from ..consumers.audit.sink import note_restore
    from ..history.migrations import open_database

    with reading(folder or options.settings.audit) as found:
        history = open_database(options.settings.history)
    try:
        erased = await note_restore(history, options.settings, found)
    finally:
        await history.close()
    if options.json:
        print_json({"audit": str(found), "erased_again": erased})
        return
    if erased:
        print(f"Erased {counted(erased, 'user')} again, whom the restore had brought back.")
    print("The audit now goes on from where history ends.")
