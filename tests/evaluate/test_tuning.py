import numpy as np
import pytest

from lrp.evaluate.intervals import ratio
from lrp.evaluate.replay import replay
from lrp.evaluate.scores import per_request
from lrp.evaluate.sweep import VALUES, sweep
from lrp.evaluate.tuning import value_curve
from lrp.policy.config import Config
from tests.support.deciding import MANIFEST


def config(**rules):
    return Config.parse({"groups": {"*": {"quality_floor": 0, **rules}}})


@pytest.mark.parametrize(
    "rules",
    [
        {},
        {"quality_floor": 0.6, "floors_by_project": {"legal": 0.9}},
        {"latency_p95_ms_max": 1, "latency_evidence": {"p/medium": 2}, "unfamiliar": "route"},
    ],
)
def test_the_sweep_gives_what_the_real_decision_gives_at_every_value(make_evidence, rules):
    evidence = make_evidence(200)
    quality, sessions = evidence.grades.quality, evidence.sessions
    at_zero = replay(MANIFEST, config(**rules), "*", evidence)
    moves = sweep(at_zero, evidence.predictions.quality, np.arange(200))
    costs, squares = (
        moves.totals(evidence.grades.cost_usd),
        moves.session_squares(quality, sessions),
    )
    assert costs[-1] > costs[0]
    for point in [0, *range(4200, 7400, 200), len(VALUES) - 1]:
        shares = replay(
            MANIFEST, config(quality_value_usd=VALUES[point], **rules), "*", evidence
        ).shares
        assert costs[point] == pytest.approx(per_request(evidence.grades.cost_usd, shares).sum())
        assert squares[point] == pytest.approx(
            (np.bincount(sessions, per_request(quality, shares)) ** 2).sum()
        )


def test_a_higher_target_costs_more_and_holds_on_fresh_requests(make_evidence):
    curve = value_curve(MANIFEST, config(), "*", make_evidence(3000), anchor=2)
    fresh, costs = make_evidence(6000, seed=1), []
    for retain in (0.8, 0.9, 0.97):
        shares = replay(MANIFEST, config(**curve.settings(retain)), "*", fresh).shares
        quality = fresh.grades.quality
        kept = ratio(per_request(quality, shares), quality[:, 2], fresh.sessions)
        assert retain <= kept.high < retain + 0.04
        costs.append(per_request(fresh.grades.cost_usd, shares).sum())
    assert costs == sorted(set(costs))


def test_a_target_that_nothing_assures_means_always_the_anchor(make_evidence):
    curve = value_curve(MANIFEST, config(), "*", make_evidence(), anchor=2)
    assert curve.settings(1.05) == {"quality_value_usd": 0, "always_anchor": True}


def test_less_data_means_a_wider_margin(make_evidence):
    curves = [value_curve(MANIFEST, config(), "*", make_evidence(n), anchor=2) for n in (300, 3000)]
    small, large = (curve.quality[0] - curve.assured[0] for curve in curves)
    assert small > 2.5 * large > 0
