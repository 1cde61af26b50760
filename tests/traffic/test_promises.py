"""What `fit` and the spend report promise on cached agent sessions is what the mock bills."""

import random

import pytest

import lrp
from benchmarks.agents import measure
from benchmarks.traffic.billed import CachingProvider

LISTED = {"strong": (3, 15), "cheap": (1, 5)}


def tasks(dice):
    made = {}
    for _ in range(3):
        a, b, hard = dice.randrange(1000), dice.randrange(1000), dice.random() < 0.4
        text = f"Prove the theorem on primes of order {a} and {b}." if hard else f"Add {a} to {b}."
        made[text] = {"strong": (1, 40), "cheap": (int(not hard), 40)}
    return made


@pytest.mark.slow
@pytest.mark.parametrize("marked", [True, False], ids=["at-marks", "unasked"])
def test_the_saving_that_is_promised_is_the_one_that_is_billed(tmp_path, marked):
    provider, dice = CachingProvider(LISTED, marked), random.Random(0)
    calls = [
        c for n in range(120) for c in provider.session(f"s{n}", tasks(dice), loop_steps=(1, 2))
    ]
    table, prices = provider.write_outcomes(calls, tmp_path)
    folder = tmp_path / "policy"
    lrp.fit(table, folder, prices=prices, floor=0.5, test_split=True, synthetic=True)
    found = measure(provider, folder, calls)
    assert found.switches >= 5
    assert [found.fit, found.shadow, found.enforce] == pytest.approx([found.billed] * 3, abs=0.05)
