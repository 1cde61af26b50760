"""Grade every response: by its status, a team's own function, a verifier, or a judge."""

import asyncio
from collections import Counter
from collections.abc import Hashable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from lrp.core.outputs import check_output
from lrp.core.targets import Target
from lrp.errors import InputError
from lrp.graders import FileGrader, FunctionGrader, Grader
from lrp.graders.own import GRADER_SECONDS
from lrp.grading.fanout_plan import CostEstimate
from lrp.grading.inputs import named_anchor, read_requests, require_approval
from lrp.grading.judging import cases as planning
from lrp.grading.judging.audit import Audit
from lrp.grading.judging.cache import CACHE_FILE, CACHE_FOLDER, CachedCall
from lrp.grading.judging.cases import STATUS, Case
from lrp.grading.judging.context import CONTEXT_CHARS
from lrp.grading.judging.endpoints import DEFAULT_JUDGE, anchor_endpoint, judge_endpoint, judge_name
from lrp.grading.judging.estimate import estimate
from lrp.grading.judging.findings import findings, warnings
from lrp.grading.judging.passes import GradingPasses, verify
from lrp.grading.pricing import priced
from lrp.grading.targets_file import Access, TargetsFile, read_targets
from lrp.grading.verifiers.grader import Verifiers
from lrp.grading.verifiers.types import UNCERTAIN
from lrp.outcomes.journal import peek
from lrp.outcomes.rowfile import read_numbered
from lrp.outcomes.rows import JudgmentRow, RequestRow, ResponseRow
from lrp.providers.endpoint import Endpoint
from lrp.providers.run import Limits, Observer, Run, Task, paid_journal, run_to_end

_ANCHOR_ADVICE = " The anchor is asked for a second answer: pass --targets to say where it is."
_Own = FileGrader | FunctionGrader | None


@dataclass(frozen=True)
class JudgingSummary:
    """The state of a judgments file after a run. The spend is that of all its runs.

    Attributes:
        skipped: Rows that earlier runs had finished.
        no_evidence: Rows with no grade; `reasons` counts them by `error_class`.
    """

    rows: int
    skipped: int
    methods: dict[str, int]
    no_evidence: int
    reasons: dict[str, int]
    spent_usd: float
    unconfirmed_usd: float


@dataclass(frozen=True, repr=False)
class _JudgingInputs:
    """`judge` is None if none was named and every request has another grader."""

    pairs: list[tuple[RequestRow, list[ResponseRow]]]
    listed: TargetsFile | None
    anchor: Target | None
    judge: str | None

    def cases(self, done: Mapping[Hashable, JudgmentRow], own: _Own) -> list[Case]:
        judge = self.judge or DEFAULT_JUDGE
        plan = partial(planning.cases_of, done=done, anchor=self.anchor, judge=judge, own=own)
        return [case for pair in self.pairs for case in plan(*pair)]

    def presumed(self, cases: list[Case], done: Mapping[Hashable, JudgmentRow]) -> set[Hashable]:
        """Return the keys of the answers that were presumed wrong, if a judge can now see them."""
        rows = (done.get(case.response.key) for case in _by_rule(cases) if self.judge)
        return {
            row.key for row in rows if row and row.detail.error_class in UNCERTAIN and row.final
        }


@dataclass(frozen=True, kw_only=True)
class Judging:
    """The grading of a file of responses. Running it again resumes it.

    Attributes:
        grader: A team's own, which grades every answer: a function, or `FILE.py:FUNCTION`.
        anchor: The target with whose answers a judge compares the others.
        rubric: Score each answer by itself, even where the anchor has answered.
        targets: The fanout's targets file: it says where the anchor, and maybe the judge, is.
        cache: The folder of paid calls; by default one beside `out`.
    """

    requests: Path
    responses: Path
    out: Path
    grader: Grader | str | None = None
    grader_timeout: float = GRADER_SECONDS
    anchor: Target | None = None
    judge: str | None = None
    rubric: bool = False
    context_chars: int = CONTEXT_CHARS
    targets: Path | None = None
    access: Access = field(default_factory=Access)
    limits: Limits = field(default_factory=Limits)
    prices: Path | None = None
    cache: Path | None = None
    audit: Audit | None = None
    sandbox_rootfs: Path | None = None
    ray_address: str | None = None
    approved_content: bool = False
    observer: Observer = field(default_factory=Observer)

    def estimate(self) -> list[CostEstimate]:
        """Return the bill for what is left to do. It writes nothing, and needs no key."""
        return run_to_end(self.aestimate())

    def run(self) -> JudgingSummary:
        """Grade the responses that have no grade yet."""
        return run_to_end(self.arun(signals=True))

    async def aestimate(self) -> list[CostEstimate]:
        inputs, done = await asyncio.to_thread(self._read), peek(self.out, JudgmentRow)
        async with self._own_grader() as own:
            cases = inputs.cases(done, own)
        stale = planning.outdated(cases, done) | inputs.presumed(cases, done)
        left = planning.pending(cases, {k: r for k, r in done.items() if k not in stale}, self.out)
        judged = [case for case in left if case.judge]
        if inputs.judge:  # the rules are free, and only they can say what they leave to the judge
            ruled = [case for case in _by_rule(left) if case.expected is not None]
            pairs = zip(ruled, await verify(ruled, Verifiers()), strict=True)
            judged += [c.referred_to(inputs.judge) for c, g in pairs if g.error_class in UNCERTAIN]
        if not judged:
            self.observer.notice(
                f"{len(left):,} answers are left to grade, and none needs a judge."
            )
            return []
        endpoints = await self._endpoints(judged, inputs, dry=True)
        return await estimate(judged, endpoints, peek(self._calls, CachedCall), self.context_chars)

    async def arun(self, *, signals: bool = False) -> JudgingSummary:
        """Do as `run` does. With `signals`, Ctrl-C and SIGTERM wait for the calls in flight."""
        inputs = await asyncio.to_thread(self._read)
        sources = [request.source for request, _ in inputs.pairs]
        sources += [row.source for _, rows in inputs.pairs for row in rows]
        use = "graded, and without a verifier be sent to the judge, by default on OpenRouter"
        require_approval(sources, self.approved_content, use)
        limit = self.limits.max_total_cost_usd
        async with self._own_grader() as own:
            with paid_journal(self.out, JudgmentRow, limit) as (out, budget):
                cases = inputs.cases(out.rows, own)
                if stale := planning.outdated(cases, out.rows):
                    what = "The grader" if own else "A verifier's rule"
                    self.observer.notice(f"{what} has changed: {len(stale):,} grades are redone.")
                if redone := stale | inputs.presumed(cases, out.rows):
                    out.discard(redone)
                left = planning.pending(cases, out.rows, self.out)
                run = Run(budget, self.limits.timeout, self.observer)
                passes = GradingPasses(out, run, self.limits, len(left))
                if paid_pass := await self._grade_for_free(left, inputs, own, passes):
                    await run.acomplete(paid_pass, signals=signals)
                self._report(cases, out.rows, passes)
        rows = out.rows.values()
        reasons = Counter(str(row.detail.error_class) for row in rows if row.quality is None)
        return JudgingSummary(
            rows=len(rows),
            skipped=len(cases) - len(left),
            methods=dict(Counter(row.method for row in rows)),
            no_evidence=reasons.total(),
            reasons=dict(reasons),
            spent_usd=round(budget.spent_usd, 9),
            unconfirmed_usd=round(budget.unconfirmed_usd, 9),
        )

    async def _grade_for_free(
        self, left: list[Case], inputs: _JudgingInputs, own: _Own, passes: GradingPasses
    ) -> Task | None:
        """Give the grades that need no judge, and return the pass that gives the rest."""
        judged = [case for case in left if case.judge]
        endpoints = await self._endpoints(judged, inputs) if judged else []  # to fail early
        passes.by_status([case for case in left if case.method == STATUS])
        if own:
            await passes.by_function([case for case in left if case.fingerprint], own)
        verifiers = Verifiers(self.sandbox_rootfs, self.ray_address)
        undecided = await passes.by_rule(_by_rule(left), verifiers, refer=bool(inputs.judge))
        judged += [case.referred_to(str(inputs.judge)) for case in undecided]
        if not judged:
            return None
        endpoints = endpoints or await self._endpoints(judged, inputs)
        for message in warnings(endpoints, judged):
            self.observer.notice(message)
        advice = "" if self.targets else _ANCHOR_ADVICE
        return partial(passes.by_judge, judged, endpoints, self._calls, self.context_chars, advice)

    @property
    def _calls(self) -> Path:
        return (self.cache or self.out.with_name(CACHE_FOLDER)) / CACHE_FILE

    def _own_grader(self) -> AbstractAsyncContextManager[_Own]:
        if isinstance(self.grader, str):
            processes = self.limits.concurrency
            return FileGrader(self.grader, timeout=self.grader_timeout, processes=processes)
        return (
            FunctionGrader(self.grader, timeout=self.grader_timeout)
            if self.grader
            else nullcontext()
        )

    def _read(self) -> _JudgingInputs:
        code = Path(self.grader.rpartition(":")[0]) if isinstance(self.grader, str) else None
        inputs = (self.requests, self.responses, self.targets, self.prices, code)
        check_output(self.out, inputs)
        if self.audit:
            check_output(self.audit.queue, [self.out, *inputs])
        requests = read_requests(self.requests)
        responses = read_numbered(self.responses, ResponseRow)
        if not responses:
            raise InputError(f"{self.responses} holds no responses. Run `lrp fanout` first.")
        pairs = planning.pair_up(requests, responses, self.responses)
        listed = read_targets(self.targets) if self.targets else None
        judge = judge_name(self.judge, listed)
        if self.grader or all(request.verified for request, _ in pairs):
            return _JudgingInputs(pairs, listed, None, judge)
        if not (self.anchor or self.rubric):
            raise InputError(
                "Some requests have no verifier, so a judge must grade them. Name the model to "
                "compare with in --anchor, pass --rubric to score each answer by itself, or name "
                "your own function in --grader."
            )
        anchor = None
        if self.anchor and not self.rubric:
            anchor = named_anchor(self.anchor, {row.target.identity for _, row in responses})
        return _JudgingInputs(pairs, listed, anchor, judge or DEFAULT_JUDGE)

    async def _endpoints(
        self, cases: list[Case], inputs: _JudgingInputs, *, dry: bool = False
    ) -> list[Endpoint]:
        """Return the judge, then the anchor if it is needed, each with a key and a price."""
        endpoints = [judge_endpoint(str(inputs.judge), inputs.listed, self.access)]
        if first := next((case.response for case in cases if case.is_anchor), None):
            endpoints.append(anchor_endpoint(first, inputs.listed, self.access))
        for endpoint in () if dry else endpoints:
            endpoint.key()
        endpoints = await asyncio.to_thread(priced, endpoints, self.prices, self.observer)
        for endpoint in endpoints:
            if endpoint.pricing is None and self.limits.max_total_cost_usd is not None:
                raise InputError(
                    f"No price is known for {endpoint}, so the spending limit cannot be kept. "
                    "Pass --prices, or give it a price in the targets file."
                )
        return endpoints

    def _report(
        self, cases: list[Case], rows: Mapping[Hashable, JudgmentRow], passes: GradingPasses
    ) -> None:
        if self.grader and (self.judge or self.rubric or any(c.request.verified for c in cases)):
            self.observer.notice("--grader took every answer, so no verifier or judge was used.")
        for message in findings(list(rows.values()), passes.causes, self.sandbox_rootfs):
            self.observer.notice(message)
        if self.audit:
            self.observer.notice(self.audit.update(cases, rows, self.context_chars))


def _by_rule(cases: list[Case]) -> list[Case]:
    return [case for case in cases if case.method.startswith("verifier:")]
