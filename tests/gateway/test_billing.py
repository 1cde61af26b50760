"""A call costs in the ledger what it costs in fanout: its usage, at the deployment's price."""

import json

import pytest

from lrp.demo.upstream import Reply
from tests.gateway.samples import LONG, SHORT
from tests.support.gateway import DIALECTS

pytestmark = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def billed(gateway, upstream, reply, *asked, **options):
    upstream.script(reply)
    return gateway.row(gateway.ask(*asked, **options))


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("tokens", "millionths"),
    [
        pytest.param({"cached_tokens": 800}, 200 + 800 * 0.05 + 100, id="read"),
        pytest.param({"cache_write_tokens": 800}, 200 + 800 * 2 + 100, id="written"),
        pytest.param(
            {"cached_tokens": 100, "cache_write_tokens": 800, "cache_write_1h_tokens": 500},
            100 + 100 * 0.05 + 300 * 2 + 500 * 3 + 100,
            id="written-for-an-hour",
        ),
        pytest.param({"input_tokens": 300_000}, 300_000 * 5 + 100, id="long-prompt"),
    ],
)
def test_caches_and_tiers_have_their_rates(gateway, upstream, dialect, stream, tokens, millionths):
    reply = Reply("Done.", **{"input_tokens": 1000, "output_tokens": 100} | tokens)
    prompt = f"{dialect} {stream} {millionths} {LONG}"
    row = billed(gateway, upstream, reply, "billed", prompt, dialect, stream=stream)
    assert (row.served_model, row.input_tokens) == ("strong", reply.input_tokens)
    assert row.cost_usd == pytest.approx(millionths / 1e6)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("group", ["auto", "bridged"])
def test_a_providers_own_bill_is_the_cost(gateway, upstream, dialect, stream, group):
    row = billed(
        gateway, upstream, Reply("Done.", cost=0.125), group, SHORT, dialect, stream=stream
    )
    assert row.cost_usd == 0.125


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_call_that_was_not_counted_has_no_cost(gateway, upstream, dialect, stream):
    reply = Reply("Done.", usage=False)
    row = billed(gateway, upstream, reply, "bridged", SHORT, dialect, stream=stream)
    assert (row.status, row.output_tokens, row.cost_usd) == (200, None, None)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_thinking_that_only_the_total_holds_is_output(gateway, upstream, dialect, stream):
    usage = {"prompt_tokens": 700, "completion_tokens": 100, "total_tokens": 2800}
    said = {"role": "assistant", "content": "Done."}
    choice = {"index": 0, "delta" if stream else "message": said, "finish_reason": "stop"}
    body = {"id": "c", "model": "cheap", "created": 1, "choices": [choice], "usage": usage}
    reply = Reply(raw=json.dumps(body).encode())
    if stream:
        events = [body | {"usage": None}, body | {"choices": []}]
        raw = "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
        reply = Reply(raw=raw, headers={"content-type": "text/event-stream"})
    row = billed(gateway, upstream, reply, "bridged", SHORT, dialect, stream=stream)
    assert (row.output_tokens, row.cost_usd) == (2100, pytest.approx(0.00028))
