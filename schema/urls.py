"""Server URLs, made fit for messages and logs."""

import re

# Up to the last `@`: people type passwords with `/`, `?` and `@` unescaped.
_CREDENTIALS = re.compile(r"^([\w+.-]+://)?.*@", re.DOTALL)
# In a query, or in a connection string given for a URL, such as libpq's `host=db password=...`.
_NAMED_PASSWORD = re.compile(r"(?:^|[?&;,\s])\w*(?:password|pwd)\s*=", re.IGNORECASE)
# With the host forgotten, the password stands where a port would.
_NO_PORT = re.compile(r"^([\w+.-]+://[^:/\[,]*):(?!\d+(?:[/,]|$)).*", re.DOTALL)


def without_secrets(url: str) -> str:
    """The URL without its user, password and query, which may carry a password too."""
    if url.startswith(("unix:///", "sqlite:///")):
        return url.partition("?")[0]
    url = _NAMED_PASSWORD.split(url)[0]
    return _NO_PORT.sub(r"\1", _CREDENTIALS.sub(r"\1", url).partition("?")[0])
