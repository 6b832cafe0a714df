"""Where a text is still to be found: in files, in Redis's memory, in history's tables."""

from contextlib import suppress
from pathlib import Path


def files_with(folder, text):
    """The files under a folder that have the text in their bytes."""
    found = set()
    for path in Path(folder).rglob("*"):
        with suppress(FileNotFoundError):
            if path.is_file() and text.encode() in path.read_bytes():
                found.add(path.relative_to(folder).as_posix())
    return found


def keys_with(client, text):
    """The keys whose name or dump has the text. A dump shows a stream's deleted entries too."""
    client.config_set("rdbcompression", "no")
    dumps = {key: client.dump(key) or b"" for key in client.scan_iter()}
    return {key for key, dump in dumps.items() if text.encode() in key + dump}


def tables_of(deployment):
    if deployment.database:
        query = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    else:
        query = "SELECT name FROM sqlite_master WHERE type = 'table'"
    return {name for (name,) in deployment.sql(query)}


def tables_with(deployment, text):
    return {
        table
        for table in tables_of(deployment)
        if any(text in repr(row) for row in deployment.sql(f"SELECT * FROM {table}"))
    }
