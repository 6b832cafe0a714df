"""A disk for the audit that can be filled."""

import os
import resource
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress


@contextmanager
def audit_disk(folder, size):
    """A tmpfs on `folder` where mounting works, and otherwise a limit on the size of files."""
    folder.mkdir(parents=True)
    mount = ["mount", "-t", "tmpfs", "-o", f"size={size},mode=700", "chaos", folder]
    if subprocess.run(mount, capture_output=True).returncode:
        yield _limit_file_sizes
        return

    def fill(sinks, seconds):
        filler = folder / "filler"
        with filler.open("wb", buffering=0) as file, suppress(OSError):
            os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(folder).free)
        time.sleep(seconds)
        filler.unlink()

    try:
        yield fill
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def _limit_file_sizes(sinks, seconds):
    """Only Linux can set the limits of another process."""

    def limit(size):
        for sink in sinks:
            with suppress(ProcessLookupError):
                resource.prlimit(sink.process.pid, resource.RLIMIT_FSIZE, (size, unlimited))

    unlimited = resource.RLIM_INFINITY
    limit(4096)
    time.sleep(seconds)
    limit(unlimited)
