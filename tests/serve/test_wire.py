import json
import logging

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lrp.core.decision import CacheHit
from lrp.core.price_formats import to_wire
from lrp.core.prices import Price, PriceTier
from lrp.core.targets import Target
from lrp.errors import InputError
from lrp.policy import wire_targets
from lrp.policy.wire import RouteBody, read_route_body
from tests.support.sidecar import SHORT, offer, route_body

JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**62), 2**62) | st.text(max_size=8) | st.just(0.5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=8,
)


def read_bytes(body):
    parsed = RouteBody(json.dumps(body).encode())
    return parsed.read(), parsed.call


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.data())
def test_bytes_and_dicts_are_read_alike_whatever_a_field_holds(data):
    body = route_body(context={"conversationKey": "k", "imageCount": 0, "maxTokens": 9})
    choices = list(places(body))
    holder, key = choices[data.draw(st.integers(0, len(choices) - 1))]
    holder[key] = data.draw(JSON)
    results = []
    for read in (read_bytes, read_route_body):
        try:
            results.append(read(body))
        except InputError:
            results.append("refused")
    assert results[0] == results[1]


@pytest.mark.parametrize("missing", [("raw",), ("request",)])
def test_the_next_copy_of_the_prompt_is_read_when_one_is_missing(missing):
    body = route_body()
    (body if missing == ("request",) else body["request"]).pop(*missing)
    assert read_bytes(body)[0] == read_bytes(route_body())[0]
    assert read_bytes(body)[0].task == SHORT


@pytest.mark.parametrize("spelling", ["null", "-1", "1e999", "1" + "0" * 400])
def test_a_price_that_is_not_a_price_is_unknown_and_not_the_bundles(spelling):
    data = json.dumps(route_body(targets=[offer("cheap", 0.1, inputPricePerMillionUsd="X")]))
    call = RouteBody(data.replace('"X"', spelling).encode()).call
    assert call.offers[0].price == Price(None, 0.1)


def test_a_price_crosses_the_wire_whole():
    price = Price(2, 10, 0.2, 2.5, 4, (PriceTier(1000, Price(4, None, 0.4, 5, 8)),))
    body = route_body(targets=[{"model": "cheap", **to_wire(price)}])
    assert body["targets"][0]["priceTiers"][0]["cacheWrite1hPricePerMillionUsd"] == 8
    assert RouteBody(json.dumps(body).encode()).call.offers[0].price == price


def test_an_unknown_price_is_reported_once_and_only_for_so_many_targets(caplog, monkeypatch):
    monkeypatch.setattr(wire_targets, "_warned", set())
    with caplog.at_level(logging.WARNING):
        for _ in range(3):
            read_route_body(route_body(targets=[offer("odd", 1, outputPricePerMillionUsd=-1)]))
        [record] = caplog.records
        assert "'synthetic/odd' has no usable outputPricePerMillionUsd" in record.getMessage()
        assert "Unless it is listed under zero_price_targets" in record.getMessage()
        for number in range(1000):
            read_route_body(route_body(targets=[offer(f"m{number}", None)]))
    assert len(caplog.records) == 256


@pytest.mark.parametrize(
    ("context", "expected"),
    [
        pytest.param({}, None, id="no-evidence"),
        pytest.param({"promptCacheState": "warm"}, CacheHit(), id="state"),
        pytest.param({"promptCacheState": "miss", "cachedInputTokens": 5}, None, id="miss"),
        pytest.param({"cachedInputTokens": 5}, None, id="half-a-split"),
        pytest.param(
            {"cachedInputTokens": 5, "uncachedInputTokens": 0}, CacheHit(None, 5), id="split"
        ),
        pytest.param({"warmTarget": {"model": "m"}}, CacheHit(Target("", "m")), id="named"),
    ],
)
def test_a_cache_is_warm_only_on_evidence(context, expected):
    assert read_bytes(route_body(context=context))[1].cache == expected


def test_without_content_the_routers_sizes_stand_in():
    context = {"estimatedTokens": 9000, "maxTokens": 100, "imageCount": 2}
    request, _ = read_bytes(route_body(request=None, text=None, context=context))
    assert request.empty
    assert (request.input_tokens, request.max_tokens, request.image_count) == (9000, 100, 2)
