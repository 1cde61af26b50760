"""A worker keeps only so much of the conversations that it translated."""

import pytest


@pytest.mark.slow
def test_the_oldest_conversation_is_forgotten_first(monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    from openai.types.responses import Response

    from lrp.gateway import continuations

    monkeypatch.setattr(continuations, "MAX_BYTES", 2500)
    kept = continuations.Continuations()

    def serve(name, text):
        call = {"input": text}
        kept.keep(call, kept.resume(call), Response.model_construct(id=name, output=[]))

    def known():
        calls = {name: {"input": "Go on.", "previous_response_id": name} for name in "abcd"}
        return [name for name, call in calls.items() if kept.resume(call)]

    for name in "aabc":
        serve(name, name * 1000)
    assert known() == ["b", "c"]
    serve("d", "d" * 3000)
    assert known() == ["b", "c"]
