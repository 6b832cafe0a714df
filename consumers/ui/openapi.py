"""The OpenAPI description, made from the routes as they are declared."""

import inspect
import re
from collections.abc import Sequence
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

import msgspec

from ...schema import Timestamp
from .access import Need
from .errors import Error
from .routing import Route

_WHO_MAY_CALL: dict[Need, str] = {
    "nothing": "Anyone may call it.",
    "caller": "It takes the API key or any token.",
    "read": "It takes the API key, or a token that reaches the path.",
    "write": "It takes the API key, or a write token that reaches the path.",
    "key": "It takes only the API key.",
}
_SECURITY_SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer", "description": "The API key, or a token."},
    "query": {"type": "apiKey", "in": "query", "name": "token"},
}

Json = dict[str, Any]


def describe_api(routes: Sequence[Route]) -> Json:
    kinds = [Error, *(kind for route in routes for kind in (route.body, route.answer))]
    types = list(dict.fromkeys(kind for kind in kinds if kind and not isinstance(kind, str)))
    schemas, components = msgspec.json.schema_components(
        types, schema_hook=_schema_of, ref_template="#/components/schemas/{name}"
    )
    contents: dict[Any, Json] = {kind: {kind: {}} for kind in kinds if isinstance(kind, str)}
    for kind, schema in zip(types, schemas, strict=True):
        contents[kind] = {"application/json": {"schema": schema}}
    paths: dict[str, Json] = {}
    for route in routes:
        method = "get" if route.method == "WEBSOCKET" else route.method.lower()
        path = re.sub(r":\w+}", "}", route.path)
        paths.setdefault(path, {})[method] = _operation(route, contents)
    return {
        "openapi": "3.1.0",
        "info": {"title": "turnlog", "version": version("turnlog")},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": _SECURITY_SCHEMES},
    }


def _operation(route: Route, contents: dict[Any, Json]) -> Json:
    summary, _, more = (inspect.getdoc(route.handler) or "").partition("\n\n")
    text = {"schema": {"type": "string"}}
    answer: Json = {"description": HTTPStatus(route.status).phrase}
    if route.answer:
        answer["content"] = contents[route.answer]
    schemes = ("bearer", "query") if route.method in ("GET", "WEBSOCKET") else ("bearer",)
    operation = {
        "operationId": route.handler.__name__,
        "summary": summary,
        "description": f"{more}\n\n{_WHO_MAY_CALL[route.needs]}".strip(),
        "security": [] if route.needs == "nothing" else [{name: []} for name in schemes],
        "parameters": [
            *(
                {"name": name, "in": "path", "required": True, **text}
                for name in re.findall(r"{(\w+)", route.path)
            ),
            *(
                {"name": name, "in": "query", "description": meaning, **text}
                for name, meaning in route.query.items()
            ),
        ],
        "responses": {
            str(route.status): answer,
            "default": {"description": "An error", "content": contents[Error]},
        },
    }
    if route.body:
        operation["requestBody"] = {"content": contents[route.body]}
    return operation


def _schema_of(kind: type) -> Json:
    if kind is Timestamp:
        return {"type": "string", "format": "date-time"}
    raise NotImplementedError
