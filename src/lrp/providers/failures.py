"""Read a provider's error: whether to try again, whether it cost anything, and what to change."""

import math
import re
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

# What an error's name stands for, when it comes inside a 200.
_STATUSES = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 400,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "timeout_error": 504,
}
_NO_CREDIT = {
    "insufficient_quota",
    "billing_error",
    "billing_hard_limit_reached",
    "budget_exceeded",
}
_NO_CREDIT_MESSAGES = ("Your credit balance is too low", "You have reached your specified")
_FILTERED = {"content_filter", "content_policy_violation"}
_PROXY_TIMEOUTS = (408, 504, 524)
_NAME = re.compile(r"[A-Za-z_][\w.\[\]]{0,63}", re.ASCII)


@dataclass(frozen=True, repr=False)
class ProviderError:
    """What a provider said of a failed call.

    Attributes:
        status: The HTTP status, or the one that an error inside a 200 stands for. It is 402 for an
            account with no credit, and 429 for any request to wait, whatever the provider chose.
        code: The provider's name for the error, and `param` for the field at fault; or "".
        message: It may quote the prompt, so it is never stored or shown.
    """

    status: int
    code: str = ""
    param: str = ""
    message: str = ""

    @property
    def transient(self) -> bool:
        return self.status in (408, 429) or (self.status >= 500 and self.status != 501)

    @property
    def may_have_run(self) -> bool:
        """A proxy gave up, and the model may have run on behind it."""
        return self.status in _PROXY_TIMEOUTS

    @property
    def filtered(self) -> bool:
        return self.code in _FILTERED

    def described(self, fields: Collection[str]) -> str:
        """Return the code and the field at fault. Anthropic names that only in its message.

        Args:
            fields: The names in the body, which are the only words of a message that are shown.
        """
        first = re.match(r"\W?(\w+)", self.message)
        param = self.param or (first[1] if first and first[1] in fields else "")
        return ", ".join(f"{k} {v}" for k, v in (("code", self.code), ("param", param)) if v)


def read_error(body: object, status: int, *, told_to_wait: bool = False) -> ProviderError:
    """Read an error body of OpenAI, Anthropic, Gemini, OpenRouter or LiteLLM."""
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and body.get("error"):
        body = body["error"]
    error = body if isinstance(body, dict) else {"message": body or ""}
    names = [name for key in ("code", "type", "status") if (name := _name(error.get(key)))]
    message, number = str(error.get("message", "")), str(error.get("code"))
    if status < 300:
        named = next((_STATUSES[name] for name in names if name in _STATUSES), 500)
        status = int(number) if re.fullmatch(r"[45]\d\d", number) else named
    if _NO_CREDIT.intersection(names) or message.startswith(_NO_CREDIT_MESSAGES):
        status = 402
    elif status == 402 and told_to_wait:  # OpenRouter, while the calls in flight hold the credit
        status = 429
    return ProviderError(status, next(iter(names), ""), _name(error.get("param")), message)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that the provider asks us to wait, given as a number or a date."""
    value, seconds = headers.get("retry-after", ""), math.nan
    with suppress(ValueError, OverflowError):
        seconds = parsedate_to_datetime(value).timestamp() - time.time()
    with suppress(ValueError):
        seconds = float(value)
    with suppress(ValueError):
        seconds = float(headers.get("retry-after-ms", "")) / 1000
    return max(seconds, 0.0) if math.isfinite(seconds) else None


def _name(value: object) -> str:
    """Return an identifier, which is safe to show, and "" for anything that could be prose."""
    return value if isinstance(value, str) and _NAME.fullmatch(value) and value != "None" else ""
