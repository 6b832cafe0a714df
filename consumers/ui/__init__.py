"""The gateway: the log over HTTP, with live streams for viewers."""

from .app import create_app
from .server import serve_gateway

__all__ = ["create_app", "serve_gateway"]
