"""The one rule that pairs a tool call with its progress and its results."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Literal

from .content import ToolCall, ToolResult
from .event import Event

_REMEMBERED_CLOSED_CALLS = 1000

_Key = tuple[Literal["id", "name without id", "name"], str]


@dataclass(eq=False, slots=True)
class Exchange:
    """A tool call, and what has come of it so far."""

    call: ToolCall
    event: Event
    """The event that made the call."""
    long_running: bool
    """The result comes from outside the turn: from a job, or after a person's decision."""
    result: ToolResult | None = None
    """The latest result. While the call is open, it is an interim one."""
    closed: bool = False


class CallTracker:
    """Pairs the events of one session as they come: by call id, else by name.

    Where several open calls fit, the newest event's are served first, in their order.
    It holds the open calls, and the last 1,000 closed ones in case they report again.
    """

    def __init__(self) -> None:
        self._open: dict[Exchange, None] = {}
        self._waiting: dict[_Key, OrderedDict[Exchange, None]] = {}
        self._closed: OrderedDict[str, Exchange] = OrderedDict()

    def add(self, event: Event) -> list[Exchange | None]:
        """Take the next event. Gives the exchange of each of its `tool_results()`, or None.

        Chunks open and close nothing: the event that ends the stream does.
        """
        if event.partial:
            return [self._exchange_of(result) for result in event.tool_results()]
        if calls := event.tool_calls():
            self._begin(calls, event)
        return [self._answer(result, event) for result in event.tool_results()]

    def progress_of(self, chunk: Event) -> Exchange | None:
        """The exchange that a chunk of tool output belongs to."""
        label = chunk.tool_progress_call_id()
        return self._find(label, label) if label else None

    def open_calls(self) -> list[Exchange]:
        """The calls that have no final result, oldest first."""
        return list(self._open)

    def _begin(self, calls: list[ToolCall], event: Event) -> None:
        slow = set(event.long_running_tool_ids)
        exchanges = [Exchange(call, event, (call.call_id or call.name) in slow) for call in calls]
        self._open.update(dict.fromkeys(exchanges))
        for exchange in reversed(exchanges):
            for key in _keys(exchange.call):
                self._waiting.setdefault(key, OrderedDict())[exchange] = None

    def _exchange_of(self, result: ToolResult) -> Exchange | None:
        if result.call_id:
            return self._find(result.call_id, result.name)
        return self._next(("name without id", result.name)) or self._next(("name", result.name))

    def _find(self, call_id: str, name: str) -> Exchange | None:
        by_id = self._next(("id", call_id)) or self._closed.get(call_id)
        return by_id or self._next(("name without id", name))

    def _next(self, key: _Key) -> Exchange | None:
        waiting = self._waiting.get(key)
        return next(reversed(waiting)) if waiting else None

    def _answer(self, result: ToolResult, event: Event) -> Exchange | None:
        exchange = self._exchange_of(result)
        if exchange is None:
            return None
        if _asks_a_person(event, result.call_id):
            exchange.long_running = True
        elif not (exchange.closed or _is_interim(result, event, exchange)):
            self._close(exchange)
        exchange.result = result
        return exchange

    def _close(self, exchange: Exchange) -> None:
        exchange.closed = True
        del self._open[exchange]
        for key in _keys(exchange.call):
            del self._waiting[key][exchange]
            if not self._waiting[key]:
                del self._waiting[key]
        if call_id := exchange.call.call_id:
            self._closed[call_id] = exchange
            if len(self._closed) > _REMEMBERED_CLOSED_CALLS:
                self._closed.popitem(last=False)


def _keys(call: ToolCall) -> tuple[_Key, _Key]:
    own: _Key = ("id", call.call_id) if call.call_id else ("name without id", call.name)
    return own, ("name", call.name)


def _asks_a_person(event: Event, call_id: str | None) -> bool:
    """google-adk answers a call with a stand-in while it asks for approval or a login."""
    logins = (event.actions.extra or {}).get("requestedAuthConfigs")
    approvals = event.actions.requested_tool_confirmations or ()
    return call_id in approvals or (isinstance(logins, dict) and call_id in logins)


def _is_interim(result: ToolResult, event: Event, exchange: Exchange) -> bool:
    if result.extra and result.extra.get("willContinue"):
        return True
    # Both ADKs record what a long-running tool returns on starting ("pending") as its result.
    return (
        exchange.long_running
        and exchange.result is None
        and event.dialect is not None
        and (event.author, event.invocation_id)
        == (exchange.event.author, exchange.event.invocation_id)
    )
