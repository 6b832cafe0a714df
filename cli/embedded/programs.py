"""Finds programs on the PATH, or fetches conda-forge's builds into the user's cache."""

import hashlib
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import platformdirs

from ...schema import Unavailable

OLDEST_REDIS = 7
REDIS_PACKAGE = "redis-server 8.*"
FETCH_SECONDS = 600

Notify = Callable[[str], object]


def find_redis_server(*, notify: Notify | None = None) -> Path:
    """Return the PATH's `redis-server` if it is 7.0 or newer, else conda-forge's.

    `notify` is given a sentence for the user before a download begins.
    """
    installed = shutil.which("redis-server")
    if installed and _major_version(installed) >= OLDEST_REDIS:
        return Path(installed).absolute()
    try:
        return conda_program(REDIS_PACKAGE, "redis-server", notify=notify)
    except Unavailable as error:
        raise Unavailable(
            f"{error}\nTry again, or put redis-server {OLDEST_REDIS}.0 or newer on the PATH, "
            "or set TURNLOG_BUS to the URL of a running Redis."
        ) from error


def conda_program(
    package_spec: str, program: str, *, channel: str = "conda-forge", notify: Notify | None = None
) -> Path:
    """Return the path of a program in a conda package, which is fetched on first use.

    Any number of processes may call this at once: one fetches and the others wait for it.
    """
    digest = hashlib.sha256(f"{channel}::{package_spec}".encode()).hexdigest()[:12]
    home = platformdirs.user_cache_path("turnlog") / "programs" / digest
    # The link is made last, so a fetch that was interrupted leaves none.
    installed = home / "installed"
    if not installed.exists():
        if notify:
            notify(f"Fetching {program} from {channel}. This happens only once.")
        if failure := _fetch(channel, package_spec, installed):
            raise Unavailable(f"Could not fetch {program} from {channel}: {failure}")
    path = installed / "bin" / program
    if not path.exists():
        raise Unavailable(f"The package {package_spec} in {home} has no program {program}.")
    return path


def _fetch(channel: str, package_spec: str, link: Path) -> str | None:
    """Install a package and return why that failed, if it did."""
    if sys.platform == "win32":
        return "this works on Linux and macOS. On Windows, use WSL."
    # -P keeps this folder's modules from shadowing the script's imports.
    command = [sys.executable, "-P", Path(__file__).with_name("fetch.py")]
    try:
        child = subprocess.run(
            [*command, channel, package_spec, link],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=FETCH_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"the download did not finish in {FETCH_SECONDS} seconds."
    if child.returncode == 0:
        return None
    return child.stderr.strip() or f"the installer ended with status {child.returncode}."


def _major_version(redis_server: str) -> int:
    """Return 0 for a program that does not run or does not say."""
    try:
        answer = subprocess.run([redis_server, "--version"], capture_output=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return 0
    version = re.search(rb"\bv=(\d+)\.", answer.stdout)
    return int(version[1]) if version else 0
