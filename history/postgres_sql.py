"""The shared SQL, put in the form that PostgreSQL takes."""

import re
import struct
from collections.abc import Sequence
from functools import cache
from string import Template
from typing import Any

from ..schema.head import PAGE_BYTES
from .database import QUERIES

# "C" compares bytes, as SQLite and Python do, whatever the database's own collation.
_TYPES = {"id": "BIGINT", "bytes": "BYTEA", "text": 'TEXT COLLATE "C"'}
_COMMENT = re.compile(r"^\s*--.*\n?", re.MULTILINE)
_LITERAL_OR_PARAMETER = re.compile(r"'[^']*'|:(\w+)")

_PAGE = f"""
SELECT * FROM (
    SELECT *, sum(length(data)) OVER (ROWS UNBOUNDED PRECEDING) - length(data) AS bytes_before
    FROM ({{}}) AS found
) AS page WHERE bytes_before < {PAGE_BYTES}"""

_INT8, _BYTEA, _TEXT = 20, 17, 25
_TYPE_NAMES = {_INT8: "bigint", _BYTEA: "bytea", _TEXT: "text"}
_ARRAY_HEADER = struct.Struct("!5i").pack
_SIZE = struct.Struct("!i").pack
_SIZED_INT8 = struct.Struct("!iq").pack
_NULL = _SIZE(-1)


def script(text: str) -> str:
    return Template(text).substitute(_TYPES)


@cache
def statement(query: str) -> tuple[str, list[str], bool]:
    """A query with numbered parameters, their names, and whether it is cut to a page.

    PostgreSQL sends all rows whether or not they are read, so it has to end a page itself. The
    rows of a page have one column more than the query's.
    """
    names: list[str] = []

    def number(match: re.Match[str]) -> str:
        if not match[1]:
            return match[0]
        if match[1] not in names:
            names.append(match[1])
        return f"${names.index(match[1]) + 1}"

    text = _LITERAL_OR_PARAMETER.sub(number, _plain(query))
    paged = QUERIES[query].startswith("-- paged\n")
    return _PAGE.format(text) if paged else text, names, paged


def bulk_statement(query: str, rows: Sequence[Sequence[Any]]) -> tuple[str, list["Array"]]:
    """A query that takes `$rows`, with one array for each of their columns."""
    arrays = [Array(column) for column in zip(*rows, strict=True)]
    return _with_arrays(query, tuple(array.type for array in arrays)), arrays


class Array:
    """A column in PostgreSQL's binary format. psycopg's own lists are slower to send."""

    def __init__(self, values: Sequence[Any]) -> None:
        sample = next((each for each in values if each is not None), "")
        if isinstance(sample, int):
            self.type = _INT8
            items = [_NULL if each is None else _SIZED_INT8(8, each) for each in values]
        else:
            self.type = _TEXT if isinstance(sample, str) else _BYTEA
            if self.type == _TEXT:
                values = [None if each is None else each.encode() for each in values]
            items = [_NULL if each is None else _SIZE(len(each)) + each for each in values]
        header = _ARRAY_HEADER(1, None in values, self.type, len(values), 1)
        self.data = b"".join([header, *items])


@cache
def _with_arrays(query: str, types: tuple[int, ...]) -> str:
    arrays = ", ".join(f"${n}::{_TYPE_NAMES[each]}[]" for n, each in enumerate(types, 1))
    columns = ", ".join(f"column{n}" for n in range(1, len(types) + 1))
    rows = f"SELECT * FROM unnest({arrays}) AS given ({columns})"
    return re.sub(r"VALUES\s+\$rows", rows, _plain(query))


def _plain(query: str) -> str:
    return _COMMENT.sub("", QUERIES[query])
