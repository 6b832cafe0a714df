"""From `MODULE:NAME` to the user's object, and from an agent to its driver."""

import importlib
import sys
import traceback
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from ..schema import InvalidInput
from .driver import Driver
from .failures import describe
from .runner import AgentDriver

T = TypeVar("T")


def driver_for(agent: Any) -> Driver:
    """The driver for turnlog's kind of agent or google-adk's. A driver is its own."""
    if any(kind.__module__.startswith("google.adk.") for kind in type(agent).__mro__):
        from .adk import AdkDriver

        return AdkDriver(agent)
    return agent if hasattr(agent, "drive") and not hasattr(agent, "run") else AgentDriver(agent)


def load_driver(target: str) -> Driver:
    return load(target, "agent", driver_for)


def load(target: str, role: str, adapt: Callable[[Any], T]) -> T:
    """What `adapt` makes of `MODULE:NAME` or `FILE.py:NAME`, as seen from the current folder."""
    source, _, name = target.rpartition(":")
    if not (source and name):
        what = role.upper()
        raise InvalidInput(f"Name the {role} as MODULE:{what} or FILE.py:{what}, not {target!r}.")
    try:
        sys.path.insert(0, str(Path.cwd()))
        is_file = source.endswith(".py")
        module = _import_file(Path(source)) if is_file else importlib.import_module(source)
        return adapt(attrgetter(name)(module))
    except (Exception, SystemExit) as error:
        raise InvalidInput(f"Could not load {target}. {_cause(error)}") from error


def _import_file(path: Path) -> ModuleType:
    """Import a file as a member of its package, if it has one, so that relative imports work."""
    if not path.is_file():
        raise InvalidInput(f"There is no file {path}.")
    path = path.resolve()
    root = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    sys.path.insert(0, str(root))
    name = ".".join(path.relative_to(root).with_suffix("").parts)
    module = importlib.import_module(name)
    if getattr(module, "__file__", None) != str(path):
        raise InvalidInput(f"Another module is named {name!r} already. Rename the file.")
    return module


def _cause(error: BaseException) -> str:
    """The error, with the line of the user's module that led to it."""
    if isinstance(error, InvalidInput):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    places = [f" ({f.filename}, line {f.lineno})" for f in frames if f.name == "<module>"]
    return ": ".join(filter(None, describe(error))) + "".join(places[:1])
