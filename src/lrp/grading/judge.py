"""Grade every response: by its status, by its request's verifier, or by a judge."""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from lrp.core.outputs import check_output
from lrp.core.targets import Target
from lrp.errors import InputError
from lrp.grading.inputs import read_requests, require_approval
from lrp.grading.judging import cases as planning
from lrp.grading.judging.audit import Audit
from lrp.grading.judging.cache import CACHE_FILE, CACHE_FOLDER, Cache, CachedCall
from lrp.grading.judging.cases import STATUS, Case
from lrp.grading.judging.endpoints import anchor_endpoint, judge_endpoint, judge_name
from lrp.grading.judging.findings import findings, warnings
from lrp.grading.judging.grader import CaseGrader
from lrp.grading.judging.questions import SMALLEST_QUESTION
from lrp.grading.pricing import priced
from lrp.grading.targets_file import Access, TargetsFile, read_targets
from lrp.grading.verifiers import Job, verify_all
from lrp.outcomes.journal import Journal
from lrp.outcomes.rowfile import read_numbered
from lrp.outcomes.rows import JudgmentRow, RequestRow, ResponseRow
from lrp.providers.budget import Budget
from lrp.providers.channel import Channel
from lrp.providers.endpoint import Endpoint
from lrp.providers.preflight import preflight
from lrp.providers.run import Limits, Observer, Run, paid_journal

_VERIFIER_BATCH = 2000  # a kill loses at most this much unpaid work
_ANCHOR_ADVICE = " The anchor is asked for a second answer: pass --targets to say where it is."
_Pairs = list[tuple[RequestRow, list[ResponseRow]]]


@dataclass(frozen=True)
class JudgingSummary:
    """The state of a judgments file after a run. The spend is that of all its runs."""

    rows: int
    skipped: int
    methods: dict[str, int]
    no_evidence: int
    spent_usd: float
    unconfirmed_usd: float


@dataclass(frozen=True, kw_only=True)
class Judging:
    """The grading of a file of responses. Running it again resumes it.

    Attributes:
        anchor: The target with whose answers a judge compares the others.
        rubric: Score each answer by itself, even where the anchor has answered.
        targets: The fanout's targets file: it says where the anchor, and maybe the judge, is.
        cache: The folder of paid calls; by default one beside `out`.
    """

    requests: Path
    responses: Path
    out: Path
    anchor: Target | None = None
    judge: str | None = None
    rubric: bool = False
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

    def run(self) -> JudgingSummary:
        """Grade the responses that have no grade yet."""
        pairs = self._read()
        listed = read_targets(self.targets) if self.targets else None
        name, anchor = judge_name(self.judge, listed), self._anchor(pairs)
        with paid_journal(self.out, JudgmentRow, self.limits.max_total_cost_usd) as (out, budget):
            plan = partial(planning.cases_of, done=out.rows, anchor=anchor, judge=name)
            cases = [case for pair in pairs for case in plan(*pair)]
            left = planning.pending(cases, out.rows, self.out)
            judged = [case for case in left if case.judge]
            endpoints = self._endpoints(judged, name, listed)
            self._grade_by_rule([case for case in left if not case.judge], out, len(left))
            if judged:
                self._grade_by_judge(judged, endpoints, out, budget, len(left))
            self._report(cases, out.rows)
        rows = out.rows.values()
        return JudgingSummary(
            rows=len(rows),
            skipped=len(cases) - len(left),
            methods=dict(Counter(row.method for row in rows)),
            no_evidence=sum(row.quality is None for row in rows),
            spent_usd=round(budget.spent_usd, 9),
            unconfirmed_usd=round(budget.unconfirmed_usd, 9),
        )

    def _read(self) -> _Pairs:
        inputs = (self.requests, self.responses, self.targets, self.prices)
        check_output(self.out, inputs)
        if self.audit:
            check_output(self.audit.queue, [self.out, *inputs])
        requests = read_requests(self.requests)
        responses = read_numbered(self.responses, ResponseRow)
        if not responses:
            raise InputError(f"{self.responses} holds no responses. Run `lrp fanout` first.")
        sources = [row.source for _, row in requests] + [row.source for _, row in responses]
        use = "graded, and without a verifier be sent to the judge, by default on OpenRouter"
        require_approval(sources, self.approved_content, use)
        return planning.pair_up(requests, responses, self.responses)

    def _anchor(self, pairs: _Pairs) -> Target | None:
        if self.rubric or all(request.verified for request, _ in pairs):
            return None
        if self.anchor is None:
            raise InputError(
                "Some requests have no verifier, so a judge must grade them. Name the model to "
                "compare with in --anchor, or pass --rubric to score each answer by itself."
            )
        return planning.find_anchor(self.anchor, [row for _, rows in pairs for row in rows])

    def _endpoints(
        self, cases: list[Case], name: str, listed: TargetsFile | None
    ) -> list[Endpoint]:
        """Return the judge, then the anchor if it is needed, each with a key and a price."""
        if not cases:
            return []
        endpoints = [judge_endpoint(name, listed, self.access)]
        if first := next((case.response for case in cases if case.is_anchor), None):
            endpoints.append(anchor_endpoint(first, listed, self.access))
        for endpoint in endpoints:
            endpoint.key()
        endpoints = priced(endpoints, self.prices, self.observer)
        for endpoint in endpoints:
            if endpoint.pricing is None and self.limits.max_total_cost_usd is not None:
                raise InputError(
                    f"No price is known for {endpoint}, so the spending limit cannot be kept. "
                    "Pass --prices, or give it a price in the targets file."
                )
        for message in warnings(endpoints, cases):
            self.observer.notice(message)
        return endpoints

    def _grade_by_rule(self, cases: list[Case], out: Journal[JudgmentRow], total: int) -> None:
        for start in range(0, len(cases), _VERIFIER_BATCH):
            batch = cases[start : start + _VERIFIER_BATCH]
            jobs = [_job(case) for case in batch if case.method != STATUS]
            verdicts = iter(
                verify_all(jobs, sandbox_rootfs=self.sandbox_rootfs, ray_address=self.ray_address)
            )
            for case in batch:
                if case.method == STATUS:  # a refusal is an answer; a failed call is not
                    quality = 0.0 if case.response.status == "refused" else None
                    reason = case.response.error_class or case.response.status
                    out.append(case.judgment(quality, error_class=reason))
                    continue
                verdict = next(verdicts)
                flags = {
                    "timeout": verdict.timeout or None,
                    "unsupported": verdict.unsupported or None,
                }
                out.append(
                    case.judgment(
                        verdict.quality,
                        passed=verdict.passed,
                        error_class=verdict.error_class,
                        **flags,
                    )
                )
            self.observer.progress(start + len(batch), total, 0.0)

    def _grade_by_judge(
        self,
        cases: list[Case],
        endpoints: list[Endpoint],
        out: Journal[JudgmentRow],
        budget: Budget,
        total: int,
    ) -> None:
        run, done = Run(budget, self.limits.timeout, self.observer), total - len(cases)

        async def one(grader: CaseGrader) -> None:
            nonlocal done
            out.append(await grader.judgment())
            done += 1
            self.observer.progress(done, total, budget.spent_usd)

        async def check() -> None:
            if self.limits.preflight:
                await preflight(judge, [SMALLEST_QUESTION])
            if self.limits.preflight and anchor:
                again = (planning.second_sample(case) for case in cases if case.is_anchor)
                await preflight(anchor, again, advice="" if self.targets else _ANCHOR_ADVICE)

        judge, *rest = (Channel(endpoint, run, self.limits.concurrency) for endpoint in endpoints)
        anchor = rest[0] if rest else None
        folder = self.cache or self.out.with_name(CACHE_FOLDER)
        with Journal(folder / CACHE_FILE, CachedCall) as calls:
            cache = Cache(calls, check)
            tasks = (
                (judge, partial(one, CaseGrader(case, cache, judge, anchor))) for case in cases
            )
            run.complete(partial(run.work_through, tasks, {judge: judge.concurrency}))

    def _report(self, cases: list[Case], rows: Mapping[Hashable, JudgmentRow]) -> None:
        for message in findings(list(rows.values()), self.sandbox_rootfs):
            self.observer.notice(message)
        if self.audit:
            self.observer.notice(self.audit.update(cases, rows))


def _job(case: Case) -> Job:
    assert case.request.verifier is not None
    rule, answer = case.request.verifier, case.response
    return Job(rule.kind, rule.spec, answer.content, answer.tool_calls or ())
