import math

import msgspec
import numpy as np
import pytest

from lrp.core.price_formats import from_litellm, from_openrouter, to_litellm
from lrp.core.prices import Price, PriceTier, Usage

FLAT = Price(2, 10, 0.2, 2.5, 4)
TIERED = Price(2, 10, 0.2, 2.5, 4, (PriceTier(1000, Price(4, 15, 0.4, 5, 8)),))
CALLS = [
    pytest.param(FLAT, Usage(1000, 100), 3000, id="plain"),
    pytest.param(FLAT, Usage(1000, 100, 500), 2100, id="read"),
    pytest.param(FLAT, Usage(1000, 100, None, 400), 3200, id="write"),
    pytest.param(FLAT, Usage(1000, 100, 500, 400, 100), 2450, id="read-and-both-writes"),
    pytest.param(FLAT, Usage(1000, 0, 800, 900, 900), 960, id="parts-above-their-whole"),
    pytest.param(Price(2, 10), Usage(1000, 100, 500, 400, 100), 3000, id="no-cache-rates"),
    pytest.param(Price(2, 10, None, 3), Usage(1000, 0, 0, 1000, 1000), 3000, id="no-hour-rate"),
    pytest.param(TIERED, Usage(1000, 100), 3000, id="on-the-threshold"),
    pytest.param(TIERED, Usage(1001, 100), 5504, id="a-tier-prices-every-token"),
    pytest.param(TIERED, Usage(2000, 100, 1500, 400, 100), 4800, id="cached-input-reaches-a-tier"),
    pytest.param(
        Price(2, 10, tiers=[PriceTier(2000, Price(8)), PriceTier(1000, Price(4, 15))]),
        Usage(3000, 100, 1000),
        25500,
        id="a-tier-keeps-the-rates-that-it-leaves-out",
    ),
]


@pytest.mark.parametrize(("price", "usage", "millionths"), CALLS)
def test_a_call_costs_what_a_provider_bills(price, usage, millionths):
    counts = [np.array([count], dtype=float) for count in msgspec.structs.astuple(usage)]
    assert price.bill(usage) == pytest.approx(millionths / 1e6)
    assert price.costs(*counts).tolist() == [price.bill(usage)]


@pytest.mark.parametrize("price", [Price(), Price(1), Price(1, -1), Price(math.inf, 1)])
def test_an_unknown_price_is_never_free(price):
    assert price.cost(10, 10) is None
    assert np.isnan(price.costs(np.ones(2), np.ones(2))).all()


@pytest.mark.parametrize(
    ("price", "size", "hour_cache", "millionths"),
    [
        pytest.param(Price(2, 10), 1000, True, 3000, id="no-cache-rates"),
        pytest.param(FLAT, 1000, False, 3500, id="all-written"),
        pytest.param(FLAT, 1000, True, 5000, id="all-written-for-an-hour"),
        pytest.param(TIERED, 2000, True, 17500, id="in-a-tier"),
        pytest.param(
            Price(2, 10, tiers=[PriceTier(1000, Price(1, 1))]), 1001, False, 3000, id="cheaper-tier"
        ),
    ],
)
def test_the_worst_case_allows_for_writes_and_tiers(price, size, hour_cache, millionths):
    assert price.most(size, 100, hour_cache=hour_cache) == pytest.approx(millionths / 1e6)


def test_a_price_is_hashable_and_survives_json():
    listed = Price(2, 10, 0.2, 2.5, 4, list(TIERED.tiers))
    assert {listed, msgspec.json.decode(msgspec.json.encode(TIERED), type=Price)} == {TIERED}


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"input_cost_per_token": "3e-6", "output_cost_per_token": 1.5e-5}, Price(3, 15)),
        ({"input_cost_per_token": 0, "output_cost_per_token": 0}, Price(0, 0)),
        ({"input_cost_per_token": 3e-6, "output_cost_per_token": None}, None),
        ({"input_cost_per_token": "cheap", "output_cost_per_token": 1e-6}, None),
        (to_litellm(Price(1, 2)) | {"cache_creation_input_token_cost": 0.0}, Price(1, 2)),
        (to_litellm(Price(1, 2)) | {"input_cost_per_token_above_200k_tokens": None}, Price(1, 2)),
        (to_litellm(FLAT) | {"input_cost_per_token_above_272k_tokens_flex": 1e-6}, FLAT),
        (to_litellm(TIERED), TIERED),
        (to_litellm(Price(1, 2)) | {"litellm_provider": "fireworks_ai"}, Price(1, 2, 0.5)),
        (
            to_litellm(TIERED) | {"litellm_provider": "xai"},
            Price(2, 10, 0.2, 2.5, 4, (PriceTier(999, TIERED.tiers[0].price),)),
        ),
    ],
)
def test_litellm_entries_are_read(entry, expected):
    assert from_litellm(entry) == expected


def test_litellms_table_of_tiers_takes_no_cache_rate_from_the_row_before():
    rows = [
        {"range": [1000.0, 9000.0], **to_litellm(Price(3, 6))},
        {"range": [0, 1000.0], **to_litellm(Price(1, 2, 0.1))},
    ]
    price = from_litellm({"tiered_pricing": rows})
    assert price.cost(1000, 10, 1000) == pytest.approx(120 / 1e6)
    assert price.cost(2000, 10, 1000) == pytest.approx(6060 / 1e6)


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        pytest.param({"prompt": "-1"}, Price(None, 10), id="varies-by-request"),
        pytest.param(
            {"input_cache_write": "0.0000025", "input_cache_write_1h": "0.000004"},
            Price(2, 10, None, 2.5, 4),
            id="writes",
        ),
        pytest.param({"input_cache_write": "0.0000005"}, Price(2, 10, None, 2.5), id="storage-fee"),
        pytest.param(
            {"overrides": [{"min_prompt_tokens": 1000, "prompt": "0.000004"}]},
            Price(2, 10, tiers=[PriceTier(1000, Price(4))]),
            id="tier",
        ),
        pytest.param(
            {"overrides": [{"utc_start": 100, "prompt": "0.000003", "completion": "0.000001"}]},
            Price(3, 10),
            id="dearest-hour",
        ),
    ],
)
def test_openrouters_list_is_read(extra, expected):
    assert from_openrouter({"prompt": "0.000002", "completion": "0.00001"} | extra) == expected
