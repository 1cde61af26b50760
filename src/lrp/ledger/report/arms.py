"""Gather a ledger's requests into conversations, and measure the saving against the control.

A conversation counts from its first request that the policy moves, or in the control would move,
off the anchor. Until then the arms are treated alike, so earlier costs would add only noise.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from lrp.ledger.reader import open_snapshot
from lrp.ledger.report import costs
from lrp.ledger.report.control import CONVERSATION, LEAST_CONTROLS, Conversations, saving_of
from lrp.ledger.report.schema import GroupSaving, MeasuredSaving

COLUMNS = [
    *("group_name", "project", "workload", "mode", "arm", "arm_chance", "session", "opening"),
    *("moved", "est_input_tokens", "anchor_est_cost", "served_est_cost", *costs.REQUEST_COLUMNS),
]
MOST_WORKLOADS = 12
MOST_GUESSED = 0.2

_SUMS = ("starts", "predicted", "paid", "guessed", "repriced")
_KEPT = np.dtype([*CONVERSATION.descr, ("workload", np.uint16)])
_MOST_LABELS = 1000  # callers choose them, so they must not be able to fill the memory
_PAID = pl.col("cost_usd").fill_null(0) + pl.col("other_usd")
# The decision's own estimate counts on caches, whose state an earlier share may have changed.
_PREDICTED = pl.coalesce(
    (
        pl.col("est_input_tokens") * pl.col("anchor_input_price")
        + pl.col("anchor_out_tokens") * pl.col("anchor_output_price")
    )
    / 1e6,
    "anchor_est_cost",
    0,
)


def measure_ledger(ledger: str | Path) -> dict[str, GroupSaving]:
    """Return each group's measured saving."""
    arms = ArmTotals()
    with open_snapshot(ledger) as snapshot:
        for requests in snapshot.requests(COLUMNS):
            retried = requests.filter(pl.col("attempts") > 1)
            attempts = snapshot.attempts_of(retried, costs.ATTEMPT_COLUMNS)
            arms.add(costs.with_costs(requests, attempts))
    return arms.savings()


class ArmTotals:
    """A few sums for each conversation so far. They take about 45 bytes."""

    def __init__(self) -> None:
        self._groups: dict[str, _GroupArms] = defaultdict(_GroupArms)

    def add(self, rows: pl.DataFrame) -> None:
        """Take the next batch in order of time, as `costs.with_costs` gives it."""
        for (group,), own in rows.select(
            "group_name",
            "arm",
            "opening",
            "cost_unknown",
            chance="arm_chance",
            session=pl.coalesce("session", "request_id"),
            label=pl.coalesce("workload", "project", pl.lit("")),
            moved=pl.coalesce("moved", pl.col("recommended") != pl.col("anchor"), False),
            predicted=_PREDICTED,
            known=_PAID,
            dearest=pl.max_horizontal("anchor_est_cost", "served_est_cost", _PREDICTED),
            repriced=pl.coalesce("anchor_usd", "anchor_est_cost", 0),
        ).group_by("group_name"):
            self._groups[group].add(own)

    def savings(self) -> dict[str, GroupSaving]:
        """Return the figures of every group, with or without a control."""
        return {name: self._groups[name].saving() for name in sorted(filter(None, self._groups))}


class _GroupArms:
    def __init__(self) -> None:
        self._keys, self._kept = np.empty(0, np.uint64), np.empty(0, _KEPT)
        self._labels: dict[str, int] = {"": 0}
        self._requests: Counter[str] = Counter()
        self._spend: dict[str, float] = defaultdict(float)
        self._unknown: Counter[str] = Counter()
        self._split = False

    def add(self, rows: pl.DataFrame) -> None:
        for label in rows["label"].unique(maintain_order=True).head(_MOST_LABELS):
            if len(self._labels) < _MOST_LABELS:
                self._labels.setdefault(label, len(self._labels))
        label = pl.col("label")
        rows = rows.with_columns(label.replace_strict({k: k for k in self._labels}, default=""))
        totals = rows.group_by(label).agg(pl.len(), pl.col("known", "cost_unknown").sum())
        for name, count, usd, unknown in totals.iter_rows():
            self._requests[name] += count
            self._spend[name] += usd
            self._unknown[name] += unknown
        split = rows.filter(pl.col("arm").is_not_null(), pl.col("chance") > 0)
        if split.height:
            self._split = True
            self._merge(self._conversations(split))

    def _conversations(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Sum the requests that count, by conversation, in the order of their keys."""
        rows = rows.with_columns(key=pl.struct("session", "chance", "arm").hash())
        seen = pl.lit(pl.Series(self._find(rows["key"].to_numpy())[1]))
        rows = rows.with_columns(seen=seen, moves=pl.col("moved").cum_sum().over("key"))
        first = ~pl.col("seen") & pl.col("moved") & (pl.col("moves") == 1)
        starts = first | pl.col("opening").fill_null(False)
        # An unknown cost is taken to be the dearer of the two predictions, so it saves nothing.
        guessed = pl.when("cost_unknown").then("dearest").otherwise(0)
        return (
            rows.filter(pl.col("seen") | (pl.col("moves") > 0))
            .with_columns(starts=starts, guessed=guessed, predicted=pl.col("predicted") * starts)
            .with_columns(paid=pl.col("known") + pl.col("guessed"))
            .group_by("key")
            .agg(pl.col("session", "arm", "chance", "label").first(), pl.col(_SUMS).sum())
            .with_columns(
                cluster=pl.col("session").hash() % 2**32,
                routed=pl.col("arm") == "routed",
                workload=pl.col("label").replace_strict(self._labels, return_dtype=pl.UInt16),
            )
            .sort("key")
        )

    def _merge(self, batch: pl.DataFrame) -> None:
        keys, new = batch["key"].to_numpy(), np.empty(batch.height, _KEPT)
        for name in _KEPT.names or ():
            new[name] = batch[name].to_numpy()
        at, seen = self._find(keys)
        for name in _SUMS:
            self._kept[name][at[seen]] += new[name][seen]
        self._keys = np.insert(self._keys, at[~seen], keys[~seen])
        self._kept = np.insert(self._kept, at[~seen], new[~seen])

    def _find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return where each key belongs, and whether it is there."""
        at = np.searchsorted(self._keys, keys)
        return at, np.searchsorted(self._keys, keys, side="right") > at

    def saving(self) -> GroupSaving:
        busiest = sorted(self._requests, key=lambda name: (-self._spend[name], name))
        return GroupSaving(
            split=self._split,
            total=self._measure(self._kept, busiest),
            by_workload={
                name: self._measure(
                    self._kept[self._kept["workload"] == self._labels[name]], [name]
                )
                for name in busiest[:MOST_WORKLOADS]
            },
        )

    def _measure(self, kept: Conversations, labels: Sequence[str]) -> MeasuredSaving:
        routed = kept["routed"]
        counts = [len(np.unique(kept["cluster"][arm])) for arm in (routed, ~routed)]
        saving, reason = None, None
        if not counts[0]:
            reason = "No conversation has been routed away from the anchor."
        elif not kept["paid"].any() or kept["guessed"].sum() > MOST_GUESSED * kept["paid"].sum():
            reason = "Too many costs are unknown. Give every model a price."
        elif (saving := saving_of(kept)) is None:
            needed = LEAST_CONTROLS if counts[1] < LEAST_CONTROLS else "more at the latest share"
            reason = f"Too few conversations are in the control: it has {counts[1]}, and needs "
            reason += f"{needed}. Equal first prompts count once, unless their sessions differ."
        return MeasuredSaving(
            requests=sum(self._requests[label] for label in labels),
            unknown_cost_requests=sum(self._unknown[label] for label in labels),
            spend_usd=sum(self._spend[label] for label in labels),
            routed_conversations=counts[0],
            control_conversations=counts[1],
            saving_usd=saving,
            unmeasured=reason,
        )
