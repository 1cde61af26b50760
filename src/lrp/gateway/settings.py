"""The gateway's settings. They reach LiteLLM's workers as `LRP_*` environment variables."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta

from lrp.core.hosts import is_loopback
from lrp.errors import ConfigError
from lrp.graders.own import GRADER_SECONDS

Mode = Literal["baseline", "shadow", "enforce"]
OnError = Literal["fail_closed", "fallback"]

_EXPECTED = {
    "mode": "shadow, enforce or baseline",
    "on_error": "fail_closed or fallback",
    "policy_timeout_ms": "a whole number from 1 to 5000",
    "max_body_mib": "a whole number above 0",
    "rollout": "a share from 0 to 1, such as 0.1",
    "check_timeout": "a number of seconds above 0, and at most 3600",
    "capture_rate": "a number above 0 and at most 1",
}


class GatewaySettings(msgspec.Struct, frozen=True, kw_only=True):
    """A field `on_error` is the flag `--on-error` and the variable `LRP_ON_ERROR`."""

    policy: tuple[str, ...] = ()
    trust: str = ""
    require_signed: bool = False
    mode: Mode = "shadow"
    on_error: OnError = "fail_closed"
    ledger: str = "sqlite:///ledger.db"
    max_body_mib: Annotated[int, Meta(ge=1)] = 32
    rollout: Annotated[float, Meta(ge=0, le=1)] | None = None
    check: str = ""
    check_timeout: Annotated[float, Meta(gt=0, le=3600)] = GRADER_SECONDS

    # What `lrp auto` sets. The last names the variables whose values are callers' keys.
    site: str = ""
    state_url: str = ""
    caller_key_variables: tuple[str, ...] = ()

    policy_url: str = ""
    policy_timeout_ms: Annotated[int, Meta(ge=1, le=5000)] = 500
    include_request: bool = False
    allow_host: tuple[str, ...] = ()
    feedback: bool = False

    capture: str = ""
    capture_answers: str = ""
    capture_project: tuple[str, ...] = ()
    capture_rate: Annotated[float, Meta(gt=0, le=1)] = 1.0

    @classmethod
    def read(cls, environ: Mapping[str, str], **flags: Any) -> Self:
        """Take each setting from its flag if that is not None, else from its variable.

        Raises:
            ConfigError: If a value is wrong, or the settings do not go together.
        """
        values = {}
        for field in msgspec.structs.fields(cls):
            value = flags.get(field.name)
            if value is None and (value := environ.get(_variable(field.name), "").strip()) == "":
                continue
            try:
                if field.default == () and isinstance(value, str):
                    value = _items(value)
                values[field.name] = msgspec.convert(value, field.type, strict=False)
            except msgspec.ValidationError:
                usual = "a list of names" if field.default == () else "true or false"
                expected = _EXPECTED.get(field.name, usual)
                raise ConfigError(f"{_name(field.name)} must be {expected}.") from None
        if "rollout" in values or "site" in values:
            values.setdefault("mode", "enforce")
        settings = cls(**values)
        settings._check_policy()
        settings._check_capture()
        return settings

    def variables(self) -> dict[str, str]:
        """Return the environment from which `read` gives these settings."""
        return {
            _variable(name): value if isinstance(value, str) else json.dumps(value)
            for name, value in msgspec.structs.asdict(self).items()
            if value is not None
        }

    def __repr__(self) -> str:
        return f"GatewaySettings(mode={self.mode})"  # the ledger's URL may hold a password

    def _check_policy(self) -> None:
        if self.policy and self.policy_url:
            raise ConfigError(f"Give {_name('policy')} or {_name('policy_url')}, not both.")
        if self.site and (self.policy or self.policy_url or self.rollout is not None):
            raise ConfigError(
                "A site learns its own policy and share. "
                f"Remove {_name('policy')}, {_name('policy_url')} and {_name('rollout')}."
            )
        if not (self.policy or self.policy_url or self.site or self.mode == "baseline"):
            raise ConfigError(
                f"No policy is set. Give {_name('policy')}, the folder that `lrp fit` wrote, "
                f"or {_name('policy_url')}, the address of `lrp serve`."
            )
        if not self.policy_url:
            return
        if self.check:
            raise ConfigError(
                f"A remote policy takes one call, so it cannot use {_name('check')}. "
                f"Give the gateway the policy itself, with {_name('policy')}."
            )
        if self.trust or self.require_signed:
            raise ConfigError(
                "The gateway cannot check the signature of a remote policy. "
                "Give --trust and --require-signed to `lrp serve`."
            )
        try:
            url = urlsplit(self.policy_url)
            host, _ = url.hostname, url.port
        except ValueError:
            host = None
        if not host or url.scheme not in ("http", "https") or url.username or url.query:
            raise ConfigError(f"{_name('policy_url')} must be like http://127.0.0.1:18093/route.")
        if is_loopback(self.policy_url):
            return
        if host not in [allowed.lower() for allowed in self.allow_host]:
            raise ConfigError(f"The policy's host {host} is not listed in {_name('allow_host')}.")
        if url.scheme != "https":
            raise ConfigError(f"A policy on another host ({host}) must be reached by https.")

    def _check_capture(self) -> None:
        if (self.capture_project or self.capture_answers) and not self.capture:
            raise ConfigError(f"Name the file for captured requests with {_name('capture')}.")
        if self.capture and not self.capture_project:
            raise ConfigError(
                f"Capture is per project: name each with {_name('capture_project')}. "
                "A key with no project or team belongs to the project `default`."
            )
        if self.capture and self.capture == self.capture_answers:
            raise ConfigError(f"{_name('capture_answers')} needs a file of its own.")


def _variable(field: str) -> str:
    return f"LRP_{field.upper()}"


def _name(field: str) -> str:
    return f"--{field.replace('_', '-')} ({_variable(field)})"


def _items(text: str) -> Any:
    """Read a list: one folder, a JSON array, or items between commas."""
    if os.path.isdir(text):  # noqa: PTH112
        return [text]
    with suppress(ValueError):
        if text.startswith("["):
            return json.loads(text)
    return [item.strip() for item in text.split(",") if item.strip()]
