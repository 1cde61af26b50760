"""One `Request` from a Chat, Responses, Anthropic Messages or `/route` body."""

from lrp.request.reader import Body, read_request, read_routed
from lrp.request.types import Request

__all__ = ["Body", "Request", "read_request", "read_routed"]
