"""A real nginx, with the configuration that the docs give."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress

import pytest

from support.gateway import snippets
from support.servers import HOST, free_port
from support.waiting import wait_until

_BUFFERS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


def program(name):
    """Without it the test is skipped, or in CI it fails."""
    if not (path := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on the PATH.")
    return path


@contextmanager
def nginx(folder, first_port, second_port, settings=""):
    """Yields its URL. Its logs are `*.log`.

    Ports and paths differ from the docs, and the second gateway serves only once the first is down.
    """
    port, [config] = free_port(), snippets("http.md", "nginx")
    for documented, used in {
        ":8470;": f":{first_port};",
        ":8471;": f":{second_port} backup;",
        "listen 8080;": f"listen {HOST}:{port};",
        "/var/log/nginx/": f"{folder}/",
    }.items():
        assert documented in config
        config = config.replace(documented, used)
    buffers = "".join(f"{each}_temp_path {folder}/{each};" for each in _BUFFERS)
    main = f"daemon off; master_process off; pid {folder}/nginx.pid; events {{}}"
    (folder / "nginx.conf").write_text(
        f"{main} http {{ access_log off; {buffers} {settings}\n{config} }}"
    )
    command = [program("nginx"), "-c", folder / "nginx.conf", "-e", folder / "nginx.log"]

    def is_listening():
        if process.poll() is not None:
            raise RuntimeError((folder / "nginx.log").read_text())
        with suppress(ConnectionError), socket.create_connection((HOST, port)):
            return True

    with subprocess.Popen(command) as process:
        try:
            wait_until(is_listening)
            yield f"http://{HOST}:{port}"
        finally:
            process.kill()
