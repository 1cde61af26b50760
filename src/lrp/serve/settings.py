"""What the command line fixes for the life of the service, and how the service logs."""

import logging
import os
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lrp.errors import ConfigError
from lrp.policy.wire import AUTH_HEADER, AUTH_VARIABLE


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The flags of `lrp serve`, and the secret that callers must send.

    Attributes:
        path: A folder written by `lrp fit`, a store, or a bundle folder.
        config: Replaces the configuration that `path` leads to.
        deadline_ms: Replaces the configuration's.
    """

    path: Path
    token: bytes = field(repr=False)
    config: Path | None = None
    host: str = "127.0.0.1"
    port: int = 18093
    admin_host: str = "127.0.0.1"
    admin_port: int = 18094
    workers: int = 1
    enable_admin: bool = False
    deadline_ms: int | None = None
    trust: Path | None = None
    require_signed: bool = False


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
