"""The shared SQL, put in the form that PostgreSQL takes."""

import re
from functools import cache
from string import Template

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


@cache
def bulk_statement(query: str, columns: int) -> str:
    """A query that takes `$rows`, with one array for each of their columns."""
    arrays = ", ".join(f"${n + 1}" for n in range(columns))
    names = ", ".join(f"column{n + 1}" for n in range(columns))
    rows = f"SELECT * FROM unnest({arrays}) AS given ({names})"
    return re.sub(r"VALUES\s+\$rows", rows, _plain(query))


def _plain(query: str) -> str:
    return _COMMENT.sub("", QUERIES[query])
