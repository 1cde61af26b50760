"""Cache writes and long prompts, in the rows and in the spending limit."""

import pytest

from lrp.demo.upstream import Reply
from lrp.errors import ConfigError
from lrp.outcomes.rows import Usage
from tests.support.paid import request, target

TIER = {"above_tokens": 1000, "input_usd_per_million": 10, "cache_write_1h_usd_per_million": 20}
WRITES = {"cache_write_usd_per_million": 1.25, "cache_write_1h_usd_per_million": 2}
UNPRICED = {"input_usd_per_million": None, "output_usd_per_million": None}


def long_request(name, size, **marks):
    content = [{"type": "text", "text": name.ljust(size, "x"), **marks}]
    raw = {"max_tokens": 1, "messages": [{"role": "user", "content": content}]}
    return request(name, dialect="anthropic", raw=raw)


@pytest.mark.parametrize("streams", [True, False])
@pytest.mark.parametrize(
    ("dialect", "hour"), [("openai-chat", None), ("openai-responses", None), ("anthropic", 100)]
)
def test_cache_writes_are_counted_and_paid_for(desk, upstream, dialect, hour, streams):
    cache = {"cached_tokens": 200, "cache_write_tokens": 400, "cache_write_1h_tokens": 100}
    upstream.answer = lambda call: Reply("x", input_tokens=1000, output_tokens=10, **cache)
    upstream.streams = streams
    desk.aim(target("cheap", dialect=dialect, **WRITES))
    [row] = desk.fanout(preflight=False)
    assert row.usage == Usage(1000, 10, 200, 400, hour)
    assert row.cost_usd == pytest.approx((1120 + (75 if hour else 0)) / 1e6)
    assert row.pricing.price.bill(row.usage) == row.cost_usd


@pytest.mark.parametrize(
    ("price", "marks", "usd_per_call"),
    [
        pytest.param({"tiers": [TIER]}, {}, 0.1, id="tier"),
        pytest.param(WRITES, {"cache_control": {"type": "ephemeral"}}, 0.0125, id="write"),
        pytest.param(
            WRITES | {"tiers": [TIER]},
            {"cache_control": {"type": "ephemeral", "ttl": "1h"}},
            0.2,
            id="write-for-an-hour-in-a-tier",
        ),
    ],
)
def test_calls_in_flight_together_stay_within_the_limit(desk, upstream, price, marks, usd_per_call):
    size = 10_000
    written = size * bool(marks)
    hour = size * ("ttl" in marks.get("cache_control", {}))
    counts = {"input_tokens": size, "cache_write_tokens": written, "cache_write_1h_tokens": hour}
    upstream.answer, upstream.delay = lambda call: Reply("x", output_tokens=0, **counts), 0.05
    desk.ask(*(long_request(f"r{n}", size, **marks) for n in range(12)))
    desk.aim(target("cheap", **price))
    desk.fanout(max_total_cost_usd=5.5 * usd_per_call, concurrency=12, preflight=False)
    assert len(upstream.calls) == 5
    assert desk.summary.spent_usd == pytest.approx(5 * usd_per_call)


def test_a_tier_needs_a_price_beneath_it(desk):
    desk.aim(target("cheap", tiers=[TIER], **UNPRICED))
    with pytest.raises(ConfigError, match="target 1: set both input_usd_per_million"):
        desk.fanout()


def test_a_list_price_is_announced_with_its_entry(desk):
    desk.aim(target("claude-haiku-4-5-20251001", provider="anthropic", **UNPRICED))
    [row] = desk.fanout()
    assert "'anthropic/claude-haiku-4-5' in genai-prices" in desk.said
    assert row.pricing.cache_write_1h_per_m_usd > row.pricing.cache_write_per_m_usd
