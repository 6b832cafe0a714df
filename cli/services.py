"""`up` and `serve`."""

import os
from functools import partial
from typing import Annotated

import anyio
import typer

from ..schema.urls import without_secrets
from .api_key import ApiKey, require_key
from .lifetime import running, until_signalled
from .options import Options, command
from .terminal import print_fields, print_json

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8470

_Host = Annotated[str, typer.Option(metavar="ADDRESS", help="Where the gateway listens.")]
_Port = Annotated[
    int, typer.Option(min=0, max=65535, metavar="N", help="The gateway's port; 0 takes a free one.")
]
_Origins = Annotated[
    list[str] | None,
    typer.Option(
        "--origin",
        metavar="URL",
        help="A site whose pages may call the gateway; repeat it. Default: TURNLOG_ORIGINS.",
    ),
]


@command
async def up(
    options: Options,
    host: _Host = DEFAULT_HOST,
    port: _Port = DEFAULT_PORT,
    origins: _Origins = None,
) -> None:
    """Run Redis, the consumers and the gateway, with no set-up."""
    from .pipeline import run_pipeline

    start = run_pipeline(options.settings, host=host, port=port, origins=_listed(origins))
    async with until_signalled(), start as pipeline:
        announce(options, "turnlog", _gateway(pipeline.url, pipeline.key))
        await anyio.sleep_forever()


@command
async def serve(
    options: Options,
    host: _Host = DEFAULT_HOST,
    port: _Port = DEFAULT_PORT,
    origins: _Origins = None,
) -> None:
    """Run the HTTP gateway alone."""
    from ..consumers.ui import serve_gateway

    key = require_key(options.settings.directory)
    async with until_signalled(), options.connect() as log:
        gateway = partial(
            serve_gateway, log, api_key=key.secret, host=host, port=port, origins=_listed(origins)
        )
        async with running(gateway) as url:
            announce(options, "The gateway", _gateway(url, key))
            await anyio.sleep_forever()


def _listed(origins: list[str] | None) -> list[str]:
    return " ".join(origins or [os.environ.get("TURNLOG_ORIGINS", "")]).replace(",", " ").split()


def _gateway(url: str, key: ApiKey) -> dict[str, str]:
    return {"url": url, **({"link": key.link(f"{url}/")} if key.generated else {})}


def announce(options: Options, what: str, fields: dict[str, str]) -> None:
    settings = options.settings
    fields |= {"bus": without_secrets(settings.bus), "history": without_secrets(settings.history)}
    if options.json:
        print_json(fields)
    else:
        print(f"{what} is running. Press Ctrl-C to stop.")
        print_fields(fields)
