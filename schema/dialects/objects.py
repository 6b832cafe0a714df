"""Reads a JSON object into one of the model's classes, by a table of its fields."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .values import Json, Mismatch, Read, reader_of, wrong


class Field(NamedTuple):
    attribute: str | None
    """Where the value goes. With None it goes to `extra`."""
    read: type | Read
    extra_key: str = ""
    is_kept: Callable[[Any], bool] | None = None
    """Whether this JSON value belongs in `extra`, since the attribute alone would lose it."""


class ObjectReader:
    """A null counts as absent. Keys that the table lacks go to `extra` untouched."""

    def __init__(
        self,
        build: Callable[..., Any],
        fields: Mapping[str, Field],
        *,
        required: tuple[str, ...] = (),
    ) -> None:
        self._build = build
        self._required = required
        # The type comes first so that the commonest fields are checked without a call.
        self.fields = {
            key: (field.read, reader_of(field.read), field.attribute, *field[2:])
            for key, field in fields.items()
        }

    def read(self, data: Any, **values: Any) -> Any:
        if type(data) is not dict:
            raise wrong(dict, data)
        extra: Json = {}
        fields = self.fields
        key = ""
        try:
            for key, value in data.items():
                if key not in fields:
                    extra[key] = value
                elif value is not None:
                    kind, read, attribute, extra_key, is_kept = fields[key]
                    if attribute:
                        values[attribute] = value if type(value) is kind else read(value)
                        if is_kept and is_kept(value):
                            extra[extra_key] = value
                    elif not is_kept or is_kept(value):
                        extra[extra_key] = value if type(value) is kind else read(value)
            for key in self._required:
                if key not in values:
                    raise Mismatch("is missing")
        except Mismatch as mismatch:
            raise mismatch.inside(key) from None
        if extra:
            values["extra"] = values.get("extra", {}) | extra
        return self._build(**values)


def plain_fields(**kinds: type | Read) -> dict[str, Field]:
    """Fields whose JSON keys are the names of their attributes."""
    return {name: Field(name, kind) for name, kind in kinds.items()}
