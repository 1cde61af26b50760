"""The report's findings as sentences, shared by the page and the terminal."""

from lrp.core.decision import Label
from lrp.evaluate.report.schema import BacktestResult, GroupReport, ModelName, Report

POLICY_NAMES = {
    "lrp": "This policy",
    "best_fixed_mix": "Best fixed mix",
    "always_anchor": "Always the anchor",
    "bt_only": "Always the strongest",
    "always_cheapest": "Always the cheapest",
    "weighted_random": "At random",
    "oracle": "Oracle (hindsight)",
}


def full_name(target: ModelName) -> str:
    """Return ``provider/model``, or the model alone."""
    return str(target.target)


def short_name(target: ModelName, limit: int = 38) -> str:
    """Return a name that fits a plot."""
    name = "".join(c if c.isprintable() else " " for c in full_name(target))
    return name if len(name) <= limit else f"\N{HORIZONTAL ELLIPSIS}{name[1 - limit :]}"


def headline(report: Report, group: GroupReport) -> str:
    """Return the saving and the quality in one sentence."""
    summary, anchor = group.summary, full_name(report.anchor)
    if _all_to_anchor(group):
        return f"No saving: every request goes to the anchor, {anchor}."
    if not (summary.saving and summary.quality_vs_anchor):
        return "No estimate: these outcomes cannot show what this policy would save."
    saving, kept = summary.saving.value, summary.quality_vs_anchor.value
    change = f"Saves {saving:.1%}" if saving >= 0 else f"Costs {-saving:.1%} more"
    return f"{change} against always using {anchor}, and keeps {kept:.1%} of its quality."


def verdict(report: Report) -> str:
    """Return whether the policy may be promoted."""
    failed = len(report.failed_gates)
    if report.synthetic:
        return "Synthetic: this shows that the parts work together, not what you would save."
    if failed:
        return f"Not ready for live traffic: {failed} gate{'s' * (failed > 1)} failed."
    gates = [gate for group in report.groups.values() for gate in group.gates.values()]
    if unsure := sum(gate.inconclusive for gate in gates):
        return f"Every gate passed, {unsure} of them by less than the margin of error."
    return "Every gate passed."


def basis(group: GroupReport) -> str:
    """Return what the headline was measured on."""
    summary = group.summary
    scored, total = summary.requests_scored, summary.requests
    count = f"{scored:,}" if scored == total else f"{scored:,} of {total:,}"
    text = f"Measured on {count} held-out requests, which the policy was not trained or tuned on."
    if summary.basis == "cross_validation":
        text = (
            f"Measured by cross-validating the whole procedure on {count} requests, because the "
            f"test split of {group.n:,} alone says little."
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
    summary, found = group.summary, []
    if _all_to_anchor(group):
        retain = group.settings.retain
        aim = f"{retain:.1%} of its quality" if retain else "enough quality"
        found.append(
            f"No cheaper setting could be shown to keep {aim}, so the policy is "
            "`always_anchor: true`. Grade more requests, add other models, or lower --retain."
        )
    if summary.no_estimate:
        found.append(f"There is no estimate because {summary.no_estimate}.")
    elif not _all_to_anchor(group):
        checks = _shipped_differs, _worst_slice, _fixed_mix, _more_requests
        found += filter(None, (check(group) for check in checks))
    images = lead(group).labels.get(Label.IMAGE_PASSTHROUGH, 0) / summary.requests
    if images >= 0.05:
        found.append(
            f"{images:.0%} of the requests have an image. Those are not routed by prediction, and "
            "count here as going to the anchor."
        )
    return [*found, *_grading(report.data.methods)]


def lead(group: GroupReport) -> BacktestResult:
    """Return the results that the headline comes from."""
    return group.cross_validation or group


def _worst_slice(group: GroupReport) -> str | None:
    worst = group.summary.worst_slice
    if worst is None or worst.quality_vs_anchor is None:
        return None
    return (
        f"These are averages. The worst slice, {worst.kind} {worst.name!r} "
        f"({worst.n:,} requests), keeps {worst.quality_vs_anchor.value:.1%}."
    )


def _all_to_anchor(group: GroupReport) -> bool:
    """`always_anchor` means the bundle's, which is not the report's if `anchor` names another."""
    saving = group.summary.saving
    return bool(group.settings.always_anchor) and not (saving and saving.value)


def _shipped_differs(group: GroupReport) -> str | None:
    """Each fold tunes for itself, so their average need not be what the shipped policy does."""
    own, crossed = group.baselines["lrp"].cost_vs_anchor, group.summary.cost_vs_anchor
    kept = group.baselines["lrp"].quality_vs_anchor
    if not (own and crossed and kept) or (own.low <= crossed.high and crossed.low <= own.high):
        return None
    return (
        "With so few requests, tuning differs from fit to fit. On its test split, the policy that "
        f"ships saves {1 - own.value:.1%} ({1 - own.high:.1%} to {1 - own.low:.1%}) and "
        f"keeps {kept.value:.1%}. Budget on the lower of the two savings."
    )


def _fixed_mix(group: GroupReport) -> str | None:
    mix = group.summary.fixed_mix
    if mix is None:
        return None
    shares = sorted(mix.shares.items(), key=lambda pair: -pair[1])
    split = ", ".join(f"{share:.0%} {name}" for name, share in shares if share >= 0.005)
    figures = (
        f"on the same budget, splitting traffic at random ({split}) keeps "
        f"{mix.quality_vs_anchor.value:.1%}"
    )
    if mix.does_as_well:
        return (
            "A fixed mix does as well as the learned policy, within the margin of error, so you "
            f"may not need one: {figures}."
        )
    if mix.gain_shown_on == "out_of_fold":
        return (
            f"Reading the request seems to pay: {figures}. The gain is clear on the training "
            "requests, out of fold; the held-out ones do not confirm it beyond the margin of error."
        )
    return f"Reading the request pays: {figures}."


def _more_requests(group: GroupReport) -> str | None:
    summary = group.summary
    more, limit = (
        summary.more_held_out_requests,
        group.gates["quality_vs_anchor"].threshold,
    )
    if limit is None or summary.quality_vs_anchor is None:
        return None
    crossed = summary.basis == "cross_validation"
    needed = f"the {limit * 100:g}% that the gate needs"
    if more == 0:
        side = "above" if summary.quality_vs_anchor.value >= limit else "under"
        return f"Cross-validation settles it: the quality is {side} {needed}." if crossed else None
    text = f"The interval of the quality includes {needed}"
    if more is None:
        return f"{text}, and the estimate is too close to it for more requests to settle that."
    kind = "graded" if crossed else "held-out"
    return f"{text}. At this rate, about {more:,} more {kind} requests would settle it."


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
