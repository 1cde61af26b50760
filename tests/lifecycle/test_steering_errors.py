"""Seeded simulations of how often the steering's tests err."""

import random

import pytest

from lrp.lifecycle.auto.draws import GradePair
from lrp.lifecycle.auto.scorecard import QualityKept, Scorecard
from tests.support.steering import World


def pair(rng, right, *, taken=1.0, audit=False):
    """The anchor is right on 80%. The model is too on `right` of those, and on 40% of the rest."""
    anchor = float(rng.random() < 0.8)
    if not audit and rng.random() >= taken:
        return GradePair(anchor=anchor)
    quality = float(rng.random() < (right if anchor else 0.4))
    return GradePair(anchor=anchor, model="small", quality=quality, audit=audit)


def test_asking_again_and_again_seldom_promotes_a_policy_at_the_floor():
    runs = [World(seed, right={"large": 1.0, "small": 0.92}, reckless=True) for seed in range(30)]
    assert sum(len(world.send(1100, batch=50).orders) for world in runs) >= 4 * len(runs)
    assert sum("promote" in world.actions for world in runs) <= 2


@pytest.mark.slow
def test_a_fifth_lost_is_caught_within_300_audits_after_10_000_healthy_ones():
    false_alarms, delays = 0, []
    for seed in range(10):
        rng, card = random.Random(seed), Scorecard()
        for number in range(10_000):
            card.add(pair(rng, 0.88, audit=number > 500), 0.97)
            if card.fallen:
                false_alarms += 1
                break
        else:
            while not card.fallen:
                healthy = pair(rng, 0.88, audit=True)
                spoiled = healthy.quality * (rng.random() >= 0.2)
                card.add(
                    GradePair(anchor=healthy.anchor, model="small", quality=spoiled, audit=True),
                    0.97,
                )
            delays.append(card.kept.loss.count - 10_000)
    assert false_alarms <= 1
    assert max(delays) <= 300


def test_a_policy_that_was_never_good_enough_is_caught_with_no_change():
    rng, card = random.Random(0), Scorecard()
    for _ in range(2000):
        card.add(pair(rng, 0.75), 0.97)  # it keeps 0.85
        if card.fallen:
            break
    assert card.fallen


def test_the_interval_of_quality_holds_however_often_it_is_read():
    truth, missed = 1 - 0.5 * (0.8 - (0.8 * 0.85 + 0.2 * 0.4)) / 0.8, 0
    for seed in range(60):
        rng, kept, measures = random.Random(seed), QualityKept(), []
        for number in range(1000):
            kept.add(pair(rng, 0.85, taken=0.5, audit=number > 300))
            measures += [kept.measure()] if number % 10 == 9 and number > 20 else []
        missed += not all(measure.spans(truth) for measure in measures)
    assert missed <= 6
    assert measures[-1].high - measures[-1].low < 0.12


def test_feedback_that_is_alike_in_both_arms_seldom_takes_a_policy_back():
    world, rollbacks = World().send(300), 0
    for seed in range(20):
        trial = World(seed)
        trial.steering = world.steering
        trial.restart()
        for _ in range(15):
            trial.report(40, routed=0.9, control=0.9)
        rollbacks += "rollback" in trial.actions
    assert rollbacks <= 1
