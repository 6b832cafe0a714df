"""A real Redis with no set-up: finding the program, and running it for one folder."""

from .programs import conda_program, find_redis_server

__all__ = ["conda_program", "find_redis_server"]
