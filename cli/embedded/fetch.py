"""A script that installs one conda package: `fetch.py CHANNEL PACKAGE_SPEC LINK`.

LINK points to the installation once that is whole. A failure's cause goes to standard error.
This is a process of its own because py-rattler can crash the interpreter as it shuts down.
"""

import asyncio
import fcntl
import os
import shutil
import sys
from pathlib import Path

from rattler import Gateway, Subdir, VirtualPackage, install, solve
from rattler.exceptions import GatewayError, SolverError


async def fetch(channel: str, package_spec: str, link: Path) -> None:
    home = link.parent
    # Packages have their prefix written into them, so it cannot be renamed into place.
    prefix, downloads = home / "prefix", home / "downloads"
    home.mkdir(parents=True, exist_ok=True)
    with (home / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if link.exists():
            return
        link.unlink(missing_ok=True)
        for leftover in (prefix, downloads):
            shutil.rmtree(leftover, ignore_errors=True)
        records = await solve(
            [channel],
            [package_spec],
            gateway=Gateway(cache_dir=downloads / "index"),
            virtual_packages=VirtualPackage.detect(),
        )
        await install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
        shutil.rmtree(downloads, ignore_errors=True)
        link.symlink_to(prefix.name)


def explain(error: Exception) -> str:
    detail = " ".join(str(error).split())
    if isinstance(error, SolverError):
        return f"it has no build for this machine, {Subdir.current()} ({detail})"
    if isinstance(error, GatewayError):
        return f"its index cannot be read. Is this machine online? ({detail})"
    return detail


if __name__ == "__main__":
    channel, package_spec, link = sys.argv[1:]
    try:
        asyncio.run(fetch(channel, package_spec, Path(link)))
    except Exception as error:
        print(explain(error), file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)
