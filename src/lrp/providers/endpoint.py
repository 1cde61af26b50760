"""Where a model is reached, and with which key."""

import os
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from lrp.core.hosts import is_loopback
from lrp.core.targets import Target
from lrp.errors import ConfigError
from lrp.outcomes.rows import Pricing, TargetRef


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    """One model at one URL.

    Attributes:
        model: The name to send, which for a router is a group.
        key_variable: The environment variable whose value this URL, and no other, may get.
        dialect: What the URL speaks. None tries each request's own dialect, and then Chat.
        bridges: The dialect in which to send the requests of another, if not their own.
        defaults: Chat parameters for the requests that do not set them.
        key_value: The key itself, where a LiteLLM config holds it.
        price_list: Whose prices `GET models` may give, in OpenRouter's form. None does not ask.
        listed_as: Its name in the price catalogue, if that is not the target's.
    """

    target: TargetRef
    base_url: str
    model: str
    key_variable: str | None = None
    key_required: bool = False
    key_value: str = field(default="", repr=False)
    dialect: str | None = None
    bridges: dict[str, str] = field(default_factory=dict)
    defaults: dict[str, Any] = field(default_factory=dict, repr=False)
    stream: bool = True
    output_token_field: str = "max_tokens"
    honors_max_tokens: bool = True
    extra_body: dict[str, Any] = field(default_factory=dict, repr=False)
    concurrency: int | None = None
    pricing: Pricing | None = None
    price_list: str | None = None
    listed_as: Target | None = None

    def __str__(self) -> str:
        return str(self.target.identity)

    @property
    def host(self) -> str:
        return urlsplit(self.base_url).netloc

    @property
    def family_name(self) -> str:
        """The names that may show the model's family: the one sent can be a router's alias."""
        return f"{self.model}/{self.target.model}"

    def dialect_for(self, asked_in: str) -> str:
        """Return the dialect in which a request is first tried."""
        return self.dialect or self.bridges.get(asked_in, asked_in)

    def key(self) -> str:
        """Return the key from the environment, or "" if none is needed."""
        key = (self.key_value or os.environ.get(self.key_variable or "", "")).strip()
        if self.key_required and not key:
            raise ConfigError(f"{self} needs a key for {self.host}. Set {self.key_variable}.")
        if not (key.isascii() and key.isprintable()):
            raise ConfigError(
                f"{self.key_variable or 'api_key'} holds characters that no key has. Set it anew."
            )
        return key


def checked_url(url: str, place: str, *, allow_http: bool = False) -> str:
    """Return a base URL to which content may be sent. An error never quotes it."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable() or " " in url:
        raise ConfigError(f"{place} is not a URL. Write it like https://api.example.com/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ConfigError(
            f"{place} holds a user name or a query. Remove it; keys come from the environment."
        )
    if parts.scheme == "http" and not (allow_http or is_loopback(url)):
        raise ConfigError(
            f"{place} would send prompts unencrypted to another machine. Use https, or set "
            "`allow_http: true` on the target."
        )
    return url.rstrip("/").removesuffix("/chat/completions")
