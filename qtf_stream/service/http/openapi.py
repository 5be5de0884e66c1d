"""The OpenAPI description of the routes."""

from importlib.metadata import version

from qtf_stream.service.http.routes import JSON, ROUTES, Route, needs_token
from qtf_stream.service.http.routing import Parameter
from qtf_stream.service.http.schemas import SCHEMAS, Schema, ref

STATUS_DESCRIPTIONS = {
    200: "The answer.",
    400: "A parameter is unknown or unusable.",
    401: "The server has a token, and the request does not.",
    403: "The server has no token, and the Host header is not a loopback address.",
    404: "There is no such row.",
    503: "Not now. Try again after Retry-After seconds.",
}


def description() -> Schema:
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "qtf-stream",
            "version": version("qtf-stream"),
            "description": "Read-only access to the committed results of a running process.",
        },
        "paths": {path: {"get": _operation(path, route)} for path, route in ROUTES.items()},
        "components": {
            "schemas": SCHEMAS,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(path: str, route: Route) -> Schema:
    guarded = needs_token(path)
    answers = {200: (route.media_type, route.answer)}
    for code in sorted((*route.errors, 403, *[401] * guarded)):
        answers[code] = JSON, route.answer if (path, code) == ("/readyz", 503) else "Error"
    return {
        "operationId": path.rpartition("/")[2].removesuffix(".json"),
        "summary": route.summary,
        "security": [{"token": []}, {}] if guarded else [],
        "parameters": [_parameter(*pair) for pair in route.parameters.items()],
        "responses": {
            str(code): {
                "description": STATUS_DESCRIPTIONS[code],
                "content": {media: {"schema": ref(name)}},
            }
            for code, (media, name) in answers.items()
        },
    }


def _parameter(name: str, parameter: Parameter) -> Schema:
    default = {} if parameter.default is None else {"default": parameter.default}
    return {
        "name": name,
        "in": "query",
        "description": parameter.description,
        "required": parameter.required,
        "schema": parameter.kind.schema | default,
    }
