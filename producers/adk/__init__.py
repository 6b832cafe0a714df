"""google-adk on turnlog. It needs the extra `adk`."""

try:
    import google.adk  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note("turnlog.producers.adk needs an extra. In turnlog's clone: pip install '.[adk]'")
    raise

from .driver import AdkDriver
from .plugin import TurnlogPlugin
from .service import TurnlogSessionService

__all__ = ["AdkDriver", "TurnlogPlugin", "TurnlogSessionService"]
