"""What both listeners share: authentication, JSON answers and the error codes."""

import hmac
import logging
from collections.abc import Awaitable, Callable, Sequence
from http import HTTPStatus
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from lrp.errors import InputError, NoEligibleTarget, NoTrainedTarget, UnknownGroup
from lrp.policy.wire import AUTH_HEADER, TooManyValues

Handler = Callable[[Request], Awaitable[Response]]

CAUSE_HEADER = "X-LRP-Error"
_AUTH_NAME = AUTH_HEADER.lower().encode()

_log = logging.getLogger(__name__)


class Refusal(Exception):
    """An error answer. Its cause goes in a header, and must quote nothing that the caller sent."""

    def __init__(self, status: int, code: str, cause: str = "") -> None:
        self.status, self.code, self.cause = status, code, cause

    def response(self) -> Response:
        if self.status == 401:
            return Response(status_code=401)
        response = json_response({"error": self.code}, self.status)
        if self.status == 408:
            response.headers["Connection"] = "close"
        if self.cause:
            response.headers[CAUSE_HEADER] = self.cause[:500].encode("unicode_escape").decode()
        return response


def json_response(value: Any, status: int = 200) -> Response:
    """Answer with JSON."""
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def protected(path: str, handler: Handler, token: bytes, count: Callable[[str], None]) -> Route:
    """Return a POST route that demands the secret, and reports each error's code to `count`."""

    async def endpoint(request: Request) -> Response:
        try:
            sent = next((v for name, v in request.scope["headers"] if name == _AUTH_NAME), b"")
            if not hmac.compare_digest(sent, token):
                raise Refusal(401, "unauthorized")
            return await handler(request)
        except Exception as error:
            code, response = _answer_to(error)
            count(code)
            return response

    return Route(path, endpoint, methods=["POST"])


def make_app(routes: Sequence[Route]) -> Starlette:
    """Return an application whose own errors, such as 404, look like ours."""
    app = Starlette(routes=routes, exception_handlers={HTTPException: _no_such_route})
    app.router.redirect_slashes = False
    return app


async def _no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    response = Refusal(error.status_code, HTTPStatus(error.status_code).name.lower()).response()
    response.headers.update(error.headers or {})
    return response


def _answer_to(error: Exception) -> tuple[str, Response]:
    match error:
        case Refusal():
            return error.code, error.response()
        case TooManyValues():
            refusal = Refusal(413, "body_too_large", str(error))
        case InputError():
            refusal = Refusal(400, "invalid_request", str(error))
        case UnknownGroup():
            refusal = Refusal(400, "unknown_group", "Add the group to the policy's configuration.")
        case NoEligibleTarget():
            refusal = Refusal(422, "no_eligible_target", str(error))
        case NoTrainedTarget():
            refusal = Refusal(503, "no_trained_target", str(error))
        case _:
            _log.error("A request failed.", exc_info=error)
            refusal = Refusal(500, "internal_error")
    return refusal.code, refusal.response()
