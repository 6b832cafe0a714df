"""The console: its files, and the routes that only it needs."""

from ..routing import Routes

routes = Routes()
