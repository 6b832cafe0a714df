"""Recorded and random sessions become streams that the clients accept, true to the log."""

import json
import random

from support.corpus import adk_events, adk_files, rust_lines
from support.events import call, result
from support.playing import saying, working
from turnlog.schema import Event, Part, SessionKey, decode_event


class Appender:
    """A driver that appends a session's recording as it is, with its own users and invocations."""

    def __init__(self, recordings):
        self._recordings = recordings

    async def drive(self, log, session, run):
        await session.append_many(self._recordings[session.key.session])


def of_kind(page, kind):
    return [each for each in page.transcript if each[0] == kind]


def as_in_javascript(value):
    return json.loads(json.dumps(value), parse_int=float)


def letters(texts):
    """Agents that speak at once are shown by their first chunk, but logged by their last."""
    return sorted("".join(texts))


async def assert_shown_live_and_reloaded(recordings, deployment, log, open_page):
    async with working(deployment, Appender(recordings)):
        for name in recordings:
            key = SessionKey("recorded", "ann", name)
            live = await (await open_page(key)).say("Go")
            reloaded = await (await open_page(key)).do("load")
            session = await log.get(key)
            events = [each.whole_event() for each in session.records]
            spoken = [each for each in events if each.author != "user"]
            errors = {each.error_code or each.error_message for each in events}
            state = {key: value for key, value in session.state.items() if "app:" not in key}
            calls = [
                call.name
                for each in events
                for call in each.tool_calls()
                if call.name != "adk_request_confirmation"
            ]
            for page in (live, reloaded):
                assert page.error in {None, *errors}, name
                assert page.endings == page.frames[-1:], name
                assert [each[1] for each in of_kind(page, "call")] == calls, name
                assert as_in_javascript(page.state) == as_in_javascript(state), name
                assert letters(page.text) == letters(each.text for each in spoken), name
            assert reloaded.text == "".join(each.text for each in spoken), name


async def test_every_recorded_session_is_accepted(deployment, log, open_page):
    recordings = {
        path.stem: [decode_event(json.dumps(each)) for each in adk_events(path)]
        for path in adk_files()
    }
    recordings["adk-rust"] = list(map(decode_event, rust_lines()))
    await assert_shown_live_and_reloaded(recordings, deployment, log, open_page)


def random_session(seed):
    """Answers of two agents, woven together, with lost chunks and calls that pair up or do not."""
    chance = random.Random(seed)

    def steps(author):
        for _ in range(4):
            pieces = [
                Part(**{chance.choice(["text", "thinking"]): chance.choice(["a", "b\n\n", "é"])})
                for _ in range(chance.randint(0, 4))
            ]
            for piece in pieces:
                if chance.random() < 0.8:
                    yield saying(piece, author=author, partial=True)
            yield saying(*pieces, author=author)
            for make in chance.choices([call, result], k=2):
                made = make(chance.choice("fg"), chance.choice(["c1", "c2", None]))
                yield made.replace(author=author)
            yield Event.tool_progress("", author, "c1", "stdout", "…")

    queues = {author: list(steps(author)) for author in ("one", "two")}
    order = [author for author, queue in queues.items() for _ in queue]
    chance.shuffle(order)
    return [queues[author].pop(0) for author in order]


async def test_random_sessions_are_accepted(deployment, log, open_page):
    recordings = {f"seed-{seed}": random_session(seed) for seed in range(20)}
    await assert_shown_live_and_reloaded(recordings, deployment, log, open_page)
