"""Context and caches change what a call costs, and never lower the quality that is bought."""

import random

import pytest
from msgspec.structs import replace

from lrp import CacheHit, Price
from lrp.model.predictions import Prediction
from lrp.policy.config import Config
from lrp.policy.decider import Decider
from tests.support.deciding import MANIFEST, predicted, route


def deciding(value, cards=MANIFEST.targets, **manifest):
    rules = {"quality_floor": 0, "quality_value_usd": value}
    config = Config.parse({"groups": {"*": rules}})
    return Decider(replace(MANIFEST, targets=cards, **manifest), config)


def wrapped(task, system=0, history=0, tools=0):
    earlier = [
        {"role": "user", "content": "Look at this. " * history},
        {"role": "assistant", "content": "I have seen it. " * history},
    ]
    return {
        "system": "Be kind. " * system,
        "tools": [{"name": "look", "description": "It looks. " * tools}] if tools else [],
        "messages": [*(earlier if history else ()), {"role": "user", "content": task}],
    }


def chosen(decision):
    return decision.estimates[decision.index]


@pytest.mark.parametrize("seed", range(4))
def test_no_context_and_no_cache_buys_a_worse_answer_or_a_dearer_one(seed):
    dice = random.Random(seed)
    for _ in range(60):
        rates = [10 ** dice.uniform(-1, 1) for _ in MANIFEST.targets]
        cards = [
            replace(card, price=Price(rate, rate * dice.uniform(1, 8), rate / 10, rate * 1.25))
            for card, rate in zip(MANIFEST.targets, rates, strict=True)
        ]
        policy = deciding(10 ** dice.uniform(-4, -1), cards, context_tokens=dice.choice([0, 900]))
        quality, lengths = ([dice.random() * top for _ in range(3)] for top in (1, 900))
        prediction = Prediction(quality, lengths, None, 0.5, 0)
        task = "Why is that so? " * dice.randint(1, 300)
        bare = chosen(route(policy, prediction, task))
        body = wrapped(task, *(dice.choice([0, 30, 250, 2500]) for _ in range(3)))
        cache = dice.choice([None, *(CacheHit(card.target) for card in cards[:3])])
        decision = route(policy, prediction, body, cache=cache)
        assert chosen(decision).quality >= bare.quality
        assert chosen(decision).est_cost <= decision.estimates[bare.index].est_cost


@pytest.mark.parametrize("context_tokens", [0, None], ids=["recorded", "older-bundle"])
def test_a_hard_turn_leaves_a_cheap_warm_model(context_tokens):
    policy, body = deciding(0.002, context_tokens=context_tokens), wrapped("Prove it.", 200, 40)
    cache = CacheHit(MANIFEST.targets[0].target)
    assert route(policy, predicted(0.65, 0.66, 0.94), body, cache=cache).model == "large"


def test_context_that_tuning_saw_still_counts():
    hard, body = predicted(0.65, 0.66, 0.94), wrapped("Prove it.", 200)
    assert route(deciding(0.002, context_tokens=450), hard, body).model == "small"
    older = deciding(0.002, traffic={"medians": {"input_tokens": 450}})
    assert route(older, hard, body).model == "small"
    assert route(older, hard, "Prove it.").model == "large"


def test_text_round_the_task_in_its_own_turn_buys_no_worse_answer():
    policy, hard = deciding(0.002, context_tokens=0), predicted(0.65, 0.66, 0.94)
    body = f"{'Be kind. ' * 200}\n\nProve it."
    assert route(policy, hard, body).model == "small"
    assert route(policy, hard._replace(task_bytes=len("Prove it.")), body).model == "large"
