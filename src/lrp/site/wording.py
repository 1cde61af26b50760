"""A site's status in words, for the terminal and the page alike."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from lrp.evaluate.intervals import Measure
from lrp.evaluate.report.html import interval, percent, usd, usd_interval
from lrp.site.overview import SILENT_AFTER_S, Balance, GroupStatus, SiteStatus
from lrp.site.status import Change, GroupProgress, Stage

STAGE_NAMES: dict[Stage, str] = {
    "learning": "Learning",
    "confirming": "Confirming",
    "awaiting_approval": "Awaiting approval",
    "ramping": "Ramping",
    "live": "Live",
    "nothing_to_save": "Nothing to save",
    "paused": "Paused",
}
ACTION_NAMES = {
    "promote": "Promoted",
    "ramp": "Ramped up",
    "rollback": "Rolled back",
    "reject": "Rejected",
    "pause": "Paused",
    "resume": "Resumed",
    "approve": "Approved",
}
NO_WORKLOAD = "(no label)"


class Fact(NamedTuple):
    """A figure with its name and a note: a card on the page, and a line in the terminal."""

    label: str
    value: str
    note: str


def headline(balance: Balance) -> str:
    """Say in one sentence whether it has paid, and no more firmly than the interval allows."""
    gross, net, cost = balance.gross.saving_usd, balance.net_usd, usd(balance.learning_spend_usd)
    if gross is None:
        return f"No saving is measured yet. Learning has cost {cost}."
    if net.low > 0:
        return f"Routing has saved {usd(net.value)}, after what learning cost."
    if net.value > 0:
        return (
            f"Routing may have saved about {usd(net.value)} after learning, but it is not certain."
        )
    if gross.low > 0:
        return f"Routing has saved {usd(gross.value)}, not yet the {cost} that learning cost."
    if gross.high < 0:
        return f"Routing has lost {usd(-gross.value)}, and learning has cost {cost}."
    return f"Routing shows no clear saving yet. Learning has cost {cost}."


def alerts(status: SiteStatus) -> Iterator[str]:
    """Yield whatever needs a person's attention."""
    learner = status.learner
    meanwhile = "A running gateway goes on routing as it was, but quality is not being checked."
    if status.learner_state == "silent":
        silence = duration(status.at - learner.at)
        yield f"The learner has not been heard from for {silence}. {meanwhile}"
    elif status.learner_state == "stopped":
        yield f"The learner is stopped. {meanwhile}"
        yield "Stored prompts and answers expire only while it runs. `lrp purge` deletes them now."
    elif learner.trouble:
        yield learner.trouble
    if status.learner_state == "running" and learner.budget_exhausted:
        yield "The daily budget holds the grading back. A higher --daily-budget-usd would help."
    if trouble := status.deliveries.trouble:
        yield f"The webhook is being tried again: {trouble}."


def standing_rollback(group: GroupStatus) -> str | None:
    """Say why a policy was taken back, until another is promoted."""
    turns = [change for change in group.history if change.action in ("promote", "rollback")]
    if not turns or turns[-1].action == "promote":
        return None
    return f"{group.progress.group} was rolled back at {when(turns[-1].at)}. {turns[-1].reason}"


def freshness(status: SiteStatus) -> str:
    """Say how the learner is, and how old the saving is if that is worth knowing."""
    state = "not responding" if status.learner_state == "silent" else status.learner_state
    said = f"The learner is {state}."
    if status.measured_at and (age := status.at - status.measured_at) > SILENT_AFTER_S:
        said += f" The saving was measured {duration(age)} ago."
    return said


def saving_fact(balance: Balance) -> Fact:
    """Give the net saving."""
    net, share = balance.net_usd, balance.net_share
    if share is None:
        return Fact("Net saving", usd(net.value), "only what learning cost, so far")
    note = f"{percent(share.value)} of the anchor's bill; 95% interval {usd_interval(net)}"
    return Fact("Net saving", usd(net.value), note)


def budget_fact(status: SiteStatus) -> Fact:
    """Give today's spend on learning and audits."""
    budget, total = usd(status.learner.daily_budget_usd), usd(status.balance.learning_spend_usd)
    note = f"of a budget of {budget}; {total} since the start"
    return Fact("Learning today", usd(status.spent_today_usd), note)


def routing_facts(progress: GroupProgress) -> Iterator[Fact]:
    """Yield the quality that is kept, and how much is routed."""
    if kept := progress.quality:
        note = f"of the anchor's; the target is {percent(progress.quality_target, 0)}; "
        # With nothing routed, the figure is that of a policy which no caller has met.
        label = "Quality kept" if progress.share else "Quality on trial"
        yield Fact(label, percent(kept.value), f"{note}90% interval {interval(kept)}")
    elif progress.share:
        yield Fact("Quality kept", "unknown", "no new grade is in yet")
    else:
        yield Fact("Quality kept", "All", "the anchor answers every request")
    note = "of conversations"
    if progress.tool_share != progress.share:
        note += f", and {percent(progress.tool_share, 0)} of those with tools"
    yield Fact("Routed", percent(progress.share, 0), f"{note}; {progress.graded:,} requests graded")


def next_step(group: GroupStatus) -> str:
    """Say what the group waits for, and about how long."""
    said = group.progress.waiting_for
    if group.wait_s is None:
        return said
    if group.held_by_budget:
        return f"{said} At this daily budget, that takes about {duration(group.wait_s)}."
    return f"{said} At the recent rate, that takes about {duration(group.wait_s)}."


def workload_table(group: GroupStatus) -> list[list[str]]:
    """Return a header and a row for each workload; nothing if no request has a label."""
    saving, quality = group.by_workload, group.progress.quality_by_workload
    names = dict.fromkeys([*saving, *sorted(quality)])
    rows = [["Workload", "Requests", "Paid", "Gross saving", "Quality"]]
    for name in names:
        own = saving.get(name)
        saved = own and own.saving_usd
        missing = "none routed" if own and not own.routed_conversations else "not measured"
        rows.append(
            [
                name or NO_WORKLOAD,
                f"{own.requests:,}" if own else "",
                usd(own.spend_usd) if own else "",
                f"{usd(saved.value)} ({usd_interval(saved)})" if saved else missing,
                _share(quality.get(name)),
            ]
        )
    return rows if any(names) else []


def feedback_table(group: GroupStatus) -> list[list[str]]:
    """Return a header and a row for each arm; nothing if there is no feedback."""
    rows = [
        [arm.capitalize(), f"{said.conversations:,}", _share(said.outcome)]
        for arm, said in group.feedback.items()
    ]
    return [["Feedback", "Conversations", "Mean outcome"], *rows] if rows else []


def action(change: Change) -> str:
    """Name an entry of the history."""
    name = ACTION_NAMES[change.action]
    return f"{name} to {percent(change.share, 0)}" if change.action == "ramp" else name


def when(at: float) -> str:
    """Format a time."""
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC"


def duration(seconds: float) -> str:
    """Format a length of time, roughly."""
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(seconds, 2):.0f} seconds"


def _share(measure: Measure | None) -> str:
    return f"{percent(measure.value)} ({interval(measure)})" if measure else "not measured"
