import time

import pytest

from lrp.lifecycle.auto.budget import Allowance
from lrp.site.spending import DAY_S, Purchase, reserve, settle, spent_by_group, used_today

TOMORROW = (time.time() // DAY_S + 1) * DAY_S
NOON = TOMORROW + DAY_S / 2


def purchase(name, group="chat"):
    return Purchase(name, group, {("one", False): 0.75, ("two", True): 0.25})


def test_groups_share_one_budget_and_an_unsettled_reservation_counts_in_full(database):
    assert reserve(database, purchase("a"), 3, budget_usd=5, now=NOON) == 3
    assert reserve(database, purchase("b", "code"), 3, budget_usd=5, now=NOON) == 2
    assert reserve(database, purchase("c"), 3, budget_usd=5, now=NOON) == 0
    assert spent_by_group(database) == {}

    settle(database, "a", 1, now=NOON)
    settle(database, "a", 0, now=NOON)  # as after a crash between settling and tidying
    assert reserve(database, purchase("a"), 3, budget_usd=5, now=NOON) == 2
    settle(database, "a", 2, now=NOON)
    assert spent_by_group(database, audit=False) == {"chat": 1.5}
    assert spent_by_group(database, audit=True) == {"chat": 0.5}


def test_a_new_day_starts_afresh_but_for_the_calls_in_flight(database):
    midnight = TOMORROW + DAY_S
    for name, at in (("done", midnight - 9), ("lost", NOON), ("flying", midnight - 9)):
        reserve(database, purchase(name), 1, budget_usd=5, now=at)
    settle(database, "done", 1, now=midnight - 1)

    assert sum(used_today(database, midnight - 1).values()) == 3
    assert sum(used_today(database, midnight).values()) == 1


def test_a_reservation_that_nobody_settles_is_shown_as_spent_in_the_end(database):
    reserve(database, purchase("lost"), 1, budget_usd=5, now=time.time() - DAY_S)
    assert spent_by_group(database) == {"chat": 1}


@pytest.mark.parametrize(
    ("used", "hour", "allowed"),
    [
        pytest.param({("g", "me"): 8.9}, 0, True, id="alone"),
        pytest.param({("g", "me"): 9.1}, 0, False, id="a-newcomer-finds-some-left"),
        pytest.param({("g", "me"): 5.1, ("g", "you"): 0}, 0, False, id="beside-another-key"),
        pytest.param({("g", "me"): 1, ("g", "you"): 8}, 0, True, id="the-quiet-key"),
        pytest.param({("g", "me"): 5.1, ("h", "me"): 0}, 0, False, id="beside-another-group"),
        pytest.param({("g", "me"): 9.5, ("g", "you"): 0}, 23, True, id="late-in-the-day"),
    ],
)
def test_part_of_the_budget_is_kept_for_others(used, hour, allowed):
    assert Allowance(10, used, TOMORROW + hour * 3600, live=False).allows("g", "me") == allowed


@pytest.mark.parametrize(
    ("keys", "usd", "hour", "learning", "audits"),
    [
        pytest.param(1, 7.0, 0, True, True, id="enough-for-both"),
        pytest.param(1, 7.5, 0, False, True, id="audits-come-first"),
        pytest.param(9, 8.5, 0, False, True, id="however-many-keys-spend"),
        pytest.param(9, 9.6, 0, False, False, id="some-is-left-for-later"),
        pytest.param(9, 9.6, 12, False, True, id="and-freed-through-the-day"),
    ],
)
def test_a_live_policy_is_audited_all_day(keys, usd, hour, learning, audits):
    used = {("g", str(key)): usd / keys for key in range(keys)}
    allowance = Allowance(10, used, TOMORROW + hour * 3600, live=True)
    assert (allowance.allows("g", "0"), allowance.allows("g", "0", audit=True)) == (
        learning,
        audits,
    )
