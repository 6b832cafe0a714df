"""What the requests of both protocols hold: a thread's id, and the user's text and files."""

from base64 import b64decode
from collections.abc import Sequence

from ....schema import Content, Event, FileData, InlineData, InvalidInput, Part
from ....schema.key import check_id
from ..call import Call


def user_message(message_id: str, parts: Sequence[Part]) -> Event:
    check_id("message", message_id)
    if not parts:
        raise InvalidInput("The message is empty.")
    return Event(id=message_id, author="user", content=Content(role="user", parts=tuple(parts)))


def inline_part(media_type: str, data: str) -> Part:
    try:
        return Part(
            inline_data=InlineData(mime_type=media_type, data=b64decode(data, validate=True))
        )
    except ValueError as error:
        raise InvalidInput("A file's data is not valid base64.") from error


def linked_part(media_type: str, url: str) -> Part:
    """A data URL becomes inline data. Any other stays a link, which only the API key may send."""
    head, _, data = url.partition(";base64,")
    if head.startswith("data:") and data:
        return inline_part(media_type or head.removeprefix("data:"), data)
    return Part(file_data=FileData(mime_type=media_type, file_uri=url))


def check_thread_id(call: Call, field: str, given: str) -> None:
    """A client that changes its id means another thread, which must not land in this one."""
    if given != call.key.session:
        raise InvalidInput(
            f"`{field}` is {given!r:.60}, but the URL names the session {call.key.session!r:.60}. "
            "Give the client the session's id."
        )
