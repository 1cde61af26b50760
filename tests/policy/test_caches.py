"""A conversation changes target only for quality, or for a saving that outlasts the lost cache."""

from unittest import mock

import pytest

from lrp import Call, Price
from lrp.core.prices import Usage
from lrp.dialects.request import read_request
from lrp.policy.caches import CACHE_TTL_S, cacheable_share
from lrp.policy.memory import conversation_of
from tests.support.deciding import LARGE, MEDIUM, decider, predicted, route

ALIKE, HARD = predicted(0.1, 0.9, 0.9), predicted(0.1, 0.2, 0.9)
DOCUMENT = "A long page. " * 3000


def chat(*turns, system="", steps=0):
    loop = [
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "function": {}}]},
        {"role": "tool", "tool_call_id": "1", "content": "Found."},
    ]
    messages = []
    for turn in turns:
        messages += [{"role": "user", "content": turn}, *loop * steps]
        messages.append({"role": "assistant", "content": "Done."})
    return {"system": system, "messages": messages[: -1 - 2 * steps]}


def after(first, target=LARGE, cached_tokens=9000):
    """Return a decider that has seen a target answer `first`, and report its cache."""
    deciding = decider()
    served(deciding, first, target, cached_tokens=cached_tokens)
    return deciding


def served(deciding, body, target, key="a", cached_tokens=9000):
    request = read_request(body)
    conversation = conversation_of(request, Call(conversation_key=key))
    deciding.memory.note_call(conversation, request, target, cached_tokens=cached_tokens)


def test_a_saving_that_the_lost_cache_eats_moves_nothing_until_the_cache_expires():
    with mock.patch("time.time", return_value=0):
        deciding, later = after(chat(DOCUMENT)), chat(DOCUMENT, "Thanks.")
        stay = route(deciding, ALIKE, later, conversation_key="a", commit=False)
    with mock.patch("time.time", return_value=CACHE_TTL_S + 1):
        move = route(deciding, ALIKE, later, conversation_key="a")
    assert (stay.model, move.model) == ("large", "medium")
    assert stay.lost_cache_share == move.lost_cache_share == 0


def test_a_tool_loop_pays_the_write_back():
    later = chat(DOCUMENT, "Now the next.", steps=5)
    decision = route(after(chat(DOCUMENT)), ALIKE, later, conversation_key="a")
    assert decision.model == "medium"
    assert decision.lost_cache_share == pytest.approx(1, abs=0.02)


def test_coming_back_loses_only_what_was_said_in_between():
    deciding = after(chat(DOCUMENT))
    served(deciding, chat(DOCUMENT, DOCUMENT), MEDIUM)
    decision = route(deciding, HARD, chat(DOCUMENT, DOCUMENT, "Why?"), conversation_key="a")
    assert (decision.model, decision.lost_cache_share) == ("large", pytest.approx(0.5, abs=0.01))


def test_a_setup_that_conversations_share_does_not_hold_them_on_one_target():
    deciding = after(chat("Hello.", system=DOCUMENT))
    later = chat("Hello.", "Thanks.", system=DOCUMENT)
    assert route(deciding, ALIKE, later, conversation_key="a", commit=False).model == "large"
    first, second = (
        route(deciding, ALIKE, chat("Hi.", system=DOCUMENT), conversation_key=key) for key in "bc"
    )
    assert (first.model, first.lost_cache_share) == ("medium", pytest.approx(1, abs=0.01))
    assert (second.model, second.lost_cache_share) == ("medium", 0)


def test_no_cache_is_assumed_before_a_provider_reports_one():
    deciding = after(chat(DOCUMENT), cached_tokens=0)
    decision = route(deciding, ALIKE, chat(DOCUMENT, "Thanks."), conversation_key="a")
    assert (decision.model, decision.lost_cache_share) == ("medium", 0)


@pytest.mark.parametrize(
    ("usage", "write_rate", "expected"),
    [
        pytest.param(Usage(4000, 1, 0), None, 1, id="unasked"),
        pytest.param(Usage(4000, 1, 0, 0), 1.25, 0, id="no-marks"),
        pytest.param(Usage(4000, 1, 1000, 0), 1.25, 0.25, id="only-the-system-prompt"),
        pytest.param(Usage(4000, 1, 1000, 2000), None, 0.75, id="writes-reported"),
    ],
)
def test_usage_tells_how_much_is_cached(usage, write_rate, expected):
    assert cacheable_share(usage, Price(1, 1, 0.1, write_rate)) == expected
