"""google-adk on turnlog. It needs the extra `adk`."""

from .driver import AdkDriver
from .plugin import TurnlogPlugin
from .service import TurnlogSessionService

__all__ = ["AdkDriver", "TurnlogPlugin", "TurnlogSessionService"]
