import math

import pytest
from msgspec.structs import replace

from lrp import Label, Offer, Price, PriceTier
from lrp.errors import NoEligibleTarget, NoTrainedTarget
from lrp.policy.config import Config
from lrp.policy.decider import Decider
from tests.support.deciding import (
    LARGE,
    MANIFEST,
    MEDIUM,
    NEW,
    SMALL,
    STRANGER,
    decider,
    outcome,
    predicted,
    route,
)

TYPICAL = predicted(0.70, 0.85, 0.95)
IMAGE = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}]


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        pytest.param({"quality_floor": 0.6}, ("small", "cheapest-above-floor"), id="all-pass"),
        pytest.param({"quality_floor": 0.7}, ("small", "cheapest-above-floor"), id="on-the-floor"),
        pytest.param({}, ("medium", "cheapest-above-floor"), id="default-floor"),
        pytest.param(
            {"quality_floor": 0.99}, ("large", "no-candidate-met-floor"), id="none-passes"
        ),
        pytest.param(
            {"quality_floor": 0, "quality_value_usd": 0.001},
            ("medium", "value-above-floor"),
            id="worth-a-little",
        ),
        pytest.param(
            {"quality_floor": 0, "quality_value_usd": 0.01},
            ("large", "value-above-floor"),
            id="worth-a-lot",
        ),
        pytest.param({"always_anchor": True}, ("large", "always-anchor"), id="always-anchor"),
        pytest.param(
            {"zero_price_targets": [["p", "large"]]}, ("large", "cheapest-above-floor"), id="free"
        ),
    ],
)
def test_floor_and_value_decide_how_cheap_we_go(rules, expected):
    assert outcome(route(decider(**rules), TYPICAL)) == expected


def test_a_project_has_its_own_floor():
    deciding = decider(floors_by_project={"legal": 0.9})
    assert route(deciding, TYPICAL, project=" legal ").model == "large"
    assert route(deciding, TYPICAL, project="chat").model == "medium"


def test_a_huge_request_is_traded_off_like_an_ordinary_one():
    deciding, hard = decider(quality_floor=0, quality_value_usd=0.002), predicted(0.2, 0.4, 0.9)
    assert route(deciding, hard).model == "large"
    assert route(deciding, hard, "word " * 200_000).model == "large"
    assert route(deciding, predicted(0.9, 0.9, 0.91), "word " * 200_000).model == "small"


def test_a_long_prompt_is_estimated_in_its_tier():
    offers = [Offer(MEDIUM, Price(1, 1, tiers=(PriceTier(1000, Price(8, 8)),))), Offer(LARGE)]
    deciding, either = decider(), predicted(0, 0.9, 0.9)
    assert route(deciding, either, offers=offers).model == "medium"
    assert route(deciding, either, "word " * 2000, offers=offers).model == "large"


def test_a_tier_that_raises_every_price_alike_costs_no_quality():
    def tiered(card):
        dearer = Price(5 * card.price.input, 5 * card.price.output)
        return replace(card, price=replace(card.price, tiers=(PriceTier(1000, dearer),)))

    manifest = replace(MANIFEST, targets=[tiered(card) for card in MANIFEST.targets])
    config = Config.parse({"groups": {"*": {"quality_floor": 0, "quality_value_usd": 0.002}}})
    decision = route(Decider(manifest, config, None), predicted(0.2, 0.4, 0.9), "word " * 200_000)
    assert decision.model == "large"


@pytest.mark.parametrize("bad", [None, -1.0, math.nan, math.inf])
def test_an_unknown_price_never_wins_on_cost(bad):
    offers = [Offer(SMALL, Price(bad, 0.2)), Offer(LARGE)]
    decision = route(decider(quality_floor=0.6), TYPICAL, offers=offers)
    assert outcome(decision) == ("large", "cheapest-above-floor")
    assert decision.estimates[0].est_cost is None
    only = route(decider(), predicted(0.9, 0, 0.5), offers=offers)
    assert outcome(only) == ("small", "unknown-pricing")


def test_live_prices_win_over_configured_ones_and_those_over_the_bundle():
    rates = {"input_usd_per_million": 0.5, "output_usd_per_million": 0.5}
    deciding = decider(top={"prices": {"large": rates}})
    assert route(deciding, TYPICAL).model == "large"
    offers = [Offer(MEDIUM), Offer(LARGE, Price(9, 9))]
    assert route(deciding, TYPICAL, offers=offers).model == "medium"


def test_fallbacks_go_by_quality_with_unknown_targets_last():
    offers = [Offer(target) for target in (STRANGER, SMALL, NEW, MEDIUM, LARGE)]
    assert route(decider(), TYPICAL, offers=offers).fallbacks == [LARGE, SMALL, STRANGER, NEW]


def test_unknown_targets_keep_their_order_and_untrained_ones_are_an_error():
    decision = route(
        decider(), TYPICAL, offers=[Offer(STRANGER), Offer(STRANGER._replace(model="b"))]
    )
    assert (decision.index, decision.fallback_indexes) == (0, [1])
    assert decision.label == Label.NO_KNOWN_TARGET
    with pytest.raises(NoTrainedTarget):
        route(decider(), TYPICAL, offers=[Offer(NEW), Offer(STRANGER)])
    with pytest.raises(NoTrainedTarget, match="5000"):
        route(decider(min_train_rows=5000), TYPICAL)


def test_nothing_to_read_takes_the_first_target_and_predicts_nothing():
    decision = route(decider(), None, {"messages": []}, offers=[Offer(SMALL), Offer(LARGE)])
    assert outcome(decision) == ("small", "no-request-content")
    assert [estimate.quality for estimate in decision.estimates] == [None, None]


def test_an_image_goes_only_to_targets_that_take_images():
    offers = [Offer(SMALL, accepts_images=False), Offer(MEDIUM), Offer(LARGE, accepts_images=True)]
    decision = route(decider(), None, IMAGE, offers=offers)
    assert (*outcome(decision), decision.fallbacks) == ("large", "image-passthrough", [])


def test_the_output_cap_counts_towards_the_context_window():
    deciding = decider(quality_floor=0.6, top={"context_windows": {"small": 8000, "p/large": 9000}})
    body = {"messages": [{"role": "user", "content": "note " * 5600}], "max_tokens": 500}
    offers = [Offer(SMALL), Offer(LARGE)]
    assert route(deciding, TYPICAL, body, offers=offers).model == "small"
    decision = route(deciding, TYPICAL, body | {"max_tokens": 1500}, offers=offers)
    assert (decision.model, decision.fallbacks) == ("large", [])
    with pytest.raises(NoEligibleTarget, match=r"9,000 tokens, and about 10,001"):
        route(deciding, TYPICAL, body | {"max_tokens": 3000}, offers=offers)


def test_a_late_prediction_takes_the_strongest_target_on_offer():
    offers = [Offer(SMALL), Offer(MEDIUM)]
    decision = route(decider(quality_floor=0), None, degraded=Label.LATENCY_FALLBACK, offers=offers)
    assert outcome(decision) == ("medium", "latency-fallback")


def test_an_unfamiliar_request_goes_to_the_anchor_unless_that_is_turned_off():
    strange = predicted(0.9, 0.9, 0.9, novelty=1.2)
    assert outcome(route(decider(), strange)) == ("large", "unfamiliar")
    assert route(decider(unfamiliar="route"), strange).model == "small"


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        ({"type": "file", "file": {"file_id": "f"}}, "large"),
        ({"type": "input_audio", "input_audio": {"data": "AAAA"}}, "large"),
        ({"type": "document", "source": {"type": "base64", "data": "AAAA"}}, "large"),
        ({"type": "document", "source": {"type": "text", "data": "A memo."}}, "small"),
    ],
)
def test_an_attachment_that_cannot_be_read_goes_to_the_anchor(part, expected):
    body = [{"role": "user", "content": [part, {"type": "text", "text": "Summarise this."}]}]
    assert route(decider(), predicted(0.9, 0.9, 0.9), body).model == expected


def test_shadow_mode_serves_the_first_target_and_keeps_the_recommendation():
    decision = route(decider(mode="shadow"), TYPICAL, offers=[Offer(LARGE), Offer(MEDIUM)])
    assert (*outcome(decision), decision.recommended_index) == ("large", "shadow", 1)
