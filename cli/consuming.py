"""`consume` and `consumers`."""

import os
from functools import partial
from typing import Annotated, Any, Literal

import typer

from ..schema import InvalidInput
from .failures import reporting_failures
from .health import consumer_advice, describe_consumer
from .lifetime import running, until_signalled
from .options import Options, command
from .services import Metrics, stay_up
from .terminal import note, one_line, print_fields, print_json


def load_consumer(target: str) -> Any:
    """The `Consumer` at `MODULE:NAME`. Call it before the event loop runs, as a parser is."""
    from ..consumers import Consumer
    from ..producers.loading import load

    def checked(found: object) -> Consumer:
        if not isinstance(found, Consumer):
            raise InvalidInput("It is no consumer. Put `@consumer(NAME)` above an async function.")
        return found

    with reporting_failures():
        return load(target, "consumer", checked)


def _role(target: str) -> object:
    if target in ("session", "audit", "webhook"):
        return target
    if ":" not in target:
        raise typer.BadParameter(f"Choose session, audit, webhook or MODULE:NAME, not {target!r}.")
    return load_consumer(target)


def _for_webhooks(name: str, metavar: str, help: str) -> Any:
    return typer.Option(f"--{name}", metavar=metavar, help=f"For webhook: {help}")


@command
async def consume(
    options: Options,
    consumer: Annotated[
        Any,
        typer.Argument(
            parser=_role,
            metavar="session|audit|webhook|MODULE:NAME",
            help="session keeps history and state; audit writes the audit files; webhook posts "
            "records, signed with TURNLOG_WEBHOOK_SECRET; MODULE:NAME is your own.",
        ),
    ],
    url: Annotated[
        str | None, _for_webhooks("url", "URL", "where to post. Default: TURNLOG_WEBHOOK_URL.")
    ] = None,
    name: Annotated[
        str | None, _for_webhooks("name", "NAME", "one for each receiver. Default: webhook.")
    ] = None,
    start: Annotated[
        str | None, _for_webhooks("start", "WHEN", "now (default), first or a time, if it is new.")
    ] = None,
    apps: Annotated[
        list[str] | None, _for_webhooks("app", "ID", "only this app's records; repeat it.")
    ] = None,
    kinds: Annotated[
        list[str] | None,
        _for_webhooks("kind", "KIND", "event (default), created, run or deleted; repeat it."),
    ] = None,
    timeout: Annotated[
        float | None, _for_webhooks("timeout", "SECONDS", "how long to wait for it. Default: 15.")
    ] = None,
    concurrency: Annotated[
        int | None, _for_webhooks("concurrency", "N", "the most requests at once. Default: 16.")
    ] = None,
    metrics: Metrics = None,
) -> None:
    """Run one consumer alone. Start it again to share its work."""
    from .. import consumers

    given = {"url": url, "name": name, "start": start, "apps": apps, "kinds": kinds}
    given |= {"timeout": timeout, "concurrency": concurrency}
    given = {option: value for option, value in given.items() if value is not None}
    if consumer == "webhook":
        name, (role, fields) = name or consumer, _webhook(**given)
    elif given:
        raise InvalidInput("Those options are for `consume webhook`. See `turnlog consume -h`.")
    elif consumer == "audit":
        name, role, fields = consumer, consumers.consume_audit, {"audit": options.settings.audit}
    elif consumer == "session":
        name, role, fields = consumer, consumers.consume_sessions, {}
    else:
        name, role, fields = consumer.name, partial(consumers.consume, consumer=consumer), {}
    async with until_signalled(), options.connect() as log, running(partial(role, log)):
        fields = {key: str(fields[key]) for key in fields}
        await stay_up(options, log, metrics, f"The {name} consumer", fields)


def _webhook(url: str = "", **given: Any) -> tuple[Any, dict[str, str]]:
    from ..consumers.webhook import consume_webhook, origin, read_url

    if not (url := url or os.environ.get("TURNLOG_WEBHOOK_URL", "")):
        raise InvalidInput("Say where to post, with --url or TURNLOG_WEBHOOK_URL.")
    secret = os.environ.get("TURNLOG_WEBHOOK_SECRET", "")
    role = partial(consume_webhook, url=url, secret=secret, **given)
    return role, {"receiver": origin(read_url(url))}


@command
async def manage_consumers(
    options: Options,
    action: Annotated[Literal["list", "move", "remove"], typer.Argument()] = "list",
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="The consumer.")] = None,
    to: Annotated[
        str | None, typer.Option(metavar="WHEN", help="For move: now, first or a time.")
    ] = None,
) -> None:
    """List the consumers, move one to another place in the log, or remove one."""
    from ..consumers import move_consumer, remove_consumer

    if (name is None) != (action == "list") or (to is None) == (action == "move"):
        raise InvalidInput(
            "Use `consumers`, `consumers move NAME --to WHEN` or `consumers remove NAME`."
        )
    async with options.connect() as log:
        if name is not None:
            await (remove_consumer(log, name) if to is None else move_consumer(log, name, to))
            note(f"Removed {name}." if to is None else f"Moved {name} to {to}.")
        status = await log.status()
    if options.json:
        print_json(
            [
                {
                    "name": each,
                    "workers": status.workers[each],
                    "lag": status.lag[each],
                    "lag_seconds": status.lag_seconds[each],
                    "parked": status.parked.get(each, 0),
                    "stall": status.stalls.get(each),
                }
                for each in status.lag
            ]
        )
    else:
        print_fields({each: describe_consumer(status, each) for each in status.lag})
        for advice in consumer_advice(status, []):
            print(f"\n{one_line(advice)}")
