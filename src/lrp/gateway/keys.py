"""Who is calling: the admin, who has the master key, or an ordinary caller."""

import hashlib
import secrets
from collections.abc import Iterable
from typing import Any

from litellm.proxy import proxy_server
from litellm.proxy._types import UserAPIKeyAuth
from litellm.proxy.auth import user_api_key_auth
from starlette.requests import Request

# Not those that pass a call through to any provider, whose key the gateway may have too.
_MODEL_ROUTES = ("openai_routes", "anthropic_routes")


def is_admin(request: Request) -> bool:
    """Say whether a request bears the master key."""
    key = proxy_server.master_key
    return bool(key) and secrets.compare_digest(_key_in(request).encode(), str(key).encode())


def _key_in(request: Request) -> str:
    scheme, _, key = request.headers.get("authorization", "").partition(" ")
    return key.strip() if scheme.lower() == "bearer" else request.headers.get("x-api-key", "")


def accept_keys(keys: Iterable[str]) -> None:
    """Let callers present these keys too, to call models and for nothing else.

    LiteLLM's own `custom_auth` would take the place of its master key and its other keys.
    """
    accepted = [key.strip().encode() for key in keys if key.strip()]
    otherwise = user_api_key_auth.enterprise_custom_auth

    async def authenticate(request: Request, api_key: str | None, user_custom_auth: Any) -> Any:
        given = (api_key or "").encode(errors="replace")
        known = sum(secrets.compare_digest(given, key) for key in accepted)
        if known and api_key != proxy_server.master_key:
            hashed = hashlib.sha256(given).hexdigest()
            return UserAPIKeyAuth(api_key=hashed, allowed_routes=list(_MODEL_ROUTES))
        if otherwise:
            return await otherwise(request, api_key, user_custom_auth)
        return user_custom_auth and await user_custom_auth(request=request, api_key=api_key)

    user_api_key_auth.enterprise_custom_auth = authenticate
