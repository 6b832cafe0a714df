"""Server URLs, made fit for messages and logs."""

import re

# Up to the last `@`: people type passwords with `/`, `?` and `@` unescaped.
_CREDENTIALS = re.compile(r"^([\w+.-]+://)?.*@", re.DOTALL)


def without_secrets(url: str) -> str:
    """The URL without its user, password and query, which may carry a password too."""
    if url.startswith(("unix:///", "sqlite:///")):
        return url.partition("?")[0]
    url = re.split(r"[?&]\w*password=", url)[0]
    return _CREDENTIALS.sub(r"\1", url).partition("?")[0]
