"""The targets file, or a LiteLLM config: which models to call, and how to reach each."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import asdict

from lrp.core.files import read_yaml
from lrp.core.hosts import is_loopback
from lrp.core.price_formats import from_fields
from lrp.core.price_sources import FROM_TARGETS
from lrp.core.prices import Count, Price
from lrp.core.targets import Target
from lrp.dialects.to_chat import MESSAGES, RESPONSES
from lrp.errors import ConfigError
from lrp.grading.deployments import JUDGE_GROUP, DeploymentEntry, read_deployments
from lrp.outcomes.rowfile import describe
from lrp.outcomes.rows import Dialect, Name, Pricing, TargetRef
from lrp.providers.endpoint import Endpoint, checked_url
from lrp.providers.families import is_openai_reasoner

ROUTER_TOKEN = "LRP_ROUTER_TOKEN"
OPENROUTER_URL, OPENROUTER_KEY = "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"
_HOST_KEYS = {
    "openrouter.ai": OPENROUTER_KEY,
    "api.openai.com": "OPENAI_API_KEY",
    "api.anthropic.com": "ANTHROPIC_API_KEY",
}
_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]{0,63}")
_Rate = Annotated[float, msgspec.Meta(ge=0, le=1e9)] | None
Via = Literal["router", "openrouter", "direct"]


class _Rates(msgspec.Struct, forbid_unknown_fields=True, frozen=True, kw_only=True):
    input_usd_per_million: _Rate = None
    output_usd_per_million: _Rate = None
    cached_input_usd_per_million: _Rate = None
    cache_write_usd_per_million: _Rate = None
    cache_write_1h_usd_per_million: _Rate = None


class _TierEntry(_Rates, frozen=True, kw_only=True):
    above_tokens: Count


class TargetEntry(_Rates, frozen=True, kw_only=True):
    """One target as the file gives it. docs/grading.md explains each key."""

    provider: str = ""
    model: Name
    model_ref: str | None = None
    router_group: str | None = None
    router_targets: list[dict[str, Any]] | None = None
    base_url: str | None = None
    allow_http: bool = False
    api_key_env: str | None = None
    dialect: Dialect | None = None
    stream: bool = True
    honors_max_tokens: bool = True
    output_token_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    concurrency: Annotated[int, msgspec.Meta(ge=1)] | None = None
    extra_body: dict[str, Any] | None = None
    tiers: list[_TierEntry] | None = None

    @property
    def target(self) -> TargetRef:
        return TargetRef(self.provider, self.model, self.model_ref or self.model)


@dataclass(frozen=True)
class Access:
    """How to reach the targets that have no `base_url` of their own.

    Attributes:
        via: None is a router for a target with a `router_group`, and otherwise any server that
            knows the model by its name.
    """

    via: Via | None = None
    base_url: str | None = None
    api_key_env: str | None = None

    def __post_init__(self) -> None:
        if self.api_key_env and not (self.via or self.base_url):  # it would go to a default host
            raise ConfigError("--api-key-env names the key for --base-url or --via. Pass one.")


@dataclass(frozen=True)
class TargetsFile:
    """The entries of a file, each with its place for messages.

    Attributes:
        others: Models that are no targets, but can be named as the judge or the anchor.
    """

    targets: Sequence[tuple[TargetEntry | DeploymentEntry, str]]
    judge: tuple[TargetEntry | DeploymentEntry, str] | None = None
    others: Sequence[tuple[DeploymentEntry, str]] = ()


def read_targets(path: Path, group: str | None = None) -> TargetsFile:
    """Read a YAML list of targets, bare or under `targets` beside a `judge`; or a LiteLLM config.

    Args:
        group: The group of a LiteLLM config whose deployments are the targets.
    """
    document = read_yaml(path)
    if isinstance(document, dict) and document.keys() & {"model_list", "include"}:
        targets, every = read_deployments(path, group)
        judges = [  # under the model's own name, so that its grades say who gave them
            (replace(entry, name=Target("", str(entry.target.model_ref))), place)
            for entry, place in every
            if entry.model == JUDGE_GROUP
        ]
        return TargetsFile(targets, judges[0] if judges else None, every)
    if group is not None:
        raise ConfigError(f"--group needs a LiteLLM config, and {path} has no `model_list`.")
    if isinstance(document, list):
        document = {"targets": document}
    if not isinstance(document, dict) or not isinstance(document.get("targets") or 0, list):
        raise ConfigError(f"{path} lists no targets. Give each a `provider` and a `model`.")
    _refuse_unknown(document, ("targets", "judge"), str(path))
    listed = enumerate(document["targets"], 1)
    entries = [_entry(item, f"{path}, target {number}") for number, item in listed]
    seen = set()
    for entry, place in entries:
        if entry.target.identity in seen:
            raise ConfigError(f"{place}: {entry.target.identity} is listed twice. Keep one.")
        seen.add(entry.target.identity)
    judge = _entry(document["judge"], f"{path}, judge") if document.get("judge") else None
    return TargetsFile(entries, judge)


def endpoint_of(entry: TargetEntry | DeploymentEntry, place: str, access: Access) -> Endpoint:
    """Work out a target's URL, the name to send, and the one variable that may hold its key."""
    if isinstance(entry, DeploymentEntry):
        if entry.base_url or not (access.via or access.base_url):
            return entry.endpoint(place)
        plain = TargetEntry(**asdict(entry.target))  # sent elsewhere, and so without its key
        return replace(endpoint_of(plain, place, access), **entry.settings())
    via = "direct" if entry.base_url else access.via or ("router" if entry.router_group else None)
    url = entry.base_url or access.base_url or (OPENROUTER_URL if via == "openrouter" else None)
    if url is None:
        raise ConfigError(
            f"{place}: there is no URL for {entry.target.identity}. Pass --base-url or "
            "--via openrouter, or give the target a `base_url`."
        )
    named_by = f"{place}: base_url" if entry.base_url else "--base-url"
    url = checked_url(url, named_by, allow_http=entry.allow_http)
    host = urlsplit(url).hostname or ""
    variable = entry.api_key_env or (None if entry.base_url else access.api_key_env)
    if variable and not _VARIABLE.fullmatch(variable):
        raise ConfigError(
            f"{place}: api_key_env takes the name of a variable, such as MY_KEY, not the key."
        )
    variable = variable or (OPENROUTER_KEY if via == "openrouter" else _HOST_KEYS.get(host))
    required = bool(variable) or via == "router" or (via is None and not is_loopback(url))
    openrouter = via == "openrouter" or host == "openrouter.ai"
    name = entry.model_ref or entry.model
    if via == "router":
        name = _router_group(entry, place)
    elif openrouter and "/" not in name:  # its ids are vendor/name, so this is a router's alias
        name = entry.model
    openai = host == "api.openai.com"
    newer_field = openai or (is_openai_reasoner(name) and not openrouter)
    usual_field = "max_completion_tokens" if newer_field else "max_tokens"
    return Endpoint(
        target=entry.target,
        base_url=url,
        model=name,
        key_variable=variable or (None if via == "direct" else ROUTER_TOKEN),
        key_required=required,
        dialect=entry.dialect or ("anthropic" if host == "api.anthropic.com" else None),
        bridges={MESSAGES: RESPONSES} if openai else {},
        stream=entry.stream,
        output_token_field=entry.output_token_field or usual_field,
        honors_max_tokens=entry.honors_max_tokens,
        extra_body=entry.extra_body or {},
        concurrency=entry.concurrency,
        pricing=_pricing(entry, place),
        price_list="openrouter" if openrouter else "router" if via == "router" else None,
    )


def _entry(item: Any, place: str) -> tuple[TargetEntry, str]:
    if isinstance(item, dict):
        _refuse_unknown(item, TargetEntry.__struct_fields__, place)
    try:
        return msgspec.convert(item, TargetEntry, strict=False), place
    except msgspec.ValidationError as error:
        raise ConfigError(describe(error, place, TargetEntry)) from None


def _refuse_unknown(mapping: dict[Any, Any], known: tuple[str, ...], place: str) -> None:
    for key in mapping:
        if key not in known:
            near = difflib.get_close_matches(str(key).lower(), known, n=1)
            cure = f"Did you mean `{near[0]}`?" if near else f"The keys are {', '.join(known)}."
            raise ConfigError(f"{place}: unknown key `{str(key)[:40]}`. {cure}")


def _router_group(entry: TargetEntry, place: str) -> str:
    # A group with any other member could answer with that model, under this one's name.
    listed = [(item.get("provider", ""), item.get("model")) for item in entry.router_targets or ()]
    if not entry.router_group or listed != [entry.target.identity]:
        raise ConfigError(
            f"{place}: through a router, a target needs a `router_group`, and `router_targets` "
            "that lists this target alone. For a server that knows it by name, use --via direct."
        )
    return entry.router_group


def _pricing(entry: TargetEntry, place: str) -> Pricing | None:
    price = from_fields(asdict(entry) | {"tiers": map(asdict, entry.tiers or ())})
    if price != Price() and not price.known:
        raise ConfigError(f"{place}: set both input_usd_per_million and output_usd_per_million.")
    return Pricing.of(price, FROM_TARGETS)
