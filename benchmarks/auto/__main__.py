"""Replay graded data as live traffic through the steering of `lrp auto`, and score what it does.

    uv run python -m benchmarks.auto DATA_FOLDER... [--anchor DATA=MODEL] [--keep FOLDER]

docs/savings.md explains each figure.
"""

import math
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.auto.fitting import DataSet
from benchmarks.auto.replay import BATCH, REQUESTS, Replay
from benchmarks.corpora import anchor_of, parser_of

WORTH_SAVING, EARLY, RETAIN, NEAR = 0.1, 1000, 0.97, 0.05
HEALTHY_AUDITS, IN_TIME, GIVE_UP = 10_000, 300, 1500


class Run(NamedTuple):
    """What one seed gave. Counts of grades and of audits are infinite where nothing happened."""

    promoted_at: float
    policy_saves_at: float
    traffic_saves_at: float
    cost_at_end: float
    cost: float
    offline_cost: float
    routed_quality: float
    unseen_quality: float
    rolled_back: bool
    covered: bool
    wrongly_back: bool = False
    spend: float = math.nan
    caught_early: float = math.nan
    caught_late: float = math.nan
    caught_second: float = math.nan


def run(data: DataSet, seed: int, *, verdicts: bool) -> Run:
    replay = Replay(data, seed, verdicts=verdicts).learn()
    truth = {name: data.result(own, data.unseen(own)) for name, own in replay.policies.items()}
    routed = [batch for batch in replay.served if batch.policy]

    def grades_until(saves) -> float:
        return next((b.graded for b in routed if saves(1 - truth[b.policy][1], b.share)), math.inf)

    weights = np.array([len(batch.rows) * batch.share for batch in routed])
    sums = [b.share * data.qualities(replay.policies[b.policy], b.rows) for b in routed]
    offline = data.fit(replay.stream, replay.steering.settings.candidates, seed, lambda _: False)
    reserve = data.unseen(offline)
    cost_at_end = data.result(replay.live, reserve)[1] if replay.live else 1.0
    if replay.live and len(replay.stream) < REQUESTS:
        replay.audit(REQUESTS, batch=BATCH, graded=REQUESTS)
    live = replay.live
    result = Run(
        promoted_at=grades_until(lambda saving, share: True),
        policy_saves_at=grades_until(lambda saving, share: saving >= WORTH_SAVING),
        traffic_saves_at=grades_until(lambda saving, share: saving * share >= WORTH_SAVING),
        cost_at_end=cost_at_end,
        cost=data.result(live, reserve)[1] if live else 1.0,
        offline_cost=data.result(offline, reserve)[1],
        routed_quality=np.divide(*np.sum(sums, axis=0)) if routed else 1.0,
        unseen_quality=weights @ [truth[b.policy][0] for b in routed] / weights.sum()
        if routed
        else 1.0,
        rolled_back=bool(replay.rollbacks),
        covered=all(
            b.quality.low <= truth[b.policy][0] <= b.quality.high for b in routed if b.quality
        ),
    )
    if result.rolled_back or live is None:
        return result._replace(wrongly_back=took_back_a_sound_policy(replay))
    early = audits_to_catch(replay, 0)
    spend = replay.audit(HEALTHY_AUDITS)[1]
    if replay.rollbacks:
        wrongly = took_back_a_sound_policy(replay)
        return result._replace(rolled_back=True, wrongly_back=wrongly, caught_early=early)
    return result._replace(
        spend=spend,
        caught_early=early,
        caught_late=audits_to_catch(replay, 0),
        caught_second=audits_to_catch(replay, 1),
    )


def took_back_a_sound_policy(replay: Replay) -> bool:
    """Say whether a policy was taken back although it keeps the target on the unseen requests."""
    lost = [a.policy for a, b in pairwise(replay.changes) if b.action == "rollback"]
    fits = map(replay.policies.get, lost)
    return any(replay.data.result(fit, replay.data.unseen(fit))[0] >= RETAIN for fit in fits)


def audits_to_catch(replay: Replay, rank: int) -> float:
    """Spoil the most used cheap model, or the next, and count the audits until a rollback."""
    choice = replay.live.choice[replay.data.unseen(replay.live)]
    columns, counts = np.unique(choice[choice != replay.data.anchor], return_counts=True)
    if rank >= len(columns):
        return math.nan
    spoiled = replay.fork(worse=int(columns[np.argsort(-counts)[rank]]))
    audits = spoiled.audit(GIVE_UP, batch=10)[0]
    return audits if spoiled.rollbacks else math.inf


def column(runs: list[Run]) -> dict[str, str]:
    each = Run(*np.array(runs, float).T)

    def count(passed: np.ndarray, of: np.ndarray | None = None) -> str:
        return f"{passed.sum()} of {len(passed) if of is None else (~np.isnan(of)).sum()}"

    def soon(values: np.ndarray, limit: float) -> str:
        median = np.nanmedian(values)
        return count(values <= limit, values) + (f" ({median:,.0f})" if median < math.inf else "")

    gap = each.cost - each.offline_cost
    return {
        "Grades to the first promotion, median": f"{np.median(each.promoted_at):,.0f}",
        "10% saved on all traffic by 1,000 (median)": soon(each.traffic_saves_at, EARLY),
        "A policy that saves 10% live by 1,000 (median)": soon(each.policy_saves_at, EARLY),
        "Cost when the data ends, mean": f"{each.cost_at_end.mean():.3f}",
        "Cost at 3,000, mean": f"{each.cost.mean():.3f}",
        "Cost of the offline fit, mean": f"{each.offline_cost.mean():.3f}",
        "At most 0.05 above it": count(gap <= NEAR),
        "Routed requests kept 0.97": count(each.routed_quality >= RETAIN),
        "Their quality, mean (least)": f"{each.routed_quality.mean():.3f} "
        f"({each.routed_quality.min():.3f})",
        "The same policies kept 0.97 on all unseen requests": count(each.unseen_quality >= RETAIN),
        "The interval of quality always held": count(each.covered > 0),
        "Healthy runs that rolled back": count(each.rolled_back > 0),
        "Those whose policy did keep 0.97": count(each.wrongly_back > 0),
        "Most used model caught by 300 audits (median)": soon(each.caught_early, IN_TIME),
        "The same after 10,000 healthy audits": soon(each.caught_late, IN_TIME),
        "The same for the second most used model": soon(each.caught_second, IN_TIME),
        "Sampling over saving once settled, mean (most)": f"{np.nanmean(each.spend):.3f} "
        f"({np.nanmax(each.spend):.3f})",
    }


def main() -> None:
    parser = parser_of(__doc__)
    parser.set_defaults(seeds=range(20))
    parser.add_argument("--keep", type=Path, help="a folder that keeps the fits for another run")
    parser.add_argument("--no-verdicts", action="store_true", help="a third of the time")
    options, runs = parser.parse_args(), {}
    for folder in options.data:
        data = DataSet(folder, anchor_of(folder, options), options.keep)
        runs[data.name] = [run(data, s, verdicts=not options.no_verdicts) for s in options.seeds]
    print_table(runs)


def print_table(runs: dict[str, list[Run]]) -> None:
    runs["All"] = [one for own in runs.values() for one in own]
    columns = [column(own) for own in runs.values()]
    print(f"| | {' | '.join(runs)} |\n|---|{'--:|' * len(runs)}")
    for heading in columns[0]:
        print(f"| {heading} | {' | '.join(cells[heading] for cells in columns)} |")


if __name__ == "__main__":
    main()
