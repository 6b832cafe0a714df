"""The four keys at the top of an event that google-adk reads as other fields."""

from typing import Any

from .values import Json, camel_case

KEYS = frozenset({"message", "state", "route", "node_path"})


def expand(data: Json) -> None:
    """Move each to the field that it stands for. One that cannot go there stays, as unknown."""
    if data.get("content") is None and (content := _as_content(data.get("message"))):
        data["content"] = content
        del data["message"]
    if type(data.get("state")) is dict:
        _object_in(_object_in(data, "actions"), "state_delta").update(data.pop("state"))
    if type(data.get("route")) in (str, int, bool, list):
        _object_in(data, "actions")["route"] = data.pop("route")
    if type(data.get("node_path")) is str:
        _object_in(data, "node_info")["path"] = data.pop("node_path")


def _as_content(message: Any) -> Json | None:
    if type(message) is str:
        return {"role": "user", "parts": [{"text": message}]}
    return message if type(message) is dict and "parts" in message else None


def _object_in(holder: Json, name: str) -> Json:
    """The field in either key style, made if it is missing."""
    key = name if holder.get(name) is not None else camel_case(name)
    if holder.get(key) is None:
        holder[key] = {}
    # The reader is about to refuse any other type, and to name the field.
    return holder[key] if type(holder[key]) is dict else {}
