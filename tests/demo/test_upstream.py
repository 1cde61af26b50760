"""The mock is only of use if the providers' own clients can read it."""

import anthropic
import openai
import pytest

from lrp.demo.upstream import MockUpstream, Reply
from tests.support.upstream import upstream_process

ASK = [{"role": "user", "content": "Weather in Oslo?"}]
TEXT = "Let me look that up for you, one moment."
REPLY = Reply(
    TEXT, [("weather", {"city": "Oslo"})], input_tokens=50, output_tokens=7, cached_tokens=20
)


@pytest.fixture(scope="module")
def upstream():
    with MockUpstream(lambda call: REPLY, key="k", models=["m"]) as server:
        yield server


@pytest.fixture(scope="module")
def client(upstream):
    return openai.OpenAI(base_url=upstream.url, api_key="k", max_retries=0)


@pytest.mark.parametrize("stream", [False, True])
def test_openai_client_reads_chat(client, stream):
    if stream:
        options = {"include_usage": True}
        with client.chat.completions.stream(model="m", messages=ASK, stream_options=options) as got:
            done = got.get_final_completion()
    else:
        done = client.chat.completions.create(model="m", messages=ASK)
    assert done.choices[0].message.content == TEXT
    assert done.choices[0].message.tool_calls[0].function.arguments == '{"city": "Oslo"}'
    assert done.usage.prompt_tokens_details.cached_tokens == 20


@pytest.mark.parametrize("stream", [False, True])
def test_openai_client_reads_responses(client, stream):
    if stream:
        with client.responses.stream(model="m", input=ASK) as got:
            done = got.get_final_response()
    else:
        done = client.responses.create(model="m", input=ASK)
    assert (done.output_text, done.output[1].name) == (TEXT, "weather")
    assert (done.usage.input_tokens, done.usage.output_tokens) == (50, 7)


@pytest.mark.parametrize("stream", [False, True])
def test_anthropic_client_reads_messages(upstream, stream):
    messages = anthropic.Anthropic(base_url=upstream.root, api_key="k", max_retries=0).messages
    if stream:
        with messages.stream(model="m", messages=ASK, max_tokens=9) as got:
            done = got.get_final_message()
    else:
        done = messages.create(model="m", messages=ASK, max_tokens=9)
    assert (done.content[0].text, done.content[1].input) == (TEXT, {"city": "Oslo"})
    assert (done.usage.input_tokens, done.usage.output_tokens) == (30, 7)


def test_a_scripted_fault_comes_once(upstream, client):
    upstream.script(Reply(status=429), model="m")
    with pytest.raises(openai.NotFoundError):
        client.chat.completions.create(model="other", messages=ASK)
    with pytest.raises(openai.RateLimitError):
        client.chat.completions.create(model="m", messages=ASK)
    client.chat.completions.create(model="m", messages=ASK)
    assert upstream.calls[-1].prompt == "Weather in Oslo?"


def test_it_runs_as_a_process():
    with upstream_process() as url:
        done = openai.OpenAI(base_url=url, api_key="k").responses.create(model="m", input="Hi")
    assert done.output_text == "Answer from m."
