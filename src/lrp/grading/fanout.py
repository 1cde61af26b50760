"""Replay every request on every target, and store each answer with what it cost."""

import asyncio
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from lrp.core.outputs import check_output
from lrp.dialects.answers import Answer
from lrp.dialects.to_chat import Untranslatable
from lrp.errors import InputError
from lrp.grading.fanout_plan import CostEstimate, PlannedCall, estimate, plan
from lrp.grading.inputs import read_requests, require_approval
from lrp.grading.pricing import priced
from lrp.grading.targets_file import Access, endpoint_of, read_targets
from lrp.outcomes.journal import Journal, peek
from lrp.outcomes.rows import RequestRow, ResponseRow, now
from lrp.providers.budget import NotSent
from lrp.providers.channel import Channel, Completion, paid, row_bytes
from lrp.providers.endpoint import Endpoint
from lrp.providers.preflight import preflight
from lrp.providers.run import Limits, Observer, Run, paid_journal

CURES = {
    "pricing_unavailable": "no price is known. Set input_usd_per_million and "
    "output_usd_per_million on the target (0 for a local model), or pass --prices.",
    "uncapped_not_authorized": "the request has no output cap, so its cost has no bound. "
    "Pass --max-tokens, or --allow-uncapped.",
    "output_cap_not_honored": "the target ignores output caps. Pass --allow-uncapped.",
    "dialect_not_supported": "the request needs a stored response, a hosted tool, or a part "
    "that the target's dialect cannot carry.",
    "spend_limit_reached": "the spending limit was reached. Raise it and run again.",
    "spend_evidence_unavailable": "an uncapped call did not say what it cost, so the limit "
    "could not be kept. Pass --max-tokens.",
}


@dataclass(frozen=True)
class FanoutSummary:
    """The state of a responses file after a run.

    Attributes:
        skipped: Rows that earlier runs had finished.
        spent_usd: Over all runs, preflight calls included.
        unconfirmed_usd: The most that calls of unknown cost may add to that.
    """

    rows: int
    skipped: int
    statuses: dict[str, int]
    spent_usd: float
    unconfirmed_usd: float


@dataclass(frozen=True, kw_only=True)
class Fanout:
    """A fanout from a file of requests to a file of responses. Running it again resumes it.

    Attributes:
        max_tokens: The output cap for requests that have none.
        approved_content: Whether real content may be stored, and sent to the targets.
    """

    requests: Path
    targets: Path
    out: Path
    access: Access = field(default_factory=Access)
    limits: Limits = field(default_factory=Limits)
    prices: Path | None = None
    refresh_pricing: bool = True
    max_tokens: int = 0
    allow_uncapped: bool = False
    approved_content: bool = False
    observer: Observer = field(default_factory=Observer)

    def estimate(self) -> list[CostEstimate]:
        """Return the bill for what is left to do. It writes nothing, and needs no key."""
        requests, endpoints = read_requests(self.requests), self._priced(self._endpoints())
        done = peek(self.out, ResponseRow)
        jobs = self._plan(requests, endpoints, done)
        return [estimate(endpoint, jobs, done) for endpoint in endpoints]

    def run(self) -> FanoutSummary:
        """Make the calls that have no finished row yet."""
        limit = self.limits.max_total_cost_usd
        if self.allow_uncapped and (self.limits.concurrency != 1 or limit is None):
            raise InputError("--allow-uncapped needs --concurrency 1 and --max-total-cost-usd.")
        requests, endpoints = read_requests(self.requests), self._endpoints()
        hosts = ", ".join(sorted({endpoint.host for endpoint in endpoints}))
        sources = (row.source for _, row in requests)
        require_approval(sources, self.approved_content, f"stored, and sent to {hosts}")
        for endpoint in endpoints:
            endpoint.key()
        endpoints = self._priced(endpoints)
        with paid_journal(self.out, ResponseRow, limit, _paid_for) as (journal, budget):
            jobs = self._plan(requests, endpoints, journal.rows)
            run = Run(budget, self.limits.timeout, self.observer)
            run.complete(_FanoutCalls(jobs, journal, run, self.limits).make)
            rows_now = list(journal.rows.values())
        for message in _findings(rows_now):
            self.observer.notice(message)
        return FanoutSummary(
            rows=len(rows_now),
            skipped=len(requests) * len(endpoints) - len(jobs),
            statuses=dict(Counter(row.status for row in rows_now)),
            spent_usd=round(budget.spent_usd, 9),
            unconfirmed_usd=round(budget.unconfirmed_usd, 9),
        )

    def _endpoints(self) -> list[Endpoint]:
        check_output(self.out, [self.requests, self.targets, self.prices])
        entries = read_targets(self.targets).targets
        return [endpoint_of(entry, place, self.access) for entry, place in entries]

    def _priced(self, endpoints: list[Endpoint]) -> list[Endpoint]:
        return priced(endpoints, self.prices, self.observer, refresh=self.refresh_pricing)

    def _plan(
        self,
        requests: list[tuple[int, RequestRow]],
        endpoints: list[Endpoint],
        done: Mapping[Hashable, ResponseRow],
    ) -> list[PlannedCall]:
        return plan(
            requests,
            endpoints,
            done,
            source=self.requests,
            max_tokens=self.max_tokens,
            allow_uncapped=self.allow_uncapped,
        )


class _FanoutCalls:
    def __init__(
        self, jobs: list[PlannedCall], journal: Journal[ResponseRow], run: Run, limits: Limits
    ) -> None:
        self.jobs, self.journal, self.run, self.limits = jobs, journal, run, limits
        self.done = 0

    async def make(self) -> None:
        endpoints = {job.endpoint.target: job.endpoint for job in self.jobs}
        channels = {t: Channel(e, self.run, self.limits.concurrency) for t, e in endpoints.items()}
        if self.limits.preflight:
            checks = [partial(self._check, channel) for channel in channels.values()]
            await asyncio.gather(*map(self.run.guarded, checks))
        pairs = ((channels[job.endpoint.target], job) for job in self.jobs)
        tasks = ((channel, partial(self._one, channel, job)) for channel, job in pairs)
        await self.run.work_through(tasks, {c: c.concurrency for c in channels.values()})

    async def _check(self, channel: Channel) -> None:
        jobs = (job for job in self.jobs if job.endpoint is channel.endpoint)
        await preflight(channel, (job.prompt for job in jobs if not job.ineligible))

    async def _one(self, channel: Channel, job: PlannedCall) -> None:
        reason = job.ineligible
        try:
            if reason is None:
                with self.journal.room(row_bytes(job.prompt.cap)):
                    completion = await channel.ask(job.prompt)
                    self.journal.append(_answered(job, completion))
                channel.stop_if_fatal(completion.last)
        except Untranslatable:
            reason = "dialect_not_supported"
        except NotSent as refusal:
            reason = str(refusal)
        earlier = self.journal.rows.get(job.key)
        # A failed attempt says more than that no new one was made.
        if reason and not (earlier and (earlier.attempts or earlier.error_class == reason)):
            self.journal.append(
                _row(job, status="ineligible", error_class=reason, started_at=now())
            )
        self.done += 1
        self.run.observer.progress(self.done, len(self.jobs), self.run.budget.spent_usd)


def _row(job: PlannedCall, **fields: Any) -> ResponseRow:
    return ResponseRow(
        request_id=job.request.request_id,
        source=job.request.source,
        target=job.endpoint.target,
        pricing=job.endpoint.pricing,
        request_hash=job.request_hash,
        config_hash=job.config_hash,
        **fields,
    )


def _answered(job: PlannedCall, completion: Completion) -> ResponseRow:
    last, answer = completion.last, completion.last.answer or Answer()
    # Some servers call a reply complete even when the cap ended it.
    at_cap = answer.usage is not None and answer.usage.output_tokens == job.prompt.cap > 0
    finish = "length" if at_cap and answer.finish_reason == "stop" else answer.finish_reason
    return _row(
        job,
        started_at=completion.started_at,
        duration_ms=last.duration_ms,
        ttfb_ms=last.ttfb_ms,
        status=last.status,
        error_class=last.error_class,
        content=answer.content,
        tool_calls=answer.tool_calls or None,
        finish_reason=finish,
        usage=answer.usage,
        cost_usd=completion.attempts[-1].cost_usd if answer.usage else None,
        billed_cost_usd=answer.billed_usd,
        router_request_id=last.request_id,
        serving_provider=answer.provider,
        attempts=completion.attempts,
    )


def _paid_for(row: ResponseRow) -> float:
    return sum(paid(attempt) or 0 for attempt in row.attempts) or row.cost_usd or 0


def _findings(rows: list[ResponseRow]) -> list[str]:
    """Say, target by target, which rows are not plain answers and what to do about them."""
    counts: Counter[tuple[str, str]] = Counter()
    for row in rows:
        target = str(row.target.identity)
        if row.status == "ineligible":
            counts[target, f"not sent: {CURES.get(str(row.error_class), row.error_class)}"] += 1
        elif not row.final:
            counts[target, f"failed with {row.error_class}. Run again to retry."] += 1
        elif row.finish_reason == "length":
            counts[target, "cut off at the output cap, and will be graded as they are."] += 1
        elif row.error_class == "empty_reply":
            counts[target, "empty, and will be graded as they are."] += 1
        if row.status == "ok" and row.cost_usd is None and row.billed_cost_usd is None:
            counts[target, "without token counts, so their cost is unknown."] += 1
    return [f"{target}: {count:,} {what}" for (target, what), count in sorted(counts.items())]
