"""The routes that give the console its numbers: the deployment's health, and token use."""

from collections import Counter, defaultdict

import msgspec
from starlette.responses import Response

from ....sessions import Status
from ..call import Call
from ..inputs import count
from ..responses import json_response
from ..routing import Routes

routes = Routes()

EVENTS_A_SUM = 2000


class StatusSample(msgspec.Struct):
    status: Status
    healthy: bool
    unserved_apps: list[str]


class TokenUse(msgspec.Struct):
    """By author, the sum of each field of `usage_metadata`, and the number of `responses`."""

    authors: dict[str, dict[str, float]]
    next_seq: int


@routes.add("GET", "/v1/console/status", needs="key", answer=StatusSample)
async def sample_status(call: Call) -> Response:
    """Show the servers, the number of records and each consumer's lag."""
    status = await call.log.status()
    return json_response(StatusSample(status, status.healthy, status.unserved_apps))


@routes.add(
    "GET",
    "/v1/console/apps/{app}/users/{user}/sessions/{session}/usage",
    needs="key",
    query={"first_seq": "The seq to begin at."},
    answer=TokenUse,
)
async def sum_token_use(call: Call) -> Response:
    """Add up the token use of up to 2,000 events. Go on from `next_seq` for the rest."""
    next_seq = call.query.get("first_seq", count) or 1
    authors: dict[str, Counter[str]] = defaultdict(Counter)
    async for record in call.log.records(call.key, first_seq=next_seq, limit=EVENTS_A_SUM):
        next_seq = record.seq + 1
        if record.event and (usage := record.event.usage_metadata):
            fields = msgspec.structs.asdict(usage).items()
            numbers = {name: value for name, value in fields if name != "extra" and value}
            authors[record.event.author].update(numbers, responses=1)
    return json_response(TokenUse({name: dict(sums) for name, sums in authors.items()}, next_seq))
