"""What the command line fixes for the life of the service, and how the service logs."""

import logging
import os
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lrp.errors import ConfigError
from lrp.policy.wire import AUTH_HEADER, AUTH_VARIABLE
from lrp.runtime.loading import PolicySource


@dataclass(frozen=True, kw_only=True)
class ServeSettings:
    """The flags of `lrp serve`, and the secret that callers must send.

    Attributes:
        sources: The policies by group. The limits on bodies are those of the first.
        deadline_ms: Replaces the configuration's.
    """

    sources: Mapping[str, PolicySource]
    token: bytes = field(repr=False)
    host: str = "127.0.0.1"
    port: int = 18093
    admin_host: str = "127.0.0.1"
    admin_port: int = 18094
    workers: int = 1
    enable_admin: bool = False
    deadline_ms: int | None = None


def read_token() -> bytes:
    """Return the shared secret. Space around it is dropped, as HTTP drops it from a header."""
    token = os.environ.get(AUTH_VARIABLE, "").strip()
    if not token or not token.isprintable():
        raise ConfigError(
            f"Set {AUTH_VARIABLE} to the one-line secret that callers will send in {AUTH_HEADER}. "
            f"For example: export {AUTH_VARIABLE}=$(openssl rand -hex 32)"
        )
    return token.encode()


class _ContentFreeFormatter(logging.Formatter):
    """Shows where an exception came from, but not its message, which may quote a request."""

    def formatException(self, ei: Any) -> str:
        kind, _, trace = ei
        return "".join(traceback.format_tb(trace)) + getattr(kind, "__name__", "")


def start_logging() -> None:
    """Log to standard error: our own notices, and warnings from libraries."""
    handler = logging.StreamHandler()
    handler.setFormatter(_ContentFreeFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("lrp").setLevel(logging.INFO)
