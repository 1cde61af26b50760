"""Work out which calls a fanout still has to make, and what they may cost. Nothing is sent."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from statistics import fmean

from msgspec.structs import replace as replace_fields

from lrp.core.targets import Target
from lrp.dialects.request import read_request
from lrp.dialects.to_chat import Untranslatable
from lrp.errors import InputError
from lrp.grading.served import as_if_replayed
from lrp.grading.turns import NumberedRequest
from lrp.outcomes.rows import STOPPED, UNSUPPORTED, RequestRow, ResponseRow
from lrp.providers.channel import most_cost
from lrp.providers.endpoint import Endpoint
from lrp.providers.prompt import Prompt, Wire, digest
from lrp.providers.replayable import obstacle

GUESSED_OUTPUT_TOKENS = 300  # until a target has answers to go by


@dataclass(frozen=True, repr=False)
class PlannedCall:
    """One request on one target.

    Attributes:
        ineligible: The reason for which it will not be sent.
        served: The answer to reuse in its place.
    """

    request: RequestRow
    prompt: Prompt
    endpoint: Endpoint
    request_hash: str
    config_hash: str
    ineligible: str | None
    served: ResponseRow | None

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


@dataclass(frozen=True, kw_only=True)
class Planner:
    """Turns conversations into calls.

    Attributes:
        done: The rows of earlier runs, and `served` those that can be reused, by their keys.
        stopped: The targets from which nothing more is to be bought.
        source: The file of requests, for messages.
    """

    done: Mapping[Hashable, ResponseRow]
    served: Mapping[Hashable, ResponseRow]
    stopped: Collection[Target]
    source: Path
    max_tokens: int
    allow_uncapped: bool

    def calls(
        self, conversation: list[NumberedRequest], endpoints: list[Endpoint]
    ) -> Iterator[list[PlannedCall]]:
        """Yield, for each endpoint, the calls of a conversation that have no final row, in order.

        Raises:
            InputError: If the request or the target of a finished row has changed.
        """
        prompts = [Prompt.of(request.row, self.max_tokens) for request in conversation]
        for endpoint in endpoints:
            calls, cached = [], 0
            config = _config_hash(endpoint, ())
            for position, (request, prompt) in enumerate(zip(conversation, prompts, strict=True)):
                asked = prompt.fingerprint(endpoint.target.provider)
                key = request.row.request_id, endpoint.target.identity
                if (row := self.done.get(key)) and row.final:
                    self._check_unchanged(request, endpoint, row, asked)
                    continue
                reason = self._ineligible(prompt, endpoint)
                served = None if reason or obstacle(prompt.body) else self.served.get(key)
                if served and served.usage and position:
                    share = conversation[position - 1].read.input_tokens / request.read.input_tokens
                    served = replace_fields(served, usage=as_if_replayed(served.usage, share))
                prompt = replace(prompt, cached_messages=cached)
                calls.append(
                    PlannedCall(request.row, prompt, endpoint, asked, config, reason, served)
                )
                cached = cached if served else request.length
            if calls:
                yield calls

    def _check_unchanged(
        self, request: NumberedRequest, endpoint: Endpoint, row: ResponseRow, asked: str
    ) -> None:
        if row.request_hash not in (None, asked) and not _was_uncapped(request.row, row):
            raise InputError(
                f"{self.source}, line {request.line}: this request, or --max-tokens, has changed "
                "since it was answered. Undo that, give it a new request_id, or use a new --out."
            )
        # Removing a field is the cure for a request that was rejected, so it changes no hash.
        # Rows of the first release hashed the removals that they were made with.
        removed = [name for name, value in endpoint.extra_body.items() if value is None][:8]
        subsets = (part for size in range(len(removed) + 1) for part in combinations(removed, size))
        if row.config_hash and all(row.config_hash != _config_hash(endpoint, s) for s in subsets):
            raise InputError(
                f"The model_ref, router_group or extra_body of {endpoint} has changed since "
                "it answered. Undo that, give it a new `model` name, or use a new --out."
            )

    def _ineligible(self, prompt: Prompt, endpoint: Endpoint) -> str | None:
        if endpoint.target.identity in self.stopped:
            return STOPPED
        if endpoint.pricing is None:
            return "pricing_unavailable"
        if self.allow_uncapped:
            return None
        if not prompt.cap:
            return "uncapped_not_authorized"
        return None if endpoint.honors_max_tokens else "output_cap_not_honored"


def estimate(
    endpoint: Endpoint, jobs: list[PlannedCall], done: Mapping[Hashable, ResponseRow]
) -> CostEstimate:
    """Return what the jobs of one endpoint are likely to cost, and the most that they can."""
    target = endpoint.target.identity
    seen = [r.usage.output_tokens for r in done.values() if r.usage and r.target.identity == target]
    typical = fmean(seen) if seen else GUESSED_OUTPUT_TOKENS
    calls, likely, most, bounded = 0, 0.0, 0.0, endpoint.honors_max_tokens
    ineligible: dict[str, int] = {}
    for job in (job for job in jobs if job.endpoint is endpoint and not job.served):
        prompt, reason = job.prompt, job.ineligible
        try:
            body = prompt.for_endpoint(endpoint, Wire(endpoint.dialect_for(prompt.dialect), True))
        except Untranslatable:
            reason = reason or UNSUPPORTED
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


def _config_hash(endpoint: Endpoint, removed: Collection[str]) -> str:
    """The URL, the key and the price are left out: they can change and the answers still stand."""
    extra = {k: v for k, v in endpoint.extra_body.items() if v is not None or k in removed}
    return digest(endpoint.target, endpoint.model, extra | endpoint.defaults)
