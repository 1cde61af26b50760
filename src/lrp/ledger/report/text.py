"""The spend report in words and tables, for the terminal and the page alike."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lrp.evaluate.report.html import interval, number, percent, usd, usd_interval
from lrp.ledger.report.schema import (
    CascadeSpend,
    EnforcedSaving,
    MeasuredSaving,
    ShadowSaving,
    SpendReport,
    Traffic,
)

MAX_ROWS = 20
_RATES = {
    "upstream_fallback": "Fell back after a failed attempt",
    "policy_error": "The policy gave no decision",
    "degraded_decision": "Decided without a prediction",
    "failed": "The caller got an error",
}


class SpendSection(NamedTuple):
    """Paragraphs, then a table whose first row is its header."""

    title: str
    paragraphs: list[str]
    table: list[list[str]]


def spend_of(totals: SpendReport | Traffic) -> float | None:
    """Return the known spend; None if there are costs, and none of them is known."""
    return totals.spend_usd or (None if totals.unknown_cost_requests else 0.0)


def headline(report: SpendReport) -> str:
    """Say in one sentence what was spent."""
    if not report.requests:
        return "The ledger has no requests in this period."
    amount = "An unknown amount" if (spend := spend_of(report)) is None else usd(spend)
    return f"{amount} spent on {_requests(report.requests)} in {_duration(report.hours)}."


def sections(report: SpendReport) -> Iterator[SpendSection]:
    """Yield the report's parts, the money first."""
    if not report.requests:
        return
    yield SpendSection("Spend", list(_spend(report)), [])
    if report.measured_saving:
        yield SpendSection("Measured saving", list(measured_saving(report.measured_saving)), [])
    if report.saving and not is_measured(report):
        yield SpendSection("Estimated saving", list(_saving(report.saving)), [])
    if report.cascades:
        yield SpendSection("Cascades", list(_cascades(report.cascades)), [])
    if shadow := report.shadow:
        moves = [
            [f"{m.served} → {m.recommended}", f"{m.requests:,}", usd(m.saving_usd)]
            for m in shadow.moves
        ]
        table = [["Served → recommended", "Requests", "Estimated saving"], *moves] if moves else []
        yield SpendSection("Shadow: what would have changed", list(_shadow(shadow)), table)
    traffic: dict[str, Sequence[Traffic]] = {
        "target": report.by_target,
        "label": report.by_label,
        "mode": report.by_mode,
        "group": report.by_group,
        "project": report.by_project,
        "bundle": report.by_bundle,
    }
    for key, rows in traffic.items():
        if len(rows) > 1 or key in ("target", "label"):
            yield _traffic(report, key, rows)
    if report.ruled_out:
        yield _ruled_out(report)
    yield _fallbacks(report)
    yield from _served(report)


def is_measured(report: SpendReport) -> bool:
    """Say whether a control gives the saving. The estimate is then only in the JSON."""
    return bool(report.measured_saving and report.measured_saving.saving_usd)


def measured_saving(measured: MeasuredSaving) -> Iterator[str]:
    """Say what routing saved against the control, or why that is not known."""
    if saved := measured.saving_usd:
        share = measured.saving_share
        yield (
            f"Routing {'saved' if saved.value >= 0 else 'lost'} {usd(abs(saved.value))} "
            f"(95% interval of the saving: {usd_interval(saved)}). The bill was "
            f"{usd(measured.spend_usd)}; on the anchor alone it would have been about "
            f"{usd(measured.spend_usd + saved.value)}"
            + (f", so the saving is {percent(share.value)} ({interval(share)})." if share else ".")
        )
        yield (
            f"That compares {measured.routed_conversations:,} routed conversations with "
            f"{measured.control_conversations:,} that were kept on the anchor at random. It counts "
            "every attempt, every extra turn and every lost cache."
        )
        if unknown := measured.unknown_cost_requests:
            yield f"No saving is claimed on {_requests(unknown)} of unknown cost."
    if measured.unmeasured:
        subject = "Some routed traffic is left out." if saved else "No saving is measured yet."
        yield f"{subject} {measured.unmeasured}"


def _spend(report: SpendReport) -> Iterator[str]:
    yield f"From {report.first} to {report.last}."
    if unknown := report.unknown_cost_requests:
        yield (
            f"The cost of {_requests(unknown)} is unknown and is in no total. Either a deployment "
            "needs prices in the LiteLLM config, or its provider gave no credible token counts."
        )
    if report.failed_attempt_usd:
        yield f"{usd(report.failed_attempt_usd)} went on attempts that failed."
    unfamiliar = report.unfamiliar
    yield (
        f"Unfamiliar traffic, unlike anything in training: {_requests(unfamiliar.requests)}, "
        f"{percent(unfamiliar.spend_share)} of spend."
    )
    if not report.saving:
        yield "No request was served in enforce mode, so routing has saved nothing yet."


def _saving(saving: EnforcedSaving) -> Iterator[str]:
    amount, plain = saving.saving_usd, saving.same_length_saving_usd
    if amount is not None and plain is not None:
        yield (
            f"An estimated {usd(abs(amount))} {'saved' if amount >= 0 else 'lost'} "
            f"({percent(saving.saving_share)}): {_requests(saving.requests)} in enforce mode "
            f"cost {usd(saving.spend_usd)}, against an estimated {usd(saving.anchor_usd)} on "
            f"the anchor, {' or '.join(saving.anchors)}."
        )
        yield (
            "This is an estimate: the anchor did not answer the requests routed elsewhere. The "
            "ledger does not measure quality."
        )
        if plain < amount - 0.01 * abs(amount):
            yield (
                "It counts on the anchor's answers being longer, as predicted. Were they as long "
                f"as the served ones, the saving would be {usd(plain)}."
            )
    if saving.requests_left_out:
        yield (
            f"Left out: {_requests(saving.requests_left_out)} with no answer, an unknown cost, "
            "or no priced anchor among the eligible targets."
        )


def _cascades(cascades: CascadeSpend) -> Iterator[str]:
    yield (
        f"{_requests(cascades.requests)} could take several calls, and took "
        f"{cascades.calls_per_request:.2f} calls per request. Discarded answers: "
        f"{cascades.discarded_calls:,}. They cost {usd(cascades.discarded_usd)}, which is in the "
        "spend and counts against the saving."
    )
    if cascades.added_mean_ms is not None:
        yield (
            f"The added latency, of other calls and of checks, was {cascades.added_mean_ms:,.0f} "
            f"ms on average and {cascades.added_p95_ms:,.0f} ms at the 95th percentile."
        )


def _shadow(shadow: ShadowSaving) -> Iterator[str]:
    changed = f"{shadow.would_change:,} of {_requests(shadow.requests)}"
    yield f"The policy would have sent {changed} to another target."
    if (amount := shadow.saving_usd) is not None:
        verb = "saving" if amount >= 0 else "extra cost"
        yield (
            f"They cost {usd(shadow.spend_usd)}, and would have cost an estimated "
            f"{usd(shadow.recommended_usd)}: an estimated {verb} of {usd(abs(amount))} "
            f"({percent(shadow.saving_share and abs(shadow.saving_share))})."
        )
        if (monthly := shadow.monthly_saving_usd) is not None:
            caution = ", too short to rely on" if shadow.hours < 24 else ""
            yield (
                f"Projected to a month of 30 days: {usd(abs(monthly))} {verb} on a spend of "
                f"{usd(shadow.monthly_spend_usd)}. That rests on "
                f"{_duration(shadow.hours)} of traffic{caution}."
            )
    if shadow.requests_left_out:
        yield (
            f"Left out of the amounts: {_requests(shadow.requests_left_out)} with no answer, "
            "no decision or an unknown price."
        )
    yield "Shadow shows nothing about quality: a recommended target was never asked in its place."


def _traffic(report: SpendReport, key: str, rows: Sequence[Traffic]) -> SpendSection:
    table = [[key.capitalize(), "Requests", "Share", "Spend", "Share"]]
    for row in rows[:MAX_ROWS]:
        spend = spend_of(row)
        table.append(
            [
                row.name or ("(no answer)" if key == "target" else "(none)"),
                f"{row.requests:,}",
                percent(row.requests / report.requests),
                usd(spend) + (" + unknown" if spend and row.unknown_cost_requests else ""),
                percent(spend and spend / report.spend_usd),
            ]
        )
    more = [f"The busiest {MAX_ROWS} of {len(rows):,}; --json has all."] * (len(rows) > MAX_ROWS)
    return SpendSection(f"Traffic by {key}", more, table)


def _ruled_out(report: SpendReport) -> SpendSection:
    table = [["Reason", "Requests", "Spend", "Share of spend", "Kept on the anchor"]]
    for row in report.ruled_out:
        shares = map(percent, (row.spend_share, row.anchor_spend_share))
        table.append([row.reason, f"{row.requests:,}", usd(row.spend_usd), *shares])
    note = (
        "These requests could not go to every target. The last column is the share of all spend "
        "for which the anchor was then chosen. A request with two reasons counts under both."
    )
    return SpendSection("What ruled targets out", [note], table)


def _fallbacks(report: SpendReport) -> SpendSection:
    table = [
        [_RATES[name], f"{rate.requests:,}", percent(rate.share)]
        for name, rate in report.rates.items()
    ]
    table += [
        [
            f"Failed attempts on {row.target}",
            f"{row.failed:,}",
            percent(row.failed / row.attempts),
        ]
        for row in report.attempts_by_target
        if row.failed
    ]
    return SpendSection("Fallbacks and failures", [], [["Event", "Count", "Rate"], *table])


def _served(report: SpendReport) -> Iterator[SpendSection]:
    def table(columns: dict[str, str]) -> list[list[str]]:
        rows = [
            [row.name, *(number(getattr(row, column)) for column in columns)]
            for row in report.by_target
            if row.name
        ]
        return [["Target", *columns.values()], *rows]

    tokens = {
        f"{kind}_mean_{side}put_tokens": f"{side.capitalize()}, {kind}"
        for side in ("in", "out")
        for kind in ("predicted", "real")
    }
    times = {"latency_p50_ms": "Median", "latency_p95_ms": "p95", "ttfb_p95_ms": "First byte, p95"}
    note = "Means per request. A wide gap in output means that the policy misjudges costs."
    yield SpendSection("Predicted against real tokens", [note], table(tokens))
    yield SpendSection("Latency in milliseconds", [], table(times))


def _requests(count: int) -> str:
    return f"{count:,} request{'' if count == 1 else 's'}"


def _duration(hours: float) -> str:
    for unit, length in (("days", 24), ("hours", 1), ("minutes", 1 / 60)):
        if hours >= 2 * length:
            return f"{hours / length:,.1f} {unit}"
    return f"{hours * 3600:.0f} s"
