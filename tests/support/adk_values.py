"""Values of google-adk's types with nothing left unset."""

import enum
import types
import typing

import pydantic
from google.adk.auth.auth_tool import AuthConfig

FREE_JSON = {"snake_key": None, "camelKey": [1, 2.0, {"thought_signature": 2**70}]}
LOGIN = {"authScheme": {"type": "apiKey", "in": "header", "name": "X-Key"}}


def filled(kind, *, blank=False):
    """A value of one of google-adk's types with every field set, however deep."""
    origin = typing.get_origin(kind)
    members = [member for member in typing.get_args(kind) if member is not type(None)]
    if origin in (typing.Union, types.UnionType):
        return filled(members[0], blank=blank)
    if origin is typing.Literal:
        return members[0]
    if origin in (list, set):
        has_fields = hasattr(members[0], "model_fields")
        return [filled(members[0], blank=blank)] if has_fields or not blank else []
    if origin is dict:
        return {"a_key": filled(members[1], blank=blank)}
    if kind is typing.Any:
        return FREE_JSON
    if issubclass(kind, enum.Enum):
        return list(kind)[-1]
    if issubclass(kind, pydantic.BaseModel):
        fields = kind.model_fields
        values = {name: filled(field.annotation, blank=blank) for name, field in fields.items()}
        if "requested_auth_configs" in values:
            values["requested_auth_configs"] = {"c1": AuthConfig.model_validate(LOGIN)}
        return kind(**values)
    return (
        kind() if blank else {str: "x", int: 3, float: 1.25, bool: True, bytes: b"\xfb\xff"}[kind]
    )
