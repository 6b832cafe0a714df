"""The `turnlog://` service URI of google-adk's commands."""

from urllib.parse import parse_qsl, urlsplit

from ...schema import InvalidInput

_OPTIONS = ("bus", "history", "dir")


def options_of(uri: str) -> dict[str, str]:
    """What the URI names of `bus`, `history` and `dir`."""
    parts = urlsplit(uri)
    # A plus sign is itself, as in a password or a path.
    pairs = parse_qsl(parts.query.replace("+", "%2B"), keep_blank_values=True)
    options = {name: value for name, value in pairs if name in _OPTIONS and value}
    if parts.netloc or parts.path.strip("/") or parts.fragment or len(options) < len(pairs):
        # The URI is not repeated: it may hold a password.
        raise InvalidInput(
            "The service URI must be turnlog://, or turnlog://?bus=URL&history=URL&dir=FOLDER with "
            "any of those three, each once and not empty. Percent-encode &, # and % in a value."
        )
    return options
