"""`up` and `serve`."""

import os
import re
from contextlib import AsyncExitStack
from functools import partial
from typing import Annotated, Any, NamedTuple

import anyio
import typer

from ..schema.urls import without_secrets
from ..sessions import Log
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


class Address(NamedTuple):
    host: str
    port: int


def _address(text: str) -> Address:
    found = re.fullmatch(r"(?:\[(.+)\]:|([^:]+):)?([0-9]{1,5})", text)
    if not found or int(found[3]) > 65535:
        raise typer.BadParameter("Give a port, such as 9464, or HOST:PORT, such as 0.0.0.0:9464.")
    return Address(found[1] or found[2] or DEFAULT_HOST, int(found[3]))


Metrics = Annotated[
    Any,
    typer.Option(
        parser=_address,
        metavar="[HOST:]PORT",
        help="Serve Prometheus metrics there, on loopback unless a host is given.",
    ),
]


@command
async def up(
    options: Options,
    host: _Host = DEFAULT_HOST,
    port: _Port = DEFAULT_PORT,
    origins: _Origins = None,
    metrics: Metrics = None,
) -> None:
    """Run Redis, the consumers and the gateway, with no set-up."""
    from .pipeline import run_pipeline

    start = run_pipeline(options.settings, host=host, port=port, origins=_listed(origins))
    async with until_signalled(), start as pipeline:
        fields = _gateway(pipeline.url, pipeline.key)
        await stay_up(options, pipeline.log, metrics, "turnlog", fields)


@command
async def serve(
    options: Options,
    host: _Host = DEFAULT_HOST,
    port: _Port = DEFAULT_PORT,
    origins: _Origins = None,
    metrics: Metrics = None,
) -> None:
    """Run the HTTP gateway alone."""
    from ..consumers.ui import serve_gateway

    key = require_key(options.settings.directory)
    async with until_signalled(), options.connect() as log:
        gateway = partial(
            serve_gateway, log, api_key=key.secret, host=host, port=port, origins=_listed(origins)
        )
        async with running(gateway) as url:
            await stay_up(options, log, metrics, "The gateway", _gateway(url, key))


def _listed(origins: list[str] | None) -> list[str]:
    return " ".join(origins or [os.environ.get("TURNLOG_ORIGINS", "")]).replace(",", " ").split()


def _gateway(url: str, key: ApiKey) -> dict[str, str]:
    return {"url": url, **({"link": key.link(f"{url}/")} if key.generated else {})}


async def stay_up(
    options: Options, log: Log, metrics: Address | None, what: str, fields: dict[str, str]
) -> None:
    """Say that a role is ready, and serve its metrics, if asked for, until cancelled."""
    async with AsyncExitStack() as stack:
        if metrics:
            from ..sessions.metrics import serve_metrics

            serving = partial(serve_metrics, log, host=metrics.host, port=metrics.port)
            fields["metrics"] = await stack.enter_async_context(running(serving))
        _announce(options, what, fields)
        await anyio.sleep_forever()


def _announce(options: Options, what: str, fields: dict[str, str]) -> None:
    settings = options.settings
    fields |= {"bus": without_secrets(settings.bus), "history": without_secrets(settings.history)}
    if options.json:
        print_json(fields)
    else:
        print(f"{what} is running. Press Ctrl-C to stop.")
        print_fields(fields)
