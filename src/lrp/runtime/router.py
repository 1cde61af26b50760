"""`Router`: the one path from a request to a plan, for every way of serving."""

import logging
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import msgspec

from lrp.core.decision import ANY_GROUP, Call, Decision, Exclusion, Label, Offer
from lrp.core.targets import Target
from lrp.core.trace import Attempt, Trace
from lrp.dialects.request import Request
from lrp.errors import UnknownGroup
from lrp.model.predictions import Prediction
from lrp.policy.caches import cacheable_share
from lrp.policy.cascade import Cascade, opening, plan_cascade
from lrp.policy.config import Config
from lrp.policy.decider import passthrough_label
from lrp.policy.decision import value_of
from lrp.policy.eligibility import obstacles
from lrp.policy.explanation import explain_decision
from lrp.policy.memory import Memory, State, conversation_id, conversation_of
from lrp.policy.source import Location
from lrp.runtime.loading import LoadedPolicy, PolicySource, follow
from lrp.runtime.monitor import Counts, RouterStatus
from lrp.runtime.queues import LoopQueue, ThreadQueue
from lrp.runtime.shared_state import SharedState, open_state

_BATCH_ROWS = 1024
_OUTCOMES = {"enforce": "selected", "shadow": "shadow_recommended", "baseline": "baseline"}
_EXCLUSIONS = frozenset(Exclusion)
_FEEDBACK_WAIT_S = 1.0
_FEEDBACK_RETRY_S = 300

_T = TypeVar("_T")
_Predicted = Prediction | Label | None  # a label says why a needed prediction is missing
_log = logging.getLogger(__name__)


class Plan(msgspec.Struct, gc=False):
    """What to do for one request.

    Attributes:
        steps: Positions among the offers. Each is tried if the one before it has failed.
        decision: None if no policy was asked. In shadow, the steps do not follow it.
        cascade: If set, it chooses each step after the first, from the answers so far.
        moved: In shadow, whether a cascade would have opened with another target than the anchor.
    """

    request: Request
    call: Call
    offers: Sequence[Offer]
    steps: Sequence[int]
    decision: Decision | None = None
    bundle_version: str | None = None
    anchor: Target | None = None
    cascade: Cascade | None = None
    moved: bool | None = None

    @property
    def mode(self) -> str:
        """Whether the steps are the policy's choice."""
        if self.decision is None:
            return "baseline"
        held = self.call.shadow or self.decision.recommended_index is not None
        return "shadow" if held else "enforce"

    def trace(self) -> Trace:
        """Begin the record of the request."""
        trace = Trace(
            request_id=f"lrp_{uuid.uuid4().hex}",
            started_at=time.time(),
            group=self.call.group,
            project=self.call.project,
            conversation_key=self.call.conversation_key,
            stream=self.request.stream,
        )
        self.describe(trace)
        return trace

    def describe(self, trace: Trace) -> None:
        """Note in a trace what was decided."""
        trace.mode, trace.outcome = self.mode, _OUTCOMES[self.mode]
        trace.offers, trace.anchor, trace.moved = self.offers, self.anchor, self.moved
        trace.decision, trace.bundle_version = self.decision, self.bundle_version
        for estimate in self.decision.estimates if self.decision else ():
            if estimate.excluded_reason in _EXCLUSIONS:  # another service may send any text
                trace.ruled_out.add(Exclusion(estimate.excluded_reason))


class Router:
    """Plans requests by one policy, or by one per group. Thread-safe.

    It owns eligibility, the deadline and degrading, conversation memory, reloading, drift and the
    counts behind the metrics. A request keeps the policy that it started with.

    Args:
        sources: By the group that each serves; ``"*"`` serves all the others.
        make_state: Opens a policy's state, which outlives its reloads.
        check: Given a group and its new policy, returns warnings, or raises to refuse it.
        deadline_ms: Replaces the deadline of every policy.
        loop_queue: Where quick predictions wait their turn, on a server that does little else.
    """

    def __init__(
        self,
        sources: Mapping[str, PolicySource],
        *,
        make_state: Callable[[Config], State] = open_state,
        check: Callable[[str, LoadedPolicy], list[str]] | None = None,
        deadline_ms: int | None = None,
        loop_queue: LoopQueue | None = None,
    ) -> None:
        self.sources = sources
        self.policies: dict[str, LoadedPolicy] = {}
        self.counts = Counts()
        self._make_state, self._check, self._deadline_ms = make_state, check, deadline_ms
        self._states: dict[str, tuple[Config, State]] = {}
        self._loop_queue, self._threads = loop_queue, ThreadQueue("lrp-predict")
        self._logged_failures: set[type] = set()

    # Loading

    def start(self, *, following: bool = True) -> None:
        """Load every policy and, if `following`, switch to each that its store makes live."""
        for group, source in self.sources.items():
            self.use(group, self.load(group, source.locate()))
            if following:
                follow(self, group, source)

    def load(self, group: str, location: Location) -> LoadedPolicy:
        """Load, check and warm a policy, which serves only once it is given to `use`."""
        bundle, config = self.sources[group].load(location)
        if group != ANY_GROUP:
            config.check_serves(group, str(location.config))
        if group not in self._states:
            self._states[group] = config, self._make_state(config)
        first, state = self._states[group]
        policy = LoadedPolicy(bundle, config, state, location)
        for key in ("state_url", "max_pins"):
            if getattr(config, key) != getattr(first, key):
                policy.warnings.append(f"{key} has changed, and takes effect only at a restart.")
        policy.warnings += self._check(group, policy) if self._check else []
        return policy

    def use(self, group: str, policy: LoadedPolicy) -> None:
        """Serve a group by `policy` from the next request on."""
        self.counts.expect(policy.bundle.targets)
        self.policies = {**self.policies, group: policy}
        self._logged_failures = set()
        configs = [each.config for each in self.policies.values()]
        self._threads.slots = max(config.inference_workers for config in configs)
        self._threads.max_queue = max(config.max_queue for config in configs)
        if self._loop_queue:
            self._loop_queue.max_queue = self._threads.max_queue
        for warning in policy.warnings:
            _log.warning("%s", warning)

    def location(self, group: str) -> Location | None:
        """Return where the group's live policy came from."""
        return self.policies[group].location

    def reload(self, group: str) -> None:
        """Switch to what the group's source now holds. On `LrpError`, the old policy stays."""
        with self.counts.reloading():
            self.use(group, self.load(group, self.sources[group].locate()))
        _log.info("Now serving bundle %s.", self.policies[group].version)

    def policy_of(self, group: str) -> LoadedPolicy:
        """Return the policy that serves a group, or raise `UnknownGroup`."""
        policies = self.policies
        if policy := policies.get(group) or policies.get(ANY_GROUP):
            return policy
        raise UnknownGroup(f"No policy serves {group[:60]!r}. Name one of: {', '.join(policies)}.")

    # Planning

    def plan(self, request: Request, call: Call) -> Plan:
        """Plan a request. A prediction that fails or is late gives the strongest target.

        Raises:
            RoutingError: If the group is unknown, or no offered target can serve.
        """
        began, policy = time.monotonic(), self.policy_of(call.group)
        return self._plan(policy, request, call, self._predict(policy, request, call, began), began)

    async def aplan(self, request: Request, call: Call, arrived: float | None = None) -> Plan:
        """Do as `plan`, without holding up the event loop.

        Args:
            arrived: The reading of `time.monotonic` from which the deadline runs.
        """
        began, policy = arrived or time.monotonic(), self.policy_of(call.group)
        deadline, fast = self.deadline(policy, began), policy.bundle.featurizer.fast
        predicted: _Predicted = None
        if job := _prediction_job(policy, request, call):
            queue = self._loop_queue if fast else self._threads
            try:
                predicted = await queue.arun(job, deadline) if queue else job()
            except Exception as error:  # whatever a backend raises, traffic must still be served
                predicted = self._degrade(error)
        decide = partial(self._plan, policy, request, call, predicted, began)
        return await _with_state(policy.decider.memory, decide, deadline)

    def decide_batch(self, items: Sequence[tuple[Request, Call]]) -> list[Decision]:
        """Decide many requests of one policy, in order. A batch has no deadline."""
        return [plan.decision for plan in self.plan_batch(items) if plan.decision]

    def plan_batch(self, items: Sequence[tuple[Request, Call]]) -> list[Plan]:
        """Do as `decide_batch`, and return the whole plans."""
        plans = []
        for start in range(0, len(items), _BATCH_ROWS):
            chunk = items[start : start + _BATCH_ROWS]
            policy = self.policy_of(chunk[0][1].group)
            predicted: Sequence[_Predicted]
            try:
                features = policy.bundle.featurizer.batch([request for request, _ in chunk])
                spread = policy.uses_ensemble
                predicted = policy.bundle.predictor.batch(features, spread=spread).rows()
            except Exception:  # one request may be at fault, so each gets its own try
                predicted = [self._predict(policy, *item, None) for item in chunk]
            for (request, call), each in zip(chunk, predicted, strict=True):
                usable = None if passthrough_label(request) else each
                plans.append(self._plan(policy, request, call, usable, time.monotonic()))
        return plans

    def unrouted(self, request: Request, call: Call) -> Plan:
        """Plan the eligible offers in their order, with no policy's choice."""
        offers, anchor = call.offers or (), None
        with suppress(UnknownGroup):
            offered = self.policy_of(call.group).decider.candidates(call)
            offers, anchor = offered.offers, offered.anchor_target
        found = obstacles(offers, request, call)
        steps = [index for index, obstacle in enumerate(found) if not obstacle]
        return Plan(request, call, offers, steps, anchor=anchor)

    def keepers(self, call: Call) -> list[int] | None:
        """Rank the offers for a request that only one may get; None if no policy here does."""
        with suppress(UnknownGroup):
            return self.policy_of(call.group).decider.candidates(call).keepers(call)
        return None

    def explain(self, request: Request, call: Call) -> tuple[Decision, dict[str, Any]]:
        """Return what `plan` would decide, and the numbers behind it. No state changes."""
        policy = self.policy_of(call.group)
        predicted = self._predict(policy, request, call, time.monotonic())
        decision = _decide(policy, request, call, predicted, commit=False)
        offered = policy.decider.candidates(call)
        policy.decider.add_latencies(call.group, offered.rules, decision.estimates)
        value, terms, workload = offered.rules.quality_value_usd, None, None
        if isinstance(predicted, Prediction):
            value = value_of(offered.rules, offered.workload_value(call, predicted))
            value *= offered.value_scale(request, predicted)
            terms = policy.bundle.predictor.explain(policy.bundle.featurizer.one(request))
            if predicted.workload is not None:
                workload = policy.bundle.manifest.workloads[predicted.workload] or None
        parts = [[] if terms is None or c is None else terms[c] for c in offered.columns]
        why = explain_decision(
            decision, call, offered.rules, value=value, workload=workload, contributions=parts
        )
        return decision, why

    def deadline(self, policy: LoadedPolicy, began: float) -> float:
        """Return the reading of `time.monotonic` by which a prediction is due."""
        return began + (self._deadline_ms or policy.config.deadline_ms) / 1000

    def _predict(
        self, policy: LoadedPolicy, request: Request, call: Call, began: float | None
    ) -> _Predicted:
        if (job := _prediction_job(policy, request, call)) is None:
            return None
        try:
            if began is None or policy.bundle.featurizer.fast:
                return job()
            return self._threads.run(job, self.deadline(policy, began))
        except Exception as error:  # whatever a backend raises, traffic must still be served
            return self._degrade(error)

    def _degrade(self, error: Exception) -> Label:
        if isinstance(error, TimeoutError):
            return Label.LATENCY_FALLBACK
        if type(error) not in self._logged_failures:  # its text may quote the request
            self._logged_failures.add(type(error))
            _log.error("Prediction failed (%s); using the strongest target.", type(error).__name__)
        return Label.EMBEDDING_FALLBACK

    def _plan(
        self, policy: LoadedPolicy, request: Request, call: Call, known: _Predicted, began: float
    ) -> Plan:
        offered, decision = policy.decider.candidates(call), _decide(policy, request, call, known)
        cascade, moved, scorer, anchor = None, None, policy.bundle.scorer, offered.anchor_target
        if call.cascades and scorer and isinstance(known, Prediction):
            in_charge = msgspec.structs.replace(call, shadow=False)
            cascade = plan_cascade(offered, request, in_charge, known, decision, scorer.quality)
            if cascade and call.shadow:  # it sees no answer, so it recommends by the one-call rule
                moved, cascade = not opening(decision, cascade).target.matches(anchor), None
            decision = opening(decision, cascade) if cascade else decision
        if decision.signals and not request.in_tool_loop:
            policy.drift[offered.group].add(decision.signals)
        self.counts.decided(decision, time.monotonic() - began)
        if isinstance(known, Prediction):
            self.counts.predicted(policy.targets, known.quality)
        steps = [decision.index, *decision.fallback_indexes]
        if call.shadow:
            steps.sort()
        offers, version = offered.offers, policy.version
        return Plan(request, call, offers, steps, decision, version, anchor, cascade, moved)

    # Learning from what happened

    def record(self, plan: Plan, trace: Trace, *, finished: bool = True) -> None:
        """Learn who serves a request and, once it has `finished`, how fast each call was."""
        if plan.decision is None:
            return
        request, group, memory = plan.request, plan.call.group, self.memory_of(plan.call.group)
        conversation = conversation_of(request, plan.call)
        # In shadow the policy goes on from its own choice, as it would have done in charge.
        obeyed = not plan.call.shadow and plan.decision.label != Label.SHADOW
        if trace.target and conversation:
            target = trace.target if obeyed else plan.decision.own_target
            price = next((o.price for o in plan.offers if o.target == trace.target), None)
            used, began = trace.usage, trace.started_at
            cached = (used.cached_input_tokens or 0) + (used.cache_write_tokens or 0) if used else 0
            share = cacheable_share(used, price) if used else None
            memory.note_call(
                conversation, request, target, cached_tokens=cached, cacheable=share, began=began
            )
        with suppress(UnknownGroup):
            rules = self.policy_of(group).decider.candidates(plan.call).rules
            for attempt in trace.attempts if finished and rules.latency_p95_ms_max else ():
                memory.add_latency(group, rules, attempt)

    async def arecord(self, plan: Plan, trace: Trace, *, finished: bool = True) -> None:
        """Do as `record`, without holding up the event loop."""
        if plan.decision is not None:
            record = partial(self.record, plan, trace, finished=finished)
            await _with_state(self.memory_of(plan.call.group), record, _soon())

    def observe(
        self, group: str, attempt: Attempt, conversation_key: str = "", request_id: str = ""
    ) -> None:
        """Learn from a caller's report of a call. One with a `request_id` counts only once."""
        with suppress(UnknownGroup):
            policy = self.policy_of(group)
            name, memory = policy.config.group_name(group or ANY_GROUP), policy.decider.memory
            group, state = group or name, memory.state
            if request_id:
                identity = request_id, *attempt.target, str(attempt.http_status)
                if state.get(key := f"feedback:{conversation_id(group, *identity)}"):
                    return self.counts.count("lrp_feedback_total", "repeated")
                state.put(key, "1", _FEEDBACK_RETRY_S)
            memory.add_latency(group, policy.config.groups[name], attempt)
            if conversation_key and policy.config.groups[name].mode == "enforce":
                conversation = conversation_id(group, conversation_key)
                memory.note_feedback(group, conversation, attempt.target, attempt.answered)
        return self.counts.count("lrp_feedback_total", "accepted")

    async def aobserve(self, group: str, attempt: Attempt, key: str, request_id: str) -> None:
        """Do as `observe`, without holding up the event loop."""
        with suppress(UnknownGroup):
            observe = partial(self.observe, group, attempt, key, request_id)
            await _with_state(self.memory_of(group), observe, _soon())

    async def close(self) -> None:
        """Release connections; a router in this process holds none that outlive it."""

    def memory_of(self, group: str) -> Memory:
        """Return where a group's conversations are remembered."""
        return self.policy_of(group).decider.memory

    def status(self) -> RouterStatus:
        """Return what this process serves and has counted."""
        counts, policies = Counts(), self.policies
        counts.add(self.counts)
        shared = [state for _, state in self._states.values() if isinstance(state, SharedState)]
        for state in shared:
            state.probe()
        counts.totals["lrp_state_errors_total", ""] = sum(state.failures for state in shared)
        monitors = {
            name if served == ANY_GROUP else served: monitor
            for served, policy in policies.items()
            for name, monitor in policy.drift.items()
            if served == ANY_GROUP or name == policy.config.group_name(served)
        }
        needs = {policy.uncertainty for policy in policies.values()}
        return RouterStatus(
            counts=counts,
            versions=[policy.version for policy in policies.values()],
            uncertainty=next((each for each in ("unavailable", "ok") if each in needs), "disabled"),
            queued=sum(queue.waiting for queue in (self._threads, self._loop_queue) if queue),
            state_up=all(state.up for state in shared) if shared else None,
            drifted={group: monitor.drifted for group, monitor in monitors.items()},
            drift_scores={group: monitor.scores() for group, monitor in monitors.items()},
        )


def _prediction_job(
    policy: LoadedPolicy, request: Request, call: Call
) -> Callable[[], _Predicted] | None:
    """Return what runs the model, or None for a request that is empty or has an image."""
    bundle, offered = policy.bundle, policy.decider.candidates(call)
    if passthrough_label(request):
        return None
    if request.unread:
        return lambda: Label.LATENCY_FALLBACK
    spread = offered.uses_ensemble
    workload = bool(offered.rules.workload_values_usd or (call.cascades and offered.cascade))
    return lambda: bundle.predictor.one(
        bundle.featurizer.one(request), spread=spread, workload=workload
    )


def _decide(
    policy: LoadedPolicy, request: Request, call: Call, known: _Predicted, *, commit: bool = True
) -> Decision:
    offered = policy.decider.candidates(call)
    drifted = offered.rules.auto_shadow_on_drift and policy.drift[offered.group].drifted
    prediction, degraded = (None, known) if isinstance(known, Label) else (known, None)
    return policy.decider.decide(
        request, call, prediction, degraded=degraded, drifted=drifted, commit=commit
    )


def _soon() -> float:
    return time.monotonic() + _FEEDBACK_WAIT_S


async def _with_state(memory: Memory, job: Callable[[], _T], deadline: float) -> _T:
    state = memory.state
    return await state.run(job, deadline) if isinstance(state, SharedState) else job()
