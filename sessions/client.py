"""The parts of a client, put together on one event loop."""

import asyncio
from weakref import WeakValueDictionary

from .appender import Appender
from .hub import Hub
from .link import Link
from .progress import ProgressWatcher
from .reader import Reader
from .runs import Runs


class Client:
    def __init__(self, link: Link) -> None:
        self.link = link
        self.reader = Reader(link)
        self.progress = ProgressWatcher(link)
        self.appender = Appender(link, self.reader, self.progress)
        self.runs = Runs(link, self.reader, self.appender, self.lock)
        self.hub = Hub(link)
        self._locks: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()

    def lock(self, name: object) -> asyncio.Lock:
        """This loop's lock of that name. It lives while someone holds it or waits for it."""
        return self._locks.get(name) or self._locks.setdefault(name, asyncio.Lock())
