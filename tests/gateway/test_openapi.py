"""The OpenAPI description is valid, and true to the routes and their answers."""

import jsonschema
from msgspec.structs import replace
from openapi_spec_validator import validate

from support.events import call, say
from support.gateway import path_to
from turnlog.consumers.ui.app import ROUTES
from turnlog.consumers.ui.routing import SESSION

BODIES = {
    SESSION: {"state": {"plan": "free"}},
    SESSION + "/events": [{"author": "ann", "invocation_id": "i1"}],
    SESSION + "/runs": {"message": "Hi", "run_id": "r1"},
    SESSION + "/fork": {"session": "copy"},
    SESSION + "/rewind": {"before": "i1"},
}


async def test_the_description_is_valid_and_has_every_route_that_is_served(gateway):
    del gateway.headers["authorization"]
    description = (await gateway.get("/openapi.json")).json()
    validate(description)
    assert set(description["paths"]) == {route.path for route in ROUTES}
    for path, operations in description["paths"].items():
        assert all(operation["summary"] for operation in operations.values())
        if "101" not in operations.get("get", {}).get("responses", ()):
            served = (await gateway.put(path)).headers["allow"].lower().split(", ")
            assert set(served) - {"head"} == set(operations), path


async def test_real_answers_and_errors_fit_their_descriptions(gateway, log, key):
    description = (await gateway.get("/openapi.json")).json()
    for schema in description["components"]["schemas"].values():
        schema["additionalProperties"] = False
    await log.append_many(key, [say("Hi", n=1), call("look", "c1")])
    await log.submit(key, "Hi", run_id="r1")

    for route in sorted(ROUTES, key=lambda route: route.method == "DELETE"):
        if route.method == "WEBSOCKET" or isinstance(route.answer, str):
            continue
        responses = description["paths"][route.path][route.method.lower()]["responses"]
        if route.path.endswith("/rewind"):
            await log.cancel(key, "r1")
        creates = route.path == SESSION and route.method == "POST"
        for session in ("new" if creates else "s1", "\0"):
            path, body = path_to(route, replace(key, session=session)), BODIES.get(route.path)
            response = await gateway.request(route.method, path, json=body)
            assert response.status_code == (400 if "%00" in path else route.status), route
            described = responses.get(str(response.status_code), responses["default"])
            assert bool(response.content) == ("content" in described)
            if response.content:
                schema = described["content"][response.headers["content-type"]]["schema"]
                jsonschema.validate(response.json(), description | schema)
