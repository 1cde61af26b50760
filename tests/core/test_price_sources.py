"""Which entry a name takes its price from."""

from datetime import UTC, datetime

import genai_prices
import pytest

from lrp.core.price_catalogue import catalogue
from lrp.core.price_sources import PriceList, Quote, given, resolve_price
from lrp.core.prices import Price, Usage
from lrp.core.targets import Target

UNKNOWN = Quote(Price(), "unknown")


def listing(*names):
    """A list in which only the last name costs Price(1, 2)."""
    entries = [name if isinstance(name, Target) else Target("", name) for name in names]
    return PriceList(dict.fromkeys(entries, Price(9, 9)) | {entries[-1]: Price(1, 2)}, "file")


def test_the_first_source_that_lists_a_target_settles_its_price():
    def unasked(target):
        raise AssertionError

    target = Target("acme", "m")
    found = resolve_price(target, given(None, "caller"), listing("other"), listing("M"), unasked)
    assert found == Quote(Price(1, 2), "file", "M")
    assert not resolve_price(target, given(Price(), "caller"), listing("m")).price.known
    assert resolve_price(target, listing("other")) == UNKNOWN


@pytest.mark.parametrize(
    ("target", "names"),
    [
        (Target("", "GPT-4o"), ["gpt-4o"]),
        (Target("", "openai:gpt-4o"), ["gpt-4o"]),
        (Target("openai", "gpt-4o"), ["openai:chat:gpt-4o"]),
        (Target("openai", "gpt-4o"), ["gpt-4o", "openai/gpt-4o"]),
        (Target("azure", "gpt-4o"), [Target("openai", "gpt-4o"), "gpt-4o"]),
        (Target("", "gpt-4o"), [Target("openai", "gpt-4o")]),
        (Target("openrouter", "meta/llama"), ["meta/llama"]),
        (Target("", "meta/llama"), [Target("openrouter", "meta/llama")]),
        (Target("", "llama3:8b"), ["qwen:8b", "llama3:8b"]),
        (Target("our cluster", "m"), ["m", "our cluster/m"]),
    ],
)
def test_a_target_finds_its_entry_however_it_is_spelled(target, names):
    assert listing(*names)(target) == Quote(Price(1, 2), "file", str(names[-1]))


@pytest.mark.parametrize(
    ("target", "names"),
    [
        (Target("x", "m"), [Target("y", "m")]),
        (Target("", "m"), ["x/m", "y/m"]),
        (Target("", "llama3:8b"), ["qwen:8b"]),
        (Target("", "llama3:8b"), ["llama3"]),
        (Target("", "meta/llama:free"), ["meta/llama"]),
        (Target("", "ft:gpt-4o"), ["gpt-4o"]),
        (Target("", "gpt-4o"), ["ft:gpt-4o"]),
    ],
)
def test_a_target_never_takes_the_entry_of_another(target, names):
    assert listing(*names)(target) is None


@pytest.mark.parametrize(
    ("provider", "model", "entry"),
    [
        ("", "openai:GPT-4o", "openai/gpt-4o"),
        ("azure", "gpt-4o-2024-08-06", "openai/gpt-4o"),
        ("", "deepseek/deepseek-r1-0528", "deepseek/deepseek-r1"),
        ("", "claude-sonnet-4-5-20250929", "anthropic/claude-sonnet-4-5"),
        ("", "claude-3-5-sonnet-latest", "anthropic/claude-3-5-sonnet"),
        ("vertex_ai", "claude-3-5-sonnet-v2@20241022", "google/claude-3-5-sonnet"),
        ("", "gemini/gemini-1.5-flash-002", "google/gemini-1.5-flash"),
        ("", "gemini-2.5-pro-preview-05-06", "google/gemini-2.5-pro"),
        ("", "mistralai/Mixtral-8x7B-Instruct-v0.1", "mistral/mixtral-8x7b"),
        ("bedrock", "us.amazon.nova-lite-v1:0", "aws/amazon.nova-lite-v1:0"),
        ("openai", "ft:gpt-4o-mini-2024-07-18:acme::x1", "openai/ft:gpt-4o-mini"),
    ],
)
def test_the_catalogue_knows_snapshots_and_prefixes_of_a_model(provider, model, entry):
    assert catalogue(Target(provider, model)).entry == entry


@pytest.mark.parametrize(
    "name",
    [
        "deepseek-r1:14b",
        "deepseek-r1:latest",
        "deepseek-r1-distill-llama-8b",
        "deepseek-r1-0528-qwen3-8b",
        "deepseek/deepseek-chat:free",
        "openrouter/deepseek/deepseek-r1:free",
        "gemini-1.5-flash-8b",
        "claude-3-haiku-tuned-for-support",
        "our-gemini-1.5-pro",
        "openai/ft:gpt-4-0613:acme::x1",
        "ollama/gpt-4o",
    ],
)
def test_the_catalogue_gives_no_price_to_a_namesake(name):
    assert resolve_price(Target("", name), catalogue) == UNKNOWN


@pytest.mark.parametrize("model", ["claude-sonnet-4-5", "gpt-5.6", "grok-4.5", "deepseek-flash"])
@pytest.mark.parametrize("size", [20_000, 199_999, 200_000, 200_001, 300_000])
def test_a_call_costs_what_the_catalogue_itself_says_at_its_dearest_hour(model, size):
    theirs = genai_prices.Usage(
        input_tokens=size,
        output_tokens=700,
        cache_read_tokens=9000,
        cache_write_tokens=5000,
        cache_write_1h_tokens=2000,
    )
    hours = [datetime.now(UTC).replace(hour=hour) for hour in range(24)]
    bills = [genai_prices.calc_price(theirs, model, genai_request_timestamp=at) for at in hours]
    ours = catalogue(Target("", model)).price.bill(Usage(size, 700, 9000, 5000, 2000))
    assert ours == pytest.approx(float(max(bill.total_price for bill in bills)))
