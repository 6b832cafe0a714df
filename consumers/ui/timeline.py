"""The routes that go back in a session."""

from .routing import Routes

routes = Routes()
