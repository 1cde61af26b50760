"""Who is calling: the admin, who has the master key, or an ordinary caller."""

import secrets

from litellm.proxy import proxy_server
from starlette.requests import Request


def is_admin(request: Request) -> bool:
    """Say whether a request bears the master key."""
    key = proxy_server.master_key
    return bool(key) and secrets.compare_digest(_key_in(request).encode(), str(key).encode())


def _key_in(request: Request) -> str:
    scheme, _, key = request.headers.get("authorization", "").partition(" ")
    return key.strip() if scheme.lower() == "bearer" else request.headers.get("x-api-key", "")
