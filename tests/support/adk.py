"""A scripted model for google-adk, and short ways to write its events and turns."""

import asyncio
import inspect

from google.adk.agents import Agent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.apps import App
from google.adk.events import Event, EventActions
from google.adk.models import BaseLlm, LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.runners import Runner
from google.genai.types import Content, FunctionResponse, Part

from support.events import KEY

IDS = {"app_name": KEY.app, "user_id": KEY.user, "session_id": KEY.session}
STREAMING = RunConfig(streaming_mode=StreamingMode.SSE)


class Script(BaseLlm):
    """Gives one step for each request: a part, or a list of the pieces of an answer.

    A piece is text, an exception to raise, or a function to call and await.
    """

    model: str = "script"
    steps: list
    requests: list = []  # noqa: RUF012

    async def generate_content_async(self, llm_request, stream=False):
        self.requests.append([each.model_copy(deep=True) for each in llm_request.contents])
        step = self.steps.pop(0)
        if isinstance(step, Part):
            yield LlmResponse(content=Content(role="model", parts=[step]))
            return
        for piece in step:
            if isinstance(piece, Exception):
                raise piece
            if callable(piece):
                if inspect.isawaitable(waiting := piece()):
                    await waiting
            elif stream:
                yield LlmResponse(content=content(piece, "model"), partial=True)
        whole = "".join(piece for piece in step if isinstance(piece, str))
        yield LlmResponse(content=content(whole, "model"), finish_reason="STOP")


class Redacting(BasePlugin):
    """Replaces the events that say "secret", and counts the chunks that it is shown."""

    def __init__(self):
        super().__init__("redacting")
        self.chunks = 0

    async def on_event_callback(self, *, invocation_context, event):
        self.chunks += bool(event.partial)
        if "secret" in (text := text_of(event)):
            return Event(content=content(text.replace("secret", "***"), "model"))
        return None


def agent(*steps, name="helper", **options):
    return Agent(name=name, model=Script(steps=list(steps)), **options)


def calls(name, /, **args):
    return Part.from_function_call(name=name, args=args)


async def hang():
    await asyncio.Event().wait()


def content(text, role="user"):
    return Content(role=role, parts=[Part(text=text)])


def answer_to(call, response):
    result = FunctionResponse(id=call.id, name=call.name, response=response)
    return Content(role="user", parts=[Part(function_response=result)])


def text_of(event):
    return "".join(part.text or "" for part in (event.content and event.content.parts) or [])


def event(text=None, delta=None, *, author="helper", **fields):
    said = text and content(text, "user" if author == "user" else "model")
    actions = EventActions(state_delta=delta or {})
    return Event(author=author, content=said, actions=actions, **fields)


def runner_of(root, service, **options):
    app = App(name=KEY.app, root_agent=root, **options)
    return Runner(app=app, session_service=service, auto_create_session=True)


async def turn(runner, message, **options):
    events = runner.run_async(
        user_id=KEY.user,
        session_id=KEY.session,
        new_message=content(message) if isinstance(message, str) else message,
        run_config=STREAMING,
        **options,
    )
    return [each async for each in events]


async def viewed(log, key=KEY):
    """The kind and text of each event and chunk that a viewer is shown, up to now."""
    await log.flush()
    end = await log.update(key, lambda state: {"viewed": state.get("viewed", 0) + 1})
    seen = []
    async with log.follow(key) as records:
        async for record in records:
            if record.cursor == end.cursor:
                break
            if record.event:
                seen.append((record.kind, record.event.text))
    return seen
