"""Why a request gets no answer."""

from starlette.exceptions import HTTPException


def bad_request(message: str) -> HTTPException:
    return HTTPException(400, message)


def busy(why: str) -> HTTPException:
    return HTTPException(503, f"{why}; try again shortly", {"Retry-After": "1"})
