"""The protocols of AG-UI and the AI SDK.

A request is taken to the log by a `Thread`, which gives a `Watch` of the runs to show. A `Reading`
turns the watched records into updates, and each protocol only words those in its own way.
"""

from ..routing import Routes
from . import ag_ui, ai_sdk

routes = Routes([*ag_ui.routes, *ai_sdk.routes])
