"""The console: its files, and the routes that only it needs."""

from ..routing import Routes
from . import browsing, figures, files

routes = Routes([*files.routes, *browsing.routes, *figures.routes])
