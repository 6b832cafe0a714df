"""The protocols of AG-UI and the AI SDK."""

from ..routing import Routes

routes = Routes()
