"""The report's findings as sentences, shared by the page and the terminal."""

from lrp.core.decision import Label
from lrp.evaluate.report.html import percent
from lrp.evaluate.report.schema import (
    UNJUDGED,
    GateResult,
    GradesResult,
    GroupReport,
    Kind,
    ModelName,
    Report,
    WorkloadStatus,
)

POLICY_NAMES = {
    "lrp": "This policy",
    "best_fixed_mix": "Best fixed mix",
    "always_anchor": "Always the anchor",
    "bt_only": "Always the strongest",
    "always_cheapest": "Always the cheapest",
    "weighted_random": "At random",
    "oracle": "Oracle (hindsight)",
}
KIND_NAMES: dict[Kind, str] = {
    "anchor": "the anchor",
    "single": "one other model",
    "mix": "a fixed mix",
    "learned": "the learned rule",
    "cascade": "a cascade",
}
STATUS_NAMES: dict[WorkloadStatus, str] = {
    "met": "Met",
    "unclear": "Within the error",
    "needs_naming": "Callers must name it",
    "below": "Clearly under",
    "too_few": "Too few to judge",
    "unsolved": "Every model scores 0",
}
# More grades are worth suggesting if they would save this share of the anchor's bill.
_WORTH_GRADING = 0.05
_FEW_IMAGES = 0.05
_FEW_UNGRADED = 0.01


def full_name(target: ModelName) -> str:
    """Return ``provider/model``, or the model alone."""
    return str(target.target)


def short_name(target: ModelName, limit: int = 38) -> str:
    """Return a name that fits a plot."""
    name = "".join(c if c.isprintable() else " " for c in full_name(target))
    return name if len(name) <= limit else f"\N{HORIZONTAL ELLIPSIS}{name[1 - limit :]}"


def verdict(report: Report) -> str:
    """Return whether the policy may go live."""
    if report.synthetic:
        return "Synthetic: this shows that the parts work together, not what you would save."
    if failure := _first_failure(report):
        group, gate = failure
        where = f" in the group {group!r}" * (len(report.groups) > 1)
        return f"Not ready for live traffic{where}. {gate.detail}"
    if all(map(_all_to_anchor, report.groups.values())):
        return "Safe to go live, but it saves nothing."
    if names := _to_be_named(report):
        return f"Ready for live traffic, if callers name {_listed(names)}."
    return "Ready for live traffic."


def next_step(report: Report) -> str:
    """Return the one thing to do now."""
    if report.synthetic:
        return "Fit on your own graded requests, without `--synthetic`."
    if failure := _first_failure(report):
        return failure[1].advice or ""
    groups = list(report.groups.values())
    if all(map(_all_to_anchor, groups)):
        if outlook := _worth_grading(groups[0]):
            return f"Grade more requests, and fit again: {_would_save(groups[0], outlook)}."
        return (
            "Grade a cheaper model that can do this work, or accept less quality with "
            "`lrp tune DIR --retain 0.95`."
        )
    if names := _to_be_named(report):
        return (
            f"Have callers name {_listed(names)} in the header `x-lrp-workload` or in "
            "`Call.workload`, since the request alone does not show it. Then promote the policy."
        )
    return (
        "Run `lrp promote DIR --to STORE`, which copies this policy's folder (DIR) into one that "
        "servers follow (STORE). Serve it in shadow for a day first: that only records its choices."
    )


def headline(group: GroupReport) -> str:
    """Return the saving and the quality in one sentence."""
    summary, anchor = group.summary, full_name(group.anchor)
    if _all_to_anchor(group):
        return f"No saving: every request goes to the anchor, {anchor}."
    if not (summary.saving and summary.quality_vs_anchor):
        return "No estimate: these outcomes cannot show what this policy would save."
    saving, kept = summary.saving.value, summary.quality_vs_anchor.value
    change = f"Saves {saving:.1%}" if saving >= 0 else f"Costs {-saving:.1%} more"
    return f"{change} against always using {anchor}, and keeps {kept:.1%} of its quality."


def policy(group: GroupReport) -> str:
    """Return which kind of policy this is, and why."""
    settings = group.settings
    shares = sorted(settings.mix.items(), key=lambda pair: -pair[1])
    split = ", ".join(f"{share:.0%} {name}" for name, share in shares)
    what = {
        "anchor": "The policy is the anchor alone.",
        "single": f"The policy is one model, {shares[0][0] if shares else ''}.",
        "mix": f"The policy is a fixed mix, drawn by conversation: {split}.",
        "learned": "The policy is the learned rule, which reads each request.",
        "cascade": "The policy is a cascade, which looks at an answer before it pays for another.",
    }[settings.kind]
    if shares and settings.quality_floor and settings.kind != "cascade":
        what += (
            f" Where the predicted quality is under {settings.quality_floor:g}, the anchor serves."
        )
    if settings.cost_by_kind:
        return " ".join(filter(None, (what, _why(group), _why_no_cascade(group))))
    if settings.retain is None and settings.kind == "learned" and not settings.quality_value_usd:
        return f"{what} It takes the cheapest model predicted to reach {settings.quality_floor:g}."
    return f"{what} Its settings are those of lrp.yaml, and not the ones that tuning gives."


def basis(group: GroupReport) -> str:
    """Return what the headline was measured on."""
    summary = group.summary
    scored, total = summary.requests_scored, summary.requests
    count = f"{scored:,}" if scored == total else f"{scored:,} of {total:,}"
    text = f"Measured on {count} held-out requests, which the policy was not trained or tuned on."
    if summary.basis == "cross_validation" and group.settings.cost_by_kind:
        text = (
            f"Measured by cross-validation on {count} requests: each is judged by a policy that "
            "was trained, chosen and tuned without it."
        )
    elif summary.basis == "cross_validation":
        text = (
            f"Measured by cross-validation on {count} requests, with the settings as they stand. "
            "If you picked those by their results here, expect a little less."
        )
    if summary.method == "doubly_robust":
        return (
            f"{text} Not every model was graded on each, so this is a doubly robust estimate, "
            f"worth about {summary.effective_sample_size:,.0f} fully graded requests."
        )
    if summary.method == "fully_graded_requests":
        return f"{text} Only those graded on every model count."
    return text if scored == total else f"{text} On the others the anchor gave no graded answer."


def findings(report: Report, group: GroupReport) -> list[str]:
    """Return what a reader must know beside the headline."""
    summary, found = group.summary, _cascade(group)
    if summary.no_estimate:
        found.append(f"There is no estimate because {summary.no_estimate}.")
    elif not _all_to_anchor(group):
        checks = _near_miss, _shipped_differs, _worst_workload, _if_named, _more_grades
        found += filter(None, (check(group) for check in checks))
    images = group.labels.get(Label.IMAGE_PASSTHROUGH, 0) / summary.requests
    if images >= _FEW_IMAGES:
        found.append(
            f"{images:.0%} of the requests have an image. Those are not routed by prediction, and "
            "count here as going to the anchor."
        )
    found += filter(None, (_unsolved(group), _ungraded(report), _repaid(report, group)))
    return [*found, *_grading(report.data.methods)]


def _first_failure(report: Report) -> tuple[str, GateResult] | None:
    """Return the group and the gate to cure first. A lack of evidence explains the others."""
    failed = [
        (name != "evaluation_applicability", (key, gate))
        for key, group in report.groups.items()
        for name, gate in group.gates.items()
        if gate.blocking and not gate.passed
    ]
    return min(failed, key=lambda pair: pair[0])[1] if failed else None


def _to_be_named(report: Report) -> list[str]:
    workloads = (workload for group in report.groups.values() for workload in group.workloads)
    return list(dict.fromkeys(w.name for w in workloads if w.status == "needs_naming"))


def _listed(workloads: list[str]) -> str:
    return f"the workload{'s' * (len(workloads) > 1)} {', '.join(map(repr, workloads))}"


def _all_to_anchor(group: GroupReport) -> bool:
    """`always_anchor` means the bundle's, which is not the report's if `anchor` names another."""
    saving = group.summary.saving
    return group.settings.always_anchor and not (saving and saving.value)


def _why(group: GroupReport) -> str:
    kind = group.settings.kind
    costs = {name: cost for name, cost in group.settings.cost_by_kind.items() if name != "cascade"}
    aim = f"{(group.settings.retain or 0) * 100:g}% of the quality"
    aim += " and each workload's share" if len(group.workloads) > 1 else ""
    if kind == "cascade":
        return f"No policy of one call could be shown to keep {aim} for as little."
    if kind == "learned":
        simpler = min((other for other in costs if other != kind), key=costs.__getitem__)
        if simpler == "anchor":
            return f"No one model or fixed mix could be shown to keep {aim}."
        return (
            f"To keep {aim}, the best simpler policy ({KIND_NAMES[simpler]}) would cost "
            f"{costs[simpler]:.0%} of the anchor's bill."
        )
    if kind == "anchor":
        return f"Nothing clearly cheaper could be shown to keep {aim}."
    if not group.settings.can_learn:
        return f"It is the cheapest that keeps {aim}; there are too few grades to learn a rule."
    if "learned" not in costs:
        return f"It is the cheapest that keeps {aim}, which the learned rule could not be shown to."
    return (
        f"Reading the request does not pay here: to keep {aim}, the learned rule would cost "
        f"{costs['learned']:.0%} of the anchor's bill."
    )


def _why_no_cascade(group: GroupReport) -> str | None:
    settings = group.settings
    if settings.kind == "cascade" or not settings.can_cascade:
        return None
    if (cost := settings.cost_by_kind.get("cascade")) is None:
        return "No cascade could be shown to do better, so each request takes one call."
    return f"A cascade would cost {cost:.0%} of the anchor's bill, which is not clearly less."


def _cascade(group: GroupReport) -> list[str]:
    if (cascade := group.cascade) is None:
        return []
    wait = "The outcomes have no latencies, so the added wait is not known."
    if (added := cascade.added_latency_mean_ms) is not None:
        side = "longer" if added >= 0 else "less"
        wait = f"The caller waits {abs(added):,.0f} ms {side} on average than with one call."
    found = [
        f"A request takes {cascade.calls_per_request:.2f} calls on average and at most "
        f"{cascade.max_calls}, and every call is counted in the cost. {wait}"
    ]
    cost, kept = cascade.one_call.cost_vs_anchor, cascade.one_call.quality_vs_anchor
    result = (
        f", which saves {1 - cost.value:.1%} and keeps {kept.value:.1%}" if cost and kept else ""
    )
    unchecked = "requests served without your check, " if cascade.check else ""
    found.append(
        f"Streams, hosted tools, {unchecked}`route`, the sidecar and shadow mode take one call, by "
        f"{KIND_NAMES[cascade.one_call.kind]}{result}."
    )
    if check := cascade.check:
        caught, rejected = percent(check.failures_caught, 0), percent(check.successes_rejected, 0)
        found.append(
            f"The cascade needs your check: `--check` in the gateway, or `check=` in `run`. By the "
            f"grades, it catches {caught} of the failures and rejects {rejected} of the successes."
        )
    return found


def _near_miss(group: GroupReport) -> str | None:
    gate = group.gates["quality_vs_anchor"]
    under = (
        gate.value is not None and gate.threshold is not None and gate.value < gate.threshold - 1e-9
    )
    return f"{gate.detail} More grades would settle it." if under and gate.passed else None


def _shipped_differs(group: GroupReport) -> str | None:
    """Each fold tunes for itself, so their average need not be what the shipped policy costs."""
    own, crossed = group.summary.cost_as_shipped, group.summary.cost_vs_anchor
    if not (own and crossed) or abs(own.value - crossed.value) < _WORTH_GRADING:
        return None
    return (
        "Tuning differs from fold to fold. The settings that ship save "
        f"{1 - own.value:.1%} on these requests. Budget on the lower of the two savings."
    )


def _worst_workload(group: GroupReport) -> str | None:
    worst = next((w for w in group.workloads if w.status not in UNJUDGED), None)
    if worst and worst.quality_vs_anchor and len(group.workloads) > 1:
        kept = worst.quality_vs_anchor
        return (
            f"The weakest workload for its target is {worst.name!r} ({worst.n:,} requests). It "
            f"keeps {kept.value:.1%} ({kept.low:.1%} to {kept.high:.1%}), and the target is "
            f"{worst.target * 100:g}%."
        )
    if (piece := group.summary.worst_slice) and piece.quality_vs_anchor:
        return (
            f"These are averages. The worst slice, {piece.kind} {piece.name!r} "
            f"({piece.n:,} requests), keeps {piece.quality_vs_anchor.value:.1%}."
        )
    return None


def _if_named(group: GroupReport) -> str | None:
    plain, cost = group.summary.cost_vs_anchor, group.summary.cost_if_named
    kept, needed = (
        group.summary.quality_if_named,
        any(w.status == "needs_naming" for w in group.workloads),
    )
    if not (plain and cost and kept) or not (needed or abs(cost.value - plain.value) >= 0.01):
        return None
    return (
        "The figures above are for callers who name no workload. If all name theirs, it saves "
        f"{1 - cost.value:.1%} and keeps {kept.value:.1%}."
    )


def _more_grades(group: GroupReport) -> str | None:
    if (outlook := _worth_grading(group)) is None:
        return None
    return f"More grades would narrow the safety margin: {_would_save(group, outlook)}."


def _worth_grading(group: GroupReport) -> GradesResult | None:
    """Return the fewest requests that would make a difference."""
    rows = group.more_grades
    return next(
        (r for r in rows if r.cost_vs_anchor <= rows[0].cost_vs_anchor - _WORTH_GRADING), None
    )


def _would_save(group: GroupReport, outlook: GradesResult) -> str:
    extra = group.more_grades[0].cost_vs_anchor - outlook.cost_vs_anchor
    return (
        f"if the results hold on {outlook.requests:,} requests, that would save another "
        f"{extra:.0%} of the anchor's bill"
    )


def _unsolved(group: GroupReport) -> str | None:
    if not (names := [w.name for w in group.workloads if w.status == "unsolved"]):
        return None
    return (
        f"Every model scores 0 on {_listed(names)}. That is no evidence, so no saving is counted "
        "there, and tuning keeps such a workload on the anchor. Check how it is graded."
    )


def _ungraded(report: Report) -> str | None:
    doubts = [
        f"{full_name(m)} lacks {m.ungraded:,} of {m.graded + m.ungraded:,}, so its mean quality is "
        f"between {m.quality_range[0]:.1%} and {m.quality_range[1]:.1%}"
        for m in sorted(report.data.models, key=lambda model: -model.ungraded)
        if m.quality_range and m.ungraded > _FEW_UNGRADED * (m.graded + m.ungraded)
    ]
    if not doubts:
        return None
    return (
        "Answers with no grade are left out, which may bias the comparison by more than the "
        f"intervals show: {'; '.join(doubts[:5])}. `lrp judge` says why they have none."
    )


def _repaid(report: Report, group: GroupReport) -> str | None:
    paid, requests = report.data.grading_cost, group.summary.requests_to_repay
    if not (paid and paid.total_usd):
        return None
    total = f"{'at least ' * bool(paid.unknown)}{_dollars(paid.total_usd)}"
    text = f"The graded answers cost {total}, without any judging."
    if paid.judge_usd is not None:
        text = f"The grades cost {total}, of which judging was {_dollars(paid.judge_usd)}."
    if requests is None:
        return f"{text} No saving was shown that would repay that."
    return f"{text} The saving repays that after about {requests:,} requests like these."


def _dollars(amount: float) -> str:
    return f"${amount:,.4f}" if 0 < amount < 1 else f"${amount:,.2f}"


def _grading(methods: list[str]) -> list[str]:
    found = []
    if any(method.startswith("pairwise") for method in methods):
        found.append("Quality from a pairwise judge is relative to the anchor's answers.")
    if len({method.partition(":")[0] for method in methods}) > 1:
        found.append(
            f"The quality pools grades of several kinds ({', '.join(methods)}). The report lists "
            "each apart."
        )
    return found
