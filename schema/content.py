"""What an event says: its content and the typed parts of it.

Every `extra` holds, as JSON, the fields that only one dialect has and those that none knows.
"""

from typing import Any, Literal, get_args

import msgspec

PartKind = Literal[
    "function_call",
    "function_response",
    "executable_code",
    "code_execution_result",
    "inline_data",
    "file_data",
    "resource",
    "server_tool_call",
    "server_tool_response",
    "thinking",
    "text",
    "other",
]
_MEMBERS: tuple[PartKind, ...] = get_args(PartKind)[:-1]


class Model(msgspec.Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """A frozen value whose JSON and `repr` leave out what is unset."""


class InlineData(Model, frozen=True, kw_only=True):
    mime_type: str | None = None
    data: bytes | None = None
    extra: dict[str, Any] | None = None


class FileData(Model, frozen=True, kw_only=True):
    mime_type: str | None = None
    file_uri: str | None = None
    extra: dict[str, Any] | None = None


class Resource(Model, frozen=True, kw_only=True):
    """A document that is named by its URI and carried along, as text or as bytes."""

    uri: str = ""
    mime_type: str | None = None
    text: str | None = None
    data: bytes | None = None
    extra: dict[str, Any] | None = None


class ToolCall(Model, frozen=True, kw_only=True):
    name: str = ""
    args: Any = None
    call_id: str | None = None
    extra: dict[str, Any] | None = None


class ToolResult(Model, frozen=True, kw_only=True):
    name: str = ""
    response: Any = None
    call_id: str | None = None
    extra: dict[str, Any] | None = None


class Code(Model, frozen=True, kw_only=True):
    code: str | None = None
    language: str | None = None
    extra: dict[str, Any] | None = None


class CodeResult(Model, frozen=True, kw_only=True):
    outcome: str | None = None
    output: str | None = None
    extra: dict[str, Any] | None = None


class Part(Model, frozen=True, kw_only=True):
    """One piece of content. Usually one member is set; google-adk may combine them."""

    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    inline_data: InlineData | None = None
    file_data: FileData | None = None
    function_call: ToolCall | None = None
    function_response: ToolResult | None = None
    executable_code: Code | None = None
    code_execution_result: CodeResult | None = None
    resource: Resource | None = None
    server_tool_call: Any = None
    server_tool_response: Any = None
    extra: dict[str, Any] | None = None

    @property
    def kind(self) -> PartKind:
        """The member that is set. Of several, the first in the order of `PartKind`."""
        for member in _MEMBERS:
            if getattr(self, member) is not None:
                return member
        return "other"


class Content(Model, frozen=True, kw_only=True):
    role: str | None = None
    parts: tuple[Part, ...] = ()
    extra: dict[str, Any] | None = None
