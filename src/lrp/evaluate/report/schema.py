"""The contents of `report.json`. `docs/report.md` explains the keys.

`lrp promote` also reads the reports of earlier releases, through the few keys that it needs.
"""

import json
from typing import Any, Literal

import msgspec
from msgspec import Struct

from lrp.core.prices import Price
from lrp.core.targets import Target
from lrp.evaluate.intervals import Measure
from lrp.outcomes.grades import GradingCost

SCHEMA_VERSION = "lrp.eval.v1"

Method = Literal["all_requests", "fully_graded_requests", "doubly_robust"]
Kind = Literal["anchor", "single", "mix", "learned", "cascade"]  # of policy, the simplest first
WorkloadStatus = Literal["met", "unclear", "needs_naming", "below", "too_few", "unsolved"]
UNJUDGED = ("too_few", "unsolved")


class ModelName(Struct):
    """A target, written as an object."""

    provider: str
    model: str

    @property
    def target(self) -> Target:
        return Target(self.provider, self.model)


class SourcedPrice(Price, frozen=True):
    """A price, and where it came from."""

    source: str = ""


class ModelCounts(ModelName, kw_only=True):
    """How many outcomes of each kind a target has.

    Attributes:
        ungraded: Answers that got no grade.
        quality_range: The mean quality if all of those are wrong, and if all are right.
    """

    trained: bool
    graded: int
    failed: int
    refused: int
    unknown_cost: int
    ungraded: int = 0
    quality_range: tuple[float, float] | None = None


class NearDuplicates(Struct):
    """What `--near-dup-cosine` removed, and what other thresholds would have."""

    threshold: float
    input_rows: int
    kept_rows: int
    removed_rows: int
    sensitivity_removed: dict[str, int]


class DataFacts(Struct, kw_only=True):
    """The outcomes in numbers, so that failed calls and unknown costs stay in sight."""

    source: str = ""
    requests: int = 0
    sessions: int = 0
    split_counts: dict[str, int] = {}
    methods: list[str] = []
    models: list[ModelCounts] = []
    near_duplicates: NearDuplicates | None = None
    grading_cost: GradingCost | None = None


class NotedData(DataFacts, kw_only=True):
    """The same, with the text of each note."""

    notes: list[str] = []


class TrainingFacts(Struct, kw_only=True):
    """The learner's log. Each list has an entry for each of `targets`."""

    embedding: str | None = None
    seed: int = 0
    learner: str = ""
    landmarks: int = 0
    ngram_buckets: int = 0
    targets: list[str] = []
    rows: list[int] = []
    brier_before: list[float] = []
    brier_after: list[float] = []


class MethodQuality(Struct):
    """The answers that one method graded."""

    n: float
    quality_mean: float


class PolicyResult(Struct, kw_only=True):
    """What one policy scored. Unknown costs are counted, and never summed."""

    n: int
    effective_sample_size: float | None = None
    quality_mean: float | None = None
    floor_violation_rate: float | None = None
    cost_total_usd: float | None = None
    quality_vs_anchor: Measure | None = None
    cost_vs_anchor: Measure | None = None
    unknown_cost_requests: float | None = None
    failed_requests: float | None = None
    duration_p95_ms: float | None = None
    ttfb_p95_ms: float | None = None
    quality_by_method: dict[str, MethodQuality] | None = None
    regret_vs_oracle: float | None = None


class ModelResult(ModelName, kw_only=True):
    """A target's share of the policy's traffic and spend, and its result if used alone."""

    requests: int
    traffic_share: float
    spend_share: float | None
    alone: PolicyResult


class SliceResult(Struct, kw_only=True):
    """The policy's result on one workload, project or size of request."""

    kind: Literal["workload", "project", "size"]
    name: str
    n: int
    judged: bool
    quality_vs_anchor: Measure | None
    cost_vs_anchor: Measure | None


class WorkloadResult(Struct, kw_only=True):
    """The policy's result on one workload: as it recognises it, and if callers name it."""

    name: str
    n: int
    target: float
    status: WorkloadStatus
    quality_vs_anchor: Measure | None
    cost_vs_anchor: Measure | None
    quality_if_named: Measure | None
    cost_if_named: Measure | None


class FixedMixResult(Struct, kw_only=True):
    """The best random split of traffic that costs what the policy does."""

    shares: dict[str, float]
    quality_vs_anchor: Measure
    quality_gain: Measure | None
    does_as_well: bool


class OneCallResult(Struct, kw_only=True):
    """The rule that a policy with a cascade follows where it can make only one call."""

    kind: Kind
    cost_vs_anchor: Measure | None
    quality_vs_anchor: Measure | None


class CheckResult(Struct, kw_only=True):
    """How the team's check compares with the grades, as shares of the answers."""

    known_share: float
    failures_caught: float | None
    successes_rejected: float | None


class CascadeResult(Struct, kw_only=True):
    """What a cascade did.

    Attributes:
        share_by_calls: The share of the requests that took one call, two calls, and so on.
        discarded_spend_share: The part of the policy's cost that went on answers not returned.
        added_latency_mean_ms: Beyond the one-call rule's; None where latencies are not known.
        check: None if the cascade does not use one.
    """

    first: list[str]
    max_calls: int
    calls_per_request: float
    share_by_calls: list[float]
    discarded_spend_share: float | None
    added_latency_mean_ms: float | None
    added_latency_p95_ms: float | None
    check: CheckResult | None
    one_call: OneCallResult


class CalibrationBin(Struct):
    """Requests of about the same predicted quality."""

    n: int
    predicted: float
    observed: float


class TargetDiagnostics(ModelName, kw_only=True):
    """How well one target is predicted, and how fast it is."""

    n: int
    n_binary: int
    one_class: bool
    auc: float | None
    auc_interval: Measure | None
    brier: float | None
    spearman: float | None
    out_tokens_mape: float | None
    calibration: list[CalibrationBin]
    failed: int
    duration_p50_ms: float | None
    duration_p95_ms: float | None
    ttfb_p50_ms: float | None
    ttfb_p95_ms: float | None


class ProviderMeans(Struct, kw_only=True):
    """A target's means at one serving provider, or their variances across providers."""

    quality_mean: float | None
    cost_mean_usd: float | None
    duration_mean_ms: float | None
    ttfb_mean_ms: float | None


class ProviderBucket(ProviderMeans, kw_only=True):
    """The means, with the number of calls behind them."""

    n: int


class ProviderVariance(Struct):
    """One target's results by who hosted it."""

    buckets: dict[str, ProviderBucket]
    variance: ProviderMeans


class GateResult(Struct, kw_only=True):
    """One check.

    Attributes:
        blocking: Whether a failure stands in the way of promotion. If not, it is advice.
        inconclusive: The interval spans the threshold, either way.
    """

    passed: bool
    blocking: bool
    inconclusive: bool
    value: float | None
    interval: tuple[float, float] | None
    threshold: float | None
    detail: str
    advice: str | None


class Headline(Struct, kw_only=True):
    """The estimate that a group is judged by. It is for callers who name no workload.

    Attributes:
        cost_as_shipped: Under the very settings that ship, where each fold was tuned for itself.
        requests_to_repay: How many of the group's requests save what the grades cost.
    """

    basis: Literal["cross_validation", "held_out"]
    requests: int
    requests_scored: int
    sessions: int
    method: Method
    effective_sample_size: float
    no_estimate: str | None
    saving: Measure | None
    cost_vs_anchor: Measure | None
    quality_vs_anchor: Measure | None
    cost_as_shipped: Measure | None
    cost_if_named: Measure | None
    quality_if_named: Measure | None
    worst_slice: SliceResult | None
    fixed_mix: FixedMixResult | None
    billed_cost_share: float | None
    more_held_out_requests: int | None
    requests_to_repay: int | None = None


class OperatingPoint(Struct, kw_only=True):
    """What tuning aimed for, and the rules that were evaluated.

    Attributes:
        can_learn: Whether the targets have the rows that the learned rule needs.
        cost_by_kind: Out of fold, the least cost at which each kind of policy meets the aim.
            Empty if the rules are not those that tuning gives.
        can_cascade: Whether the bundle can score answers.
    """

    kind: Kind
    can_learn: bool
    can_cascade: bool = False
    cost_by_kind: dict[Kind, float]
    retain: float | None
    quality_floor: float
    quality_value_usd: float
    always_anchor: bool
    mix: dict[str, float]
    workload_values_usd: dict[str, float | Literal["anchor"]]
    violation_floor: float


class RetainResult(Struct, kw_only=True):
    """What tuning for another share of the anchor's quality gives, out of fold."""

    retain: float
    kind: Kind
    quality_value_usd: float | None
    cost_vs_anchor: float
    quality_vs_anchor: float


class GradesResult(Struct):
    """What tuning would give with the margin of this many graded requests."""

    requests: int
    kind: Kind
    cost_vs_anchor: float


class CurvePoint(Struct):
    """One setting's cost and quality, out of fold."""

    cost_vs_anchor: float
    quality_vs_anchor: float


class FloorResult(Struct):
    """What the plain floor rule gives at one floor, out of fold."""

    floor: float
    baselines: dict[str, PolicyResult]


class BacktestResult(Struct, kw_only=True):
    """Every policy and every target, on the same held-out requests."""

    n: int
    baselines: dict[str, PolicyResult]
    models: list[ModelResult]
    labels: dict[str, int]


class CrossValidation(BacktestResult, kw_only=True):
    """The same, pooled over folds."""

    folds: int


class GroupReport(BacktestResult, kw_only=True):
    """All that was found for one group."""

    anchor: ModelName
    summary: Headline
    settings: OperatingPoint
    gates: dict[str, GateResult]
    workloads: list[WorkloadResult]
    curves: dict[Kind, list[CurvePoint]]
    more_grades: list[GradesResult]
    targets: list[TargetDiagnostics]
    slices: list[SliceResult]
    serving_provider_variance: dict[str, ProviderVariance]
    cross_validation: CrossValidation | None
    other_targets: list[RetainResult]
    floor_sweep: list[FloorResult]
    cascade: CascadeResult | None = None


class Report(Struct, kw_only=True):
    """The evaluation of one bundle under one configuration."""

    schema_version: str = SCHEMA_VERSION
    verdict: str = ""
    next_step: str = ""
    bundle_version: str
    config_sha256: str
    synthetic: bool
    anchor: ModelName
    interval_level: float
    promotion_pass: bool
    failed_gates: list[str]
    advisory_gates: list[str]
    groups: dict[str, GroupReport]
    prices: dict[str, SourcedPrice]
    data: NotedData
    training: TrainingFacts

    def as_json(self) -> dict[str, Any]:
        """Return the report as `json.load` would read it from its file."""
        plain = msgspec.to_builtins(self, enc_hook=lambda number: number.item())  # from NumPy
        values: dict[str, Any] = json.loads(json.dumps(plain, allow_nan=False))
        return values
