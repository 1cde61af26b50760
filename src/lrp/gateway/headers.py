"""The response headers that tell a caller how a request was routed."""

from typing import Self
from urllib.parse import quote

from lrp.core.targets import Target
from lrp.core.trace import Trace


def headers_of(trace: Trace) -> dict[str, str]:
    """Return the headers whose values are known."""
    headers = {
        "x-lrp-request-id": trace.request_id,
        "x-lrp-label": trace.decision and str(trace.decision.label),
        "x-lrp-recommended": _spell(trace.recommended),
        "x-lrp-served": _Served(trace),
    }
    return {name: value for name, value in headers.items() if value}


class _Served(str):
    """The served target as it stands when the header is written.

    LiteLLM asks for a stream's headers when a provider has answered 200, and sends them with the
    first event. If that event is an error, a fallback serves, and the hook is not asked again.
    """

    _trace: Trace

    def __new__(cls, trace: Trace) -> Self:
        served = super().__new__(cls, _spell(trace.target))
        served._trace = trace
        return served

    def encode(self, encoding: str = "utf-8", errors: str = "strict") -> bytes:
        return _spell(self._trace.target).encode(encoding, errors)


def _spell(target: Target | None) -> str:
    return "" if target is None else quote(str(target), safe="/:@+ ")
