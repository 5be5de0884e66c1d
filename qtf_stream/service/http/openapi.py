"""Writes the OpenAPI document that `/openapi.json` serves."""

from collections.abc import Mapping
from importlib.metadata import version

from qtf_stream.service.http.app import JSON, Route
from qtf_stream.service.http.auth import needs_token
from qtf_stream.service.http.schemas import SCHEMAS, Schema, ref

STATUSES = {
    200: "The answer.",
    400: "A parameter or the body is unknown or unusable.",
    401: "The server has a token, and the request does not.",
    403: "The server has no token, and the Host header is not a loopback address; or a post "
    "has the token for reading, or comes from a page on another origin.",
    404: "There is no such row.",
    405: "The run does not accept posts.",
    408: "The body did not arrive in time.",
    413: "The body is too large.",
    415: "The body is not declared as plain JSON.",
    429: "Too many posts are waiting. Try again after Retry-After seconds.",
    503: "Not now. Try again after Retry-After seconds.",
}


def describe(routes: Mapping[str, Route]) -> Schema:
    paths: Schema = {}
    for key, route in routes.items():
        method, path = key.split()
        paths.setdefault(path, {})[method.lower()] = _operation(method, path, route)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "qtf-stream",
            "version": version("qtf-stream"),
            "description": "The committed results of a running process, and a way in for claims.",
        },
        "paths": paths,
        "components": {
            "schemas": SCHEMAS,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(method: str, path: str, route: Route) -> Schema:
    protected = needs_token(path)
    bodies = {200: (route.media_type, route.response)}
    for code in sorted((*route.errors, 403, *[401] * protected)):
        bodies[code] = JSON, ref("Readiness" if (path, code) == ("/readyz", 503) else "Error")
    name = path.rpartition("/")[2].removesuffix(".json")
    request = {"required": True, "content": {JSON: {"schema": route.body}}}
    return ({"requestBody": request} if route.body else {}) | {
        "operationId": name if method == "GET" else f"{method.lower()}_{name}",
        "summary": route.summary,
        "security": [{"token": []}, {}] if protected else [],
        "parameters": [parameter.describe(key) for key, parameter in route.parameters.items()],
        "responses": {
            str(code): {"description": STATUSES[code], "content": {media: {"schema": schema}}}
            for code, (media, schema) in bodies.items()
        },
    }
