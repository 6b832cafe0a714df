"""google-adk's own rewinds, completed with what only the log knows."""

from msgspec.structs import replace

from ...schema import Event, SessionKey
from ...schema.state import own_keys
from ...sessions.reader import Reader
from ...sessions.rewinding import find_invocation
from ...sessions.travel import find_point, fold_own


async def completed(reader: Reader, key: SessionKey, rewind: Event) -> Event:
    """The rewind, made to restore or remove each key that it sets to null.

    google-adk sees only events, so it takes a key given at creation for one that was added later.
    """
    actions, before = rewind.actions, rewind.actions.rewind_before_invocation_id or ""
    start = await find_invocation(reader, await reader.session(key, with_state=False), before)
    if start is None:
        return rewind
    then, _, _ = await fold_own(reader, (await find_point(reader, key, start - 1)).snapshot)
    cleared = [name for name, value in own_keys(actions.state_delta).items() if value is None]
    delta = actions.state_delta | {name: then[name] for name in cleared if name in then}
    removed = tuple(name for name in cleared if name not in then)
    return replace(rewind, actions=replace(actions, state_delta=delta, removed_keys=removed))
