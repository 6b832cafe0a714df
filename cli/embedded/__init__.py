"""A real Redis with no set-up: finding the program, and running it for one folder."""

from .programs import conda_program, find_redis_server
from .server import EmbeddedRedis, embedded_redis

__all__ = ["EmbeddedRedis", "conda_program", "embedded_redis", "find_redis_server"]
