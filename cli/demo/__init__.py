"""`demo`: the pipeline, with scripted agents talking through it."""

from .command import demo

__all__ = ["demo"]
