from dataclasses import replace

import msgspec
import numpy as np
import pytest

from lrp.core.prices import Price
from lrp.evaluate.curves import trace
from lrp.evaluate.intervals import ratio
from lrp.evaluate.mixes import Mixes
from lrp.evaluate.replay import replay
from lrp.evaluate.scores import per_request, score
from lrp.evaluate.sweep import ANCHOR_POINT, VALUES, sweep
from lrp.evaluate.tuning import Goal, Tuner
from lrp.policy.config import Config
from tests.support.deciding import MANIFEST

RULES = [
    {},
    {"quality_floor": 0.6, "floors_by_project": {"legal": 0.9}},
    {"latency_p95_ms_max": 1, "latency_evidence": {"p/medium": 2}, "unfamiliar": "route"},
]


def config(**rules):
    return Config.parse({"groups": {"*": {"quality_floor": 0, **rules}}})


def tuner(evidence, manifest=MANIFEST):
    return Tuner(manifest, config(), "*", evidence, anchor=2)


def kept(evidence, policy, rows=slice(None), *, named=False, manifest=MANIFEST):
    shares = replay(manifest, config(**policy.settings), "*", evidence, named=named).shares
    quality = evidence.grades.quality
    return ratio(per_request(quality, shares)[rows], quality[rows, 2], evidence.sessions[rows])


def blind(evidence, chances):
    """Return evidence in which the request says nothing, and each target has one chance."""
    luck = np.random.default_rng(len(evidence)).random((len(evidence), 1))
    evidence.grades.quality[:] = luck < chances
    same = np.tile(chances, (len(evidence), 1))
    return replace(evidence, predictions=replace(evidence.predictions, quality=same))


def with_weak_workload(evidence, *, recognised):
    """On a tenth of the requests the cheaper targets fail more often than is predicted."""
    legal = np.arange(len(evidence)) % 10 == 0
    evidence.grades.workload[:] = np.where(legal, "legal", "chat")
    evidence.grades.quality[np.arange(len(evidence)) % 40 == 0, :2] = 0
    guesses = legal.astype(int) * recognised
    return replace(evidence, predictions=replace(evidence.predictions, workload=guesses)), legal


@pytest.mark.parametrize("rules", [*RULES, {"prices": True}])
def test_the_sweep_gives_what_the_real_decision_gives_at_every_value(make_evidence, rules):
    evidence, manifest = make_evidence(200), MANIFEST
    if "prices" in rules:  # with context, a better target can be the cheaper one
        evidence.shapes["turn_tokens"][::2] += 5000
        small, medium, *others = MANIFEST.targets
        medium = msgspec.structs.replace(medium, price=Price(0.1, 3))
        manifest, rules = msgspec.structs.replace(MANIFEST, targets=[small, medium, *others]), {}
    quality, sessions = evidence.grades.quality, evidence.sessions
    evidence.grades.workload[:50] = "legal"
    at_zero = replay(manifest, config(**rules), "*", evidence)
    moves = sweep(at_zero, evidence.predictions.quality, np.arange(200))
    moves = moves.raised(np.where(evidence.grades.workload == "legal", 5500, 0))
    costs, squares = (
        moves.totals(evidence.grades.cost_usd),
        moves.session_squares(quality, sessions),
    )
    assert costs[-1] > costs[0]
    for point in [0, *range(4200, 7400, 200), ANCHOR_POINT - 1, ANCHOR_POINT]:
        keys = {"quality_value_usd": VALUES[point], "workload_values_usd": {"legal": VALUES[5500]}}
        keys = {"always_anchor": True} if point == ANCHOR_POINT else keys
        shares = replay(manifest, config(**keys, **rules), "*", evidence, named=True).shares
        assert costs[point] == pytest.approx(per_request(evidence.grades.cost_usd, shares).sum())
        assert squares[point] == pytest.approx(
            (np.bincount(sessions, per_request(quality, shares)) ** 2).sum()
        )


@pytest.mark.parametrize("rules", RULES)
def test_a_mix_is_scored_as_the_real_decision_serves_it(make_evidence, rules):
    evidence = make_evidence(200)
    at_zero = replay(MANIFEST, config(**rules), "*", evidence)
    mixes = Mixes.of(at_zero, np.arange(200), [0, 1, 2], {0, 1, 2})
    scores = score(evidence, at_zero.est_cost, anchor=2, floor=0)
    curve = trace(mixes, scores, evidence.predictions.quality)
    for column, name in enumerate(("small", "medium")):
        served = replay(MANIFEST, config(mix={name: 1}, **rules), "*", evidence)
        assert served.choice.tolist() == at_zero.always(column).tolist()
    place = mixes.shares.tolist().index([0.3, 0.7, 0])
    served = replay(MANIFEST, config(mix={"small": 0.3, "medium": 0.7}, **rules), "*", evidence)
    result = scores.compare(served.shares)
    assert (curve.cost[place], curve.quality[place]) == pytest.approx(
        (result.cost.value, result.quality.value)
    )
    assert (served.shares[np.arange(200), served.choice] > 0).all()


def test_a_higher_target_costs_more_and_holds_on_fresh_requests(make_evidence):
    tuning, fresh, costs = tuner(make_evidence(3000)), make_evidence(6000, seed=1), []
    for retain in (0.8, 0.9, 0.97):
        policy = tuning.choose(Goal(retain))
        assert (policy.kind, retain <= kept(fresh, policy).high < retain + 0.04) == (
            "learned",
            True,
        )
        costs.append(policy.cost)
    assert costs == sorted(set(costs))


@pytest.mark.parametrize(
    ("chances", "retain", "kind", "used"),
    [
        pytest.param([0.9, 0.9, 0.9], 0.97, "single", {"p/small"}, id="the-cheapest-is-as-good"),
        pytest.param([0.2, 0.8, 0.9], 0.97, "mix", {"p/medium", "p/large"}, id="nearly-as-good"),
        pytest.param([0.1, 0.1, 0.9], 0.97, "anchor", set(), id="no-better-than-dropping-requests"),
        pytest.param([0.8, 0.8, 0.9], 1.05, "anchor", set(), id="nothing-assures-it"),
    ],
)
def test_the_simplest_policy_that_does_as_well_is_chosen(
    make_evidence, chances, retain, kind, used
):
    evidence = blind(make_evidence(2000), chances)
    evidence.predictions.out_tokens[:] = evidence.grades.output_tokens[:] = 100
    evidence.shapes["turn_tokens"] = 100
    evidence.grades.cost_usd[:] = [0.2, 1, 4]
    policy = tuner(evidence).choose(Goal(retain))
    assert (policy.kind, set(policy.settings["mix"])) == (kind, used)


def test_requests_that_all_open_alike_are_not_given_a_mix(make_evidence):
    evidence = blind(make_evidence(2000), [0.2, 0.8, 0.9])
    evidence.shapes["opening"][:1000] = 7
    assert "mix" not in [policy.kind for policy in tuner(evidence).cheapest(Goal(0.97))]


def test_targets_with_few_rows_get_no_learned_rule(make_evidence):
    cards = [msgspec.structs.replace(card, n_train=100) for card in MANIFEST.trained]
    tuning = tuner(make_evidence(100), msgspec.structs.replace(MANIFEST, targets=cards))
    assert [policy.kind for policy in tuning.cheapest(Goal(0.9))] == ["anchor", "single", "mix"]


@pytest.mark.parametrize("recognised", [True, False])
def test_a_weak_workload_is_protected_where_it_is_recognised_or_named(make_evidence, recognised):
    manifest = msgspec.structs.replace(MANIFEST, workloads=["chat", "legal"])
    training, _ = with_weak_workload(make_evidence(6000), recognised=recognised)
    fresh, legal = with_weak_workload(make_evidence(6000, seed=1), recognised=recognised)
    tuning = tuner(training, manifest)
    plain, guarded = (tuning.choose(Goal(0.97, each)) for each in ({"*": 0}, {}))

    def on_legal(policy, named):
        return kept(fresh, policy, legal, named=named, manifest=manifest).value

    assert list(guarded.settings["workload_values_usd"]) == ["legal"]
    assert on_legal(plain, True) < 0.9 < on_legal(guarded, True)
    assert (on_legal(guarded, False) > 0.9) == recognised
    assert kept(fresh, guarded, manifest=manifest).high > 0.97
    assert on_legal(tuning.choose(Goal(0.97, {"Legal": 0.99})), True) > 0.985


def test_a_workload_with_a_target_and_too_few_grades_stays_on_the_anchor(make_evidence):
    evidence = blind(make_evidence(), [0.9, 0.9, 0.9])
    evidence.grades.workload[:10] = "legal"
    settings = tuner(evidence).choose(Goal(0.97, {"legal": 0.99})).settings
    assert (settings["mix"], settings["workload_values_usd"]) == (
        {"p/small": 1},
        {"legal": "anchor"},
    )


@pytest.mark.parametrize(("retain", "default"), [(0.99, 0.93), (0.97, 0.93), (0.9, 0.86)])
def test_the_default_for_a_workload_gives_way_to_a_lower_target(retain, default):
    assert Goal(retain, {"legal": 0.99}).of("chat") == default


def test_less_data_means_a_wider_margin(make_evidence):
    curves = [tuner(make_evidence(n)).learned_curve for n in (300, 3000)]
    small, large = (curve.quality[0] - curve.assured()[0] for curve in curves)
    assert small > 2.5 * large > 0
