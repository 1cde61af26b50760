import pytest

from lrp.core.prices import Usage
from lrp.dialects.answers import read_usage

LIFETIMES = {"ephemeral_5m_input_tokens": 200, "ephemeral_1h_input_tokens": 100}
CHAT = {"prompt_tokens": 1000, "completion_tokens": 20, "total_tokens": 1020}
DETAILS = {"cached_tokens": 600, "cache_write_tokens": 300}
APART = {"cache_read_input_tokens": 600, "cache_creation_input_tokens": 300}


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        pytest.param(CHAT | {"prompt_tokens_details": None}, Usage(1000, 20), id="plain"),
        pytest.param(
            CHAT | {"prompt_tokens_details": DETAILS}, Usage(1000, 20, 600, 300), id="chat"
        ),
        pytest.param(
            {"input_tokens": 1000, "output_tokens": 20, "input_tokens_details": DETAILS},
            Usage(1000, 20, 600, 300),
            id="responses",
        ),
        pytest.param(
            {"input_tokens": 100, "output_tokens": 20, "cache_creation": LIFETIMES} | APART,
            Usage(1000, 20, 600, 300, 100),
            id="messages",
        ),
        pytest.param(
            CHAT | APART | {"prompt_tokens_details": {"cache_creation_token_details": LIFETIMES}},
            Usage(1000, 20, 600, 300, 100),
            id="litellm",
        ),
        pytest.param(CHAT | {"prompt_cache_hit_tokens": 600}, Usage(1000, 20, 600), id="deepseek"),
        pytest.param(CHAT | {"total_tokens": 1500}, Usage(1000, 500), id="thinking-in-the-total"),
        pytest.param(CHAT | {"prompt_tokens_details": "none"}, Usage(1000, 20), id="odd-details"),
        pytest.param({"prompt_tokens": 0, "completion_tokens": 0}, None, id="not-counted"),
        pytest.param({"prompt_tokens": 10**15, "completion_tokens": 1}, None, id="absurd"),
    ],
)
def test_usage_is_read_from_every_dialect(usage, expected):
    assert read_usage(usage) == expected
