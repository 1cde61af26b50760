"""Where the judge is reached, and where the anchor is for its second sample."""

from dataclasses import replace

from lrp.core.targets import Target
from lrp.errors import ConfigError
from lrp.grading.targets_file import Access, TargetEntry, TargetsFile, endpoint_of
from lrp.outcomes.rows import ResponseRow
from lrp.providers.endpoint import Endpoint

DEFAULT_JUDGE = "anthropic/claude-sonnet-4.6"


def judge_name(named: str | None, listed: TargetsFile | None) -> str | None:
    """Return the judge that the user chose, by name or in the targets file."""
    return named or (listed.judge[0].model if listed and listed.judge else None)


def judge_endpoint(name: str, listed: TargetsFile | None, access: Access) -> Endpoint:
    """Return the judge's entry in the targets file, or else the model of that name."""
    entries = (
        [*([listed.judge] if listed.judge else []), *listed.targets, *listed.others]
        if listed
        else []
    )
    for entry, place in entries:
        if name in (entry.model, str(entry.target.identity)):
            return endpoint_of(entry, place, access)
    own_urls = any(entry.base_url for entry, _ in entries) or (listed and listed.others)
    if own_urls and not (access.via or access.base_url):
        # Someone who names every URL has not asked for content to go to OpenRouter.
        raise ConfigError(
            f"There is no URL for the judge {name}. Add a `judge:` entry to the targets file, or "
            "pass --base-url or --via openrouter."
        )
    return _by_name(Target("", name), name, access)


def anchor_endpoint(answer: ResponseRow, listed: TargetsFile | None, access: Access) -> Endpoint:
    """Return the anchor's entry in the targets file, or else its model where the judge is."""
    anchor = answer.target.identity
    if listed is None:
        endpoint = _by_name(anchor, answer.target.model_ref or anchor.model, access)
    else:
        found = [
            item for item in [*listed.targets, *listed.others] if item[0].target.identity == anchor
        ]
        if not found:
            raise ConfigError(f"The targets file does not list the anchor, {anchor}. Add it.")
        endpoint = endpoint_of(*found[0], access)
    return endpoint if endpoint.pricing else replace(endpoint, pricing=answer.pricing)


def _by_name(target: Target, name: str, access: Access) -> Endpoint:
    if not (access.via or access.base_url):
        access = replace(access, via="openrouter")
    routed = access.via == "router"
    entry = TargetEntry(
        provider=target.provider,
        model=target.model,
        model_ref=name,
        router_group=name if routed else None,
        router_targets=[target._asdict()] if routed else None,
    )
    return endpoint_of(entry, "The judge", access)
