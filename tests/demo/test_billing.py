"""The mock's prompt caches and bill, as the providers' own clients see them."""

from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest
from anthropic.types import Message
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from lrp.core.prices import Price, PriceTier
from lrp.demo import replies
from lrp.demo.upstream import Billing, MockUpstream, Reply

LONG = "word " * 2000
MARK = {"type": "ephemeral"}
PRICES = {
    "gpt": Price(2, 8, cached_input=0.2, tiers=(PriceTier(10_000, Price(4, 16)),)),
    "sonnet": Price(3, 15, cached_input=0.3, cache_write=3.75, cache_write_1h=6),
}


@pytest.fixture(scope="module")
def server():
    with MockUpstream() as upstream:
        upstream.openai = openai.OpenAI(base_url=upstream.url, api_key="k", max_retries=0)
        upstream.claude = anthropic.Anthropic(base_url=upstream.root, api_key="k", max_retries=0)
        yield upstream


@pytest.fixture
def upstream(server):
    server.billing, server.delay = Billing(PRICES, {"haiku": 4096}), 0
    return server


def chat(upstream, *texts, model="gpt", **options):
    messages = [{"role": "user", "content": text} for text in texts]
    return upstream.openai.chat.completions.create(model=model, messages=messages, **options)


def cached(upstream, *texts, **options):
    return chat(upstream, *texts, **options).usage.prompt_tokens_details.cached_tokens


def claude(upstream, *texts, model="sonnet", mark=MARK, **options):
    blocks = [{"type": "text", "text": text} for text in texts]
    blocks[-1] |= {"cache_control": mark} if mark else {}
    messages = [{"role": "user", "content": blocks}]
    create = upstream.claude.messages.create
    return create(model=model, messages=messages, max_tokens=99, **options).usage


def test_openai_caches_long_prefixes_of_one_model_in_steps_for_five_minutes(upstream):
    assert cached(upstream, LONG) == 0
    assert cached(upstream, LONG, "More") == 2432
    assert cached(upstream, LONG[:6000] + "x" * 4000) == 1408
    assert cached(upstream, LONG[:3000]) == cached(upstream, "x" + LONG) == 0
    assert cached(upstream, LONG, model="other") == 0
    upstream.billing.advance(301)
    assert cached(upstream, LONG) == 0


def test_calls_that_start_together_all_miss(upstream):
    upstream.delay = 0.5
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: cached(upstream, LONG), range(2))) == [0, 0]


def test_anthropic_caches_only_at_marks(upstream):
    assert claude(upstream, LONG, mark=None).cache_creation_input_tokens == 0
    assert claude(upstream, LONG, model="haiku").cache_creation_input_tokens == 0
    written = claude(upstream, LONG).cache_creation_input_tokens
    assert written > 2500
    assert claude(upstream, LONG, mark=None).cache_read_input_tokens == 0
    assert claude(upstream, LONG, "a", mark=None, cache_control=MARK).cache_read_input_tokens
    assert claude(upstream, LONG, *["b"] * 19).cache_read_input_tokens == written
    assert claude(upstream, LONG, *["c"] * 20).cache_read_input_tokens == 0
    assert claude(upstream, LONG, thinking={"type": "adaptive"}).cache_read_input_tokens == 0


@pytest.mark.parametrize(("ttl", "seconds", "rate"), [("5m", 300, 3.75), ("1h", 3600, 6)])
def test_a_mark_is_billed_by_its_lifetime_which_a_read_renews(upstream, ttl, seconds, rate):
    mark = {**MARK, "ttl": ttl}
    used = claude(upstream, LONG, mark=mark)
    bill = used.input_tokens * 3 + used.cache_creation_input_tokens * rate + used.output_tokens * 15
    assert upstream.billing.total_usd == pytest.approx(bill / 1e6)
    for wait, hit in [(seconds - 9, True), (seconds - 9, True), (seconds + 1, False)]:
        upstream.billing.advance(wait)
        assert bool(claude(upstream, LONG, mark=mark).cache_read_input_tokens) == hit


def test_the_bill_has_tiers_and_thinking_up_to_the_cap_and_no_failed_calls(upstream):
    upstream.script(Reply(status=500), Reply("Hi", input_tokens=20_000, thinking_tokens=900))
    with pytest.raises(openai.InternalServerError):
        chat(upstream, "Hi")
    assert chat(upstream, "Hi", max_tokens=500).choices[0].finish_reason == "length"
    assert upstream.billing.by_model == {"gpt": pytest.approx((20_000 * 4 + 500 * 16) / 1e6)}


@pytest.mark.parametrize("more", [{}, {"truncated": True}, {"refused": True}])
@pytest.mark.parametrize(
    ("spell", "kind"),
    [
        (replies.chat_body, ChatCompletion),
        (replies.responses_body, Response),
        (replies.messages_body, Message),
    ],
)
def test_replies_are_valid_by_the_providers_types(spell, kind, more):
    reply = Reply("Hi", [("f", {"a": 1})], input_tokens=9, output_tokens=2, **more)
    assert kind.model_validate(spell(reply, "m", 1)).model == "m"
