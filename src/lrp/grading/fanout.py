"""Replay every request on every target, and store each answer with what it cost."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Collection, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from lrp.core.outputs import check_output
from lrp.core.targets import Target
from lrp.dialects.answers import Answer
from lrp.dialects.to_chat import Untranslatable
from lrp.errors import InputError
from lrp.grading.candidates import LEAST_HELP, graded_requests, of_no_use
from lrp.grading.fanout_findings import findings
from lrp.grading.fanout_plan import CostEstimate, PlannedCall, Planner, estimate
from lrp.grading.inputs import named_anchor, read_requests, require_approval
from lrp.grading.pricing import priced
from lrp.grading.served import read_served
from lrp.grading.targets_file import Access, endpoint_of, read_targets
from lrp.grading.turns import NumberedRequest, conversations, deciding, drawn
from lrp.outcomes.from_rows import row_kind
from lrp.outcomes.journal import Journal, peek
from lrp.outcomes.rows import STOPPED, UNSUPPORTED, JudgmentRow, ResponseRow, now, read_rows
from lrp.providers.budget import NotSent
from lrp.providers.channel import Channel, Completion, paid, row_bytes
from lrp.providers.endpoint import Endpoint
from lrp.providers.preflight import preflight
from lrp.providers.run import Limits, Observer, Run, paid_journal, run_to_end


@dataclass(frozen=True)
class FanoutSummary:
    """The state of a responses file after a run.

    Attributes:
        skipped: Rows that earlier runs had finished.
        reused: Rows that this run took from the answers that were served.
        steps_left_out: Requests that are later steps of a tool loop, and got no row.
        spent_usd: Over all runs, preflight calls included.
        unconfirmed_usd: The most that calls of unknown cost may add to that.
    """

    rows: int
    skipped: int
    reused: int
    steps_left_out: int
    statuses: dict[str, int]
    spent_usd: float
    unconfirmed_usd: float


class _Work(NamedTuple):
    """What a run has to do. A chain is the calls of one conversation to one target."""

    chains: list[list[PlannedCall]]
    requests: int
    steps_left_out: int


@dataclass(frozen=True, kw_only=True)
class Fanout:
    """A fanout from a file of requests to a file of responses. Running it again resumes it.

    Attributes:
        group: The group of a LiteLLM config whose deployments are the targets.
        served: Response rows to reuse, as the gateway captures them.
        sample: Ask only about this many requests, drawn at random by conversation.
        anchors: Targets that are never stopped. Without one, no target is.
        judgments: The grades by which a target may prove of no use; by default those beside `out`.
        max_tokens: The output cap for requests that have none.
        approved_content: Whether real content may be stored, and sent to the targets.
    """

    requests: Path
    targets: Path
    out: Path
    access: Access = field(default_factory=Access)
    limits: Limits = field(default_factory=Limits)
    group: str | None = None
    served: Path | None = None
    sample: int | None = None
    anchors: tuple[str, ...] = ()
    judgments: Path | None = None
    every_step: bool = False
    prices: Path | None = None
    refresh_pricing: bool = True
    max_tokens: int = 0
    allow_uncapped: bool = False
    approved_content: bool = False
    observer: Observer = field(default_factory=Observer)

    def estimate(self) -> list[CostEstimate]:
        """Return the bill for what is left to do. It writes nothing, and needs no key."""
        requests, endpoints = self._requests(), self._priced(self._endpoints())
        done = peek(self.out, ResponseRow)
        jobs = list(chain.from_iterable(self._plan(requests, endpoints, done).chains))
        return [estimate(endpoint, jobs, done) for endpoint in endpoints]

    def run(self) -> FanoutSummary:
        """Make the calls that have no finished row yet. Ctrl-C waits for those in flight."""
        return run_to_end(self.arun(signals=True))

    async def arun(self, *, signals: bool = False) -> FanoutSummary:
        """Do as `run` does, on the caller's event loop."""
        # A command has its loop to itself, and could not be interrupted while a thread works.
        aside: Callable[..., Awaitable[Any]] = _at_once if signals else asyncio.to_thread
        requests, endpoints = await aside(self._checked_inputs)
        limit = self.limits.max_total_cost_usd
        with paid_journal(self.out, ResponseRow, limit, _paid_for) as (journal, budget):
            work: _Work = await aside(self._plan, requests, endpoints, journal.rows)
            run = Run(budget, self.limits.timeout, self.observer)
            calls = _FanoutCalls(work.chains, journal, run, self.limits)
            await run.acomplete(calls.make, signals=signals)
            rows_now = list(journal.rows.values())
        for message in findings(rows_now, calls.details):
            self.observer.notice(message)
        return FanoutSummary(
            rows=len(rows_now),
            skipped=work.requests * len(endpoints) - calls.total,
            reused=calls.reused,
            steps_left_out=work.steps_left_out,
            statuses=dict(Counter(row.status for row in rows_now)),
            spent_usd=round(budget.spent_usd, 9),
            unconfirmed_usd=round(budget.unconfirmed_usd, 9),
        )

    def _checked_inputs(self) -> tuple[list[NumberedRequest], list[Endpoint]]:
        limit = self.limits.max_total_cost_usd
        if self.allow_uncapped and (self.limits.concurrency != 1 or limit is None):
            raise InputError("--allow-uncapped needs --concurrency 1 and --max-total-cost-usd.")
        requests, endpoints = self._requests(), self._endpoints()
        hosts = ", ".join(sorted({endpoint.host for endpoint in endpoints}))
        sources = (request.row.source for request in requests)
        require_approval(sources, self.approved_content, f"stored, and sent to {hosts}")
        for endpoint in endpoints:
            endpoint.key()
        return requests, self._priced(endpoints)

    def _requests(self) -> list[NumberedRequest]:
        if self.max_tokens < 0 or (self.sample is not None and self.sample < 1):
            raise InputError("--max-tokens and --sample must be numbers above 0.")
        return [NumberedRequest.of(line, row) for line, row in read_requests(self.requests)]

    def _endpoints(self) -> list[Endpoint]:
        inputs = self.requests, self.targets, self.prices, self.served, self.judgments
        check_output(self.out, inputs)
        entries = read_targets(self.targets, self.group).targets
        return [endpoint_of(entry, place, self.access) for entry, place in entries]

    def _priced(self, endpoints: list[Endpoint]) -> list[Endpoint]:
        return priced(endpoints, self.prices, self.observer, refresh=self.refresh_pricing)

    def _plan(
        self,
        requests: list[NumberedRequest],
        endpoints: list[Endpoint],
        done: Mapping[Hashable, ResponseRow],
    ) -> _Work:
        wanted = requests if self.every_step else deciding(requests)
        if steps := len(requests) - len(wanted):
            self.observer.notice(
                f"{steps:,} of {len(requests):,} requests are later steps of a tool loop, at which "
                "no model is chosen. They are left out, unless you pass --every-step."
            )
        groups, targets = conversations(wanted), [e.target.identity for e in endpoints]
        planner = Planner(
            done=done,
            served=self._served(targets, wanted),
            stopped=self._stopped(targets, groups, done),
            source=self.requests,
            max_tokens=self.max_tokens,
            allow_uncapped=self.allow_uncapped,
        )
        groups = drawn(groups, self.sample) if self.sample else groups
        chains = [calls for group in groups for calls in planner.calls(group, endpoints)]
        return _Work(chains, sum(map(len, groups)), steps)

    def _served(
        self, targets: list[Target], wanted: list[NumberedRequest]
    ) -> dict[Hashable, ResponseRow]:
        if self.served is None:
            return {}
        served = read_served(self.served, targets)
        count = sum((each.row.request_id, t) in served for each in wanted for t in targets)
        cure = "" if count else " Check that it is of the same capture, and names the models alike."
        self.observer.notice(f"{self.served} holds {count:,} answers that can be reused.{cure}")
        return served

    def _stopped(
        self,
        targets: list[Target],
        groups: list[list[NumberedRequest]],
        done: Mapping[Hashable, ResponseRow],
    ) -> Collection[Target]:
        """Return the targets to buy no more from. With no anchor named, any may be it, so none."""
        anchors = {named_anchor(Target("", name), targets) for name in self.anchors}
        ids = [[each.row.request_id for each in group] for group in groups]
        asked = {key for key, row in done.items() if row.attempts or row.final}
        open_ = {t for t in targets if any((one, t) not in asked for one in chain(*ids))}
        if not (done and open_):
            return ()
        judgments = [row for row in self._judgments() if row.target.identity in targets]
        anchors |= {row.target.identity for row in judgments if row.detail.anchor_identity}
        graded = graded_requests(done, judgments)
        found = of_no_use([[graded[one] for one in own if one in graded] for own in ids], anchors)
        useless = [target for target in found if target in open_]
        result = "Name your anchor in --anchor, and nothing more is bought from such a target."
        if self.anchors:
            result = "Nothing more is bought from it, and `lrp fit` leaves it out."
        for target in useless:
            self.observer.notice(
                f"{target} is of no use: by the grades so far, it is the best buy on under "
                f"{LEAST_HELP:.0%} of requests. {result}"
            )
        return useless if self.anchors else ()

    def _judgments(self) -> list[JudgmentRow]:
        if self.judgments:
            return read_rows(self.judgments, JudgmentRow)
        rows: list[JudgmentRow] = []
        for path in sorted(self.out.parent.glob("*json*")):
            with suppress(OSError, InputError):  # a file that was not named must not stop the run
                if row_kind(path) == "lrp.judgment":
                    rows += peek(path, JudgmentRow).values()
        return rows


class _FanoutCalls:
    """The calls of one run. Those of a chain are made one after another.

    Attributes:
        details: What providers and checks said of the calls that failed, by target and class.
    """

    def __init__(
        self,
        chains: list[list[PlannedCall]],
        journal: Journal[ResponseRow],
        run: Run,
        limits: Limits,
    ) -> None:
        self.chains, self.journal, self.run, self.limits = chains, journal, run, limits
        self.total, self.done, self.reused = sum(map(len, chains)), 0, 0
        self.details: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)

    async def make(self) -> None:
        endpoints = {jobs[0].endpoint.target: jobs[0].endpoint for jobs in self.chains}
        channels = {t: Channel(e, self.run, self.limits.concurrency) for t, e in endpoints.items()}
        if self.limits.preflight:
            checks = [partial(self._check, channel) for channel in channels.values()]
            await asyncio.gather(*map(self.run.guarded, checks))
        pairs = ((channels[jobs[0].endpoint.target], jobs) for jobs in self.chains)
        tasks = ((channel, partial(self._in_order, channel, jobs)) for channel, jobs in pairs)
        await self.run.work_through(tasks, {c: c.concurrency for c in channels.values()})

    async def _check(self, channel: Channel) -> None:
        jobs = (job for job in chain.from_iterable(self.chains) if job.endpoint is channel.endpoint)
        await preflight(channel, (job.prompt for job in jobs if not (job.ineligible or job.served)))

    async def _in_order(self, channel: Channel, jobs: list[PlannedCall]) -> None:
        for job in jobs:
            if job.served:
                self.journal.append(_reused(job, job.served))
                self.reused += 1
            elif reason := job.ineligible or await self._buy(channel, job):
                earlier = self.journal.rows.get(job.key)
                # A failed attempt says more than that no new one was made.
                told = earlier and (
                    earlier.error_class == reason or (earlier.attempts and reason != STOPPED)
                )
                if not told:
                    self.journal.append(
                        _row(job, status="ineligible", error_class=reason, started_at=now())
                    )
            self.done += 1
            self.run.observer.progress(self.done, self.total, self.run.budget.spent_usd)

    async def _buy(self, channel: Channel, job: PlannedCall) -> str | None:
        """Make a call and store its row; or return the reason for which it was not sent."""
        try:
            with self.journal.room(row_bytes(job.prompt.cap)):
                completion = await channel.ask(job.prompt)
                self.journal.append(_answered(job, completion))
        except Untranslatable as refusal:
            self.details[str(job.endpoint), UNSUPPORTED][str(refusal)] += 1
            return UNSUPPORTED
        except NotSent as refusal:
            return str(refusal)
        if error := (last := completion.last).error:
            said = error.described([*job.prompt.body, *job.endpoint.extra_body])
            self.details[str(job.endpoint), str(last.error_class)][said] += 1
        channel.stop_if_fatal(last)
        return None


async def _at_once(work: Callable[..., Any], *arguments: Any) -> Any:
    return work(*arguments)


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


def _reused(job: PlannedCall, served: ResponseRow) -> ResponseRow:
    """It has no attempt, since no call was made, and is priced like a bought answer."""
    kept = ("status", "content", "tool_calls", "finish_reason", "usage", "duration_ms", "ttfb_ms")
    cost = job.endpoint.pricing.price.bill(served.usage) if job.endpoint.pricing else None
    return _row(job, cost_usd=cost, **{name: getattr(served, name) for name in kept})


def _paid_for(row: ResponseRow) -> float:
    return sum(paid(attempt) or 0 for attempt in row.attempts)
