"""Work out which calls a fanout still has to make, and what they may cost. Nothing is sent."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from lrp.dialects.request import read_request
from lrp.dialects.to_chat import Untranslatable
from lrp.errors import InputError
from lrp.outcomes.rows import RequestRow, ResponseRow
from lrp.providers.channel import most_cost
from lrp.providers.endpoint import Endpoint
from lrp.providers.prompt import Prompt, Wire, digest

GUESSED_OUTPUT_TOKENS = 300  # until a target has answers to go by


@dataclass(frozen=True, repr=False)
class PlannedCall:
    """One request on one target. `ineligible` is the reason for which it will not be sent."""

    request: RequestRow
    prompt: Prompt
    endpoint: Endpoint
    request_hash: str
    config_hash: str
    ineligible: str | None

    @property
    def key(self) -> Hashable:
        return self.request.request_id, self.endpoint.target.identity


@dataclass(frozen=True)
class CostEstimate:
    """The bill for one target's calls. `most_usd` is None if some have no cap; it omits retries."""

    target: str
    host: str
    calls: int
    ineligible: dict[str, int]
    likely_usd: float | None  # None for a judge with no price
    most_usd: float | None


def plan(
    requests: list[tuple[int, RequestRow]],
    endpoints: list[Endpoint],
    done: Mapping[Hashable, ResponseRow],
    *,
    source: Path,
    max_tokens: int,
    allow_uncapped: bool,
) -> list[PlannedCall]:
    """Return the jobs with no final row, request by request.

    Raises:
        InputError: If a finished row answers a request, or comes from a target, that has changed.
    """
    # The URL, the key and the price are left out: they can change and the answers still stand.
    configs = [digest(e.target, e.model, e.extra_body) for e in endpoints]
    jobs = []
    for number, request in requests:
        prompt = Prompt.of(request, max_tokens)
        for endpoint, config in zip(endpoints, configs, strict=True):
            reason = _ineligible(prompt, endpoint, allow_uncapped)
            asked = prompt.fingerprint(endpoint.target.provider)
            job = PlannedCall(request, prompt, endpoint, asked, config, reason)
            row = done.get(job.key)
            if row is None or not row.final:
                jobs.append(job)
            elif row.request_hash not in (None, asked) and not _was_uncapped(request, row):
                raise InputError(
                    f"{source}, line {number}: this request, or --max-tokens, has changed since "
                    "it was answered. Undo that, give it a new request_id, or use a new --out."
                )
            elif row.config_hash not in (None, config):
                raise InputError(
                    f"The model_ref, router_group or extra_body of {endpoint} has changed since "
                    "it answered. Undo that, give it a new `model` name, or use a new --out."
                )
    return jobs


def estimate(
    endpoint: Endpoint, jobs: list[PlannedCall], done: Mapping[Hashable, ResponseRow]
) -> CostEstimate:
    """Return what the jobs of one endpoint are likely to cost, and the most that they can."""
    target = endpoint.target.identity
    seen = [r.usage.output_tokens for r in done.values() if r.usage and r.target.identity == target]
    typical = fmean(seen) if seen else GUESSED_OUTPUT_TOKENS
    calls, likely, most, bounded = 0, 0.0, 0.0, endpoint.honors_max_tokens
    ineligible: dict[str, int] = {}
    for job in (job for job in jobs if job.endpoint is endpoint):
        prompt, reason = job.prompt, job.ineligible
        try:
            body = prompt.for_endpoint(endpoint, Wire(endpoint.dialect_for(prompt.dialect), True))
        except Untranslatable:
            reason = reason or "dialect_not_supported"
        if reason or not endpoint.pricing:
            ineligible[str(reason)] = ineligible.get(str(reason), 0) + 1
            continue
        written = min(typical, prompt.cap or typical)
        likely += endpoint.pricing.price.cost(read_request(body).input_tokens, written) or 0
        most += most_cost(body, prompt.cap, endpoint.pricing)
        calls, bounded = calls + 1, bounded and bool(prompt.cap)
    ceiling = most if bounded or not calls else None
    return CostEstimate(str(endpoint), endpoint.host, calls, ineligible, likely, ceiling)


def _was_uncapped(request: RequestRow, row: ResponseRow) -> bool:
    """An answer that had no cap still stands when --max-tokens is added for the other requests."""
    return row.request_hash == Prompt.of(request).fingerprint(row.target.provider)


def _ineligible(prompt: Prompt, endpoint: Endpoint, allow_uncapped: bool) -> str | None:
    if endpoint.pricing is None:
        return "pricing_unavailable"
    if allow_uncapped:
        return None
    if not prompt.cap:
        return "uncapped_not_authorized"
    return None if endpoint.honors_max_tokens else "output_cap_not_honored"
