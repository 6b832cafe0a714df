"""An agent with all its sub-agents, and which of them answers a message."""

import inspect
from collections.abc import Sequence

from ..schema import CallTracker, Event, InvalidInput, active_events
from .agent import Agent
from .failures import AgentError
from .past import Past


class Team:
    def __init__(self, root: Agent) -> None:
        self.root = root
        self._members: dict[str, Agent] = {}
        self._add(root)

    def named(self, name: str) -> Agent:
        if name not in self._members:
            known = ", ".join(self._members)
            raise AgentError(f"There is no agent {name!r:.80} to transfer to. There are: {known}.")
        return self._members[name]

    async def answering(self, message: Event, past: Past) -> Agent:
        """The agent whose call the message answers; else the last to speak; else the root."""
        if len(self._members) > 1:
            for find in [self._caller] * bool(message.tool_results()) + [self._last_speaker]:
                async for tail in past.tails():
                    if agent := find(active_events(tail), message):
                        return agent
        return self.root

    def _caller(self, events: Sequence[Event], message: Event) -> Agent | None:
        calls = CallTracker()
        for event in events:
            answered = next(filter(None, calls.add(event)), None)
            if answered and event.invocation_id == message.invocation_id:
                return self._members.get(answered.event.author, self.root)
        return None

    def _last_speaker(self, events: Sequence[Event], _: Event) -> Agent | None:
        for event in reversed(events):
            if event.author in self._members:
                return self.root if event.actions.escalate else self._members[event.author]
        return None

    def _add(self, agent: Agent) -> None:
        name = _checked_name(agent)
        if name not in self._members:
            self._members[name] = agent
            for each in getattr(agent, "sub_agents", None) or ():
                self._add(each)
        elif self._members[name] is not agent:
            raise InvalidInput(f"Two agents are named {name!r}. A transfer needs distinct names.")


def _checked_name(agent: object) -> str:
    if inspect.isclass(agent):
        raise InvalidInput(f"{agent.__name__} is a class. An agent is an instance of one.")
    name = getattr(agent, "name", None)
    if not (name and isinstance(name, str) and callable(getattr(agent, "run", None))):
        raise InvalidInput(
            f"This {type(agent).__name__} is no agent: "
            "it needs a `name` and an async generator `run(context)`."
        )
    if name == "user":
        raise InvalidInput("An agent cannot be named 'user': that is the author of messages.")
    run = getattr(agent, "run")  # noqa: B009
    if inspect.iscoroutinefunction(run) or inspect.isgeneratorfunction(run):
        raise InvalidInput(f"`run` of the agent {name!r} must be an `async def` that yields.")
    return name
