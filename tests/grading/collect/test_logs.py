"""The records here follow what the tools write; only the fields that matter are kept."""

import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lrp.errors import InputError
from lrp.grading.collect import build, logs, otel
from lrp.grading.collect.parsed import ParsedRequest, Skip

ANSWER, KEY = "the logged answer", "sk-not-a-real-key"
ASK = {"role": "user", "content": "Is part 7 in stock?"}
FUNCTION = {"name": "stock", "description": "Count a part.", "parameters": {"type": "object"}}
TOOLS = [{"type": "function", "function": FUNCTION}]
CALL = {"id": "c1", "type": "function", "function": {"name": "stock", "arguments": '{"part": 7}'}}
LOOP = [
    {"role": "system", "content": "Be brief."},
    ASK,
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "3"},
]
BODY = {"model": "m", "messages": LOOP, "tools": TOOLS, "max_tokens": 50}


def as_csv(record):
    text = io.StringIO()
    cells = [value if isinstance(value, str) else json.dumps(value) for value in record.values()]
    csv.writer(text).writerows([record, cells])
    return text.getvalue()


def litellm(**fields):
    return {
        "id": "r1",
        "trace_id": "t1",
        "call_type": "acompletion",
        "startTime": 1767225600.0,
        "model": "m",
        "messages": LOOP,
        "response": ANSWER,
        "model_parameters": {"tools": TOOLS, "max_tokens": 50, "extra_headers": {"key": KEY}},
        **fields,
    }


SPEND_LOG = {
    "request_id": "r1",
    "call_type": "acompletion",
    "api_key": KEY,
    "messages": {},
    "startTime": "2026-01-01 01:00:00+01",
    "session_id": "t1",
    "response": ANSWER,
    "proxy_server_request": {**BODY, "metadata": {"headers": {"authorization": KEY}}},
}


def langfuse(**fields):
    return {
        "id": "r1",
        "traceId": "t1",
        "type": "GENERATION",
        "startTime": "2026-01-01T00:00:00Z",
        "model": "m",
        "input": {"messages": LOOP, "tools": TOOLS},
        "output": ANSWER,
        "modelParameters": {"temperature": 1, "top_p": 1, "max_tokens": "50"},
        **fields,
    }


BLOB = {
    "id": "r1",
    "trace_id": "t1",
    "type": "GENERATION",
    "provided_model_name": "m",
    "start_time": "2026-01-01 00:00:00.000000",
    "model_parameters": '{"max_tokens": 50}',
    "input": json.dumps([*LOOP, {"role": "tool", "content": TOOLS[0]}]),
}
SPAN = {"gen_ai.request.model": "m", "gen_ai.request.max_tokens": 50}
PARTS = {
    "gen_ai.operation.name": "chat",
    "gen_ai.system_instructions": [{"type": "text", "content": "Be brief."}],
    "gen_ai.input.messages": [
        {"role": "user", "parts": [{"type": "text", "content": ASK["content"]}]},
        {
            "role": "assistant",
            "parts": [{"type": "tool_call", "id": "c1", "name": "stock", "arguments": {"part": 7}}],
        },
        {"role": "user", "parts": [{"type": "tool_call_response", "id": "c1", "response": "3"}]},
    ],
    "gen_ai.tool.definitions": [{"type": "function", **FUNCTION}],
    "gen_ai.output.messages": [{"role": "assistant", "parts": [{"content": ANSWER}]}],
}
NUMBERED = {
    **{
        f"gen_ai.prompt.{n}.{k}": v for n, m in enumerate(LOOP) for k, v in m.items() if v != [CALL]
    },
    **{f"gen_ai.prompt.2.tool_calls.0.{k}": v for k, v in {"id": "c1", **CALL["function"]}.items()},
    **{f"llm.request.functions.0.{k}": v for k, v in FUNCTION.items()},
    "gen_ai.completion.0.content": ANSWER,
}


def wrapped(value):
    if isinstance(value, list):
        return {"arrayValue": {"values": [wrapped(item) for item in value]}}
    if isinstance(value, dict):
        return {"kvlistValue": {"values": [{"key": k, "value": wrapped(value[k])} for k in value]}}
    return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}


def otlp(facts, nesting=("resourceSpans", "scopeSpans", "spans")):
    attributes = wrapped(SPAN | facts)["kvlistValue"]["values"]
    span = {"spanId": "r1", "startTimeUnixNano": "1767225600000000000", "attributes": attributes}
    return {nesting[0]: [{nesting[1]: [{nesting[2]: [span]}]}]}


def console(facts):
    texts = {k: json.dumps(v) if isinstance(v, list) else v for k, v in (SPAN | facts).items()}
    span = {"context": {"span_id": "0xr1"}, "start_time": "2026-01-01T00:00:00Z"}
    return json.dumps(span | {"attributes": texts}, indent=4) + "\n"


@pytest.mark.parametrize(
    "content",
    [
        pytest.param([litellm()], id="litellm-payload"),
        pytest.param(json.dumps({"data": [SPEND_LOG], "total": 1}), id="litellm-spend-page"),
        pytest.param(as_csv(SPEND_LOG), id="litellm-spend-csv"),
        pytest.param(json.dumps([langfuse(type="SPAN"), langfuse()], indent=2), id="langfuse-list"),
        pytest.param([{"trace": {"id": "t1"}, "observations": [langfuse()]}], id="langfuse-trace"),
        pytest.param(as_csv(langfuse()), id="langfuse-csv"),
        pytest.param([BLOB], id="langfuse-blob-langchain"),
        pytest.param([otlp(PARTS)], id="otlp"),
        pytest.param([otlp(PARTS, ("resourceLogs", "scopeLogs", "logRecords"))], id="otlp-event"),
        pytest.param([otlp(NUMBERED)], id="otlp-numbered"),
        pytest.param(console({"gen_ai.operation.name": "embeddings"}) + console(PARTS), id="sdk"),
    ],
)
def test_every_log_of_one_call_gives_the_same_request(collect, out, content):
    (row,) = collect(content, name="export.txt").rows
    assert row.raw == BODY
    assert (row.request_id, row.captured_at) == ("r1", "2026-01-01T00:00:00.000Z")
    assert (row.source, row.session_key[:7]) == ("content_capture", "sha256:")
    assert ANSWER not in out.read_text() and KEY not in out.read_text()


def test_older_spans_hold_each_message_in_an_event(collect):
    events = [
        {"name": f"gen_ai.{m['role']}.message", "attributes": m | {"id": m.get("tool_call_id")}}
        for m in LOOP
    ]
    facts = SPAN | {"gen_ai.tool.definitions": TOOLS, "gen_ai.conversation.id": "s"}
    resource = {"attributes": {"service.name": "shop"}}
    (row,) = collect(
        [{"span_id": "r1", "attributes": facts, "events": events, "resource": resource}]
    ).rows
    assert (row.raw, row.session_key, row.caller.project) == (BODY, "s", "shop")


def test_a_batch_keeps_each_endpoints_dialect(collect):
    prefilled = {"model": "m", "messages": [ASK, {"role": "assistant", "content": "{"}]}
    done = collect(
        [
            {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": BODY},
            {"custom_id": "b", "url": "/v1/responses", "body": {"input": "Hi"}},
            {"custom_id": "c", "url": "/v1/embeddings", "body": {"input": "Hi"}},
            {"custom_id": "d", "params": prefilled},
            {"custom_id": "e", "body": {"input": "And?", "previous_response_id": "resp_1"}},
        ]
    )
    assert [row.dialect for row in done.rows] == ["openai-chat", "openai-responses", "anthropic"]
    assert done.bodies == [BODY, {"input": "Hi"}, prefilled]
    assert done.summary["skipped"] == 2 and "stored at the provider" in done.stderr


def test_litellm_calls_of_other_dialects_get_their_own_shape_back(collect):
    done = collect(
        [
            litellm(call_type="anthropic_messages", messages=LOOP[:2], model_parameters={}),
            litellm(id="r2", call_type="aresponses", messages=[ASK], model_parameters={}),
        ]
    )
    assert done.bodies == [
        {"model": "m", "system": "Be brief.", "messages": [ASK]},
        {"model": "m", "input": [ASK]},
    ]


def test_what_litellm_left_out_of_a_request_is_taken_from_the_answer(collect):
    def call(name, **echo):
        answer = {"object": "response", "output": [], **echo}
        fields = {"call_type": "aresponses", "messages": [ASK], "model_parameters": {}}
        return litellm(id=name, response=answer, **fields)

    done = collect(
        [
            call("a", instructions="Be brief.", conversation=None),
            call("b", conversation={"id": "conv_1"}),
            call("c", prompt={"id": "pmpt_1"}),
            call("d", previous_response_id="resp_1"),
        ]
    )
    assert done.bodies == [{"model": "m", "instructions": "Be brief.", "input": [ASK]}]
    assert done.summary["skipped"] == 3


GEMINI = {
    "systemInstruction": {"parts": [{"text": "Be brief."}]},
    "contents": [
        {"role": "user", "parts": [{"text": "Stock?"}]},
        {"role": "model", "parts": [{"functionCall": {"name": "stock", "args": {}}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "stock", "response": "7"}}]},
    ],
    "tools": [{"functionDeclarations": [{"name": "stock", "parameters": {"type": "OBJECT"}}]}],
    "generationConfig": {"maxOutputTokens": 50},
}


@pytest.mark.parametrize(
    "record", [GEMINI, {"key": "k", "request": GEMINI}, langfuse(input=GEMINI, model=None)]
)
def test_a_request_to_gemini_becomes_chat(collect, record):
    (body,) = collect([record]).bodies
    system, ask, call, result = body.pop("messages")
    assert (system["role"], ask["content"], result["content"]) == ("system", "Stock?", "7")
    assert call["tool_calls"][0]["id"] == result["tool_call_id"]
    function = {"name": "stock", "parameters": {"type": "object"}}
    assert body == {"tools": [{"type": "function", "function": function}], "max_tokens": 50}


def test_gemini_with_its_own_search_is_left_out(collect):
    done = collect(
        [langfuse(input={"contents": "Hi", "config": {"tools": [{"google_search": {}}]}})]
    )
    assert done.exit_code == 1 and "tools that the provider runs" in done.stderr


def test_a_transcript_gives_each_typed_turn_until_tools_are_used(collect):
    def entry(name, parent, role, content):
        message = {"role": role, "content": content}
        return {
            "type": role,
            "sessionId": "s",
            "uuid": name,
            "parentUuid": parent,
            "message": message,
        }

    done = collect(
        [
            {"type": "summary", "summary": "A chat", "leafUuid": "f"},
            entry("0", None, "user", "<command-name>/clear</command-name>"),
            entry("a", "0", "user", "Hi"),
            entry("b", "a", "assistant", [{"type": "text", "text": "Hello"}]),
            entry("c", "b", "user", "List the files"),
            entry("d", "c", "assistant", [{"type": "tool_use", "id": "t", "name": "ls"}]),
            entry("e", "d", "user", [{"type": "tool_result", "tool_use_id": "t"}]),
            entry("f", "e", "user", "Thanks"),
            entry("g", "b", "user", "Tell a joke"),  # after going back to an earlier turn
        ]
    )
    assert {row.request_id: [m["content"] for m in row.messages] for row in done.rows} == {
        "a": ["Hi"],
        "c": ["Hi", "Hello", "List the files"],
        "g": ["Hi", "Hello", "Tell a joke"],
    }
    assert {row.session_key for row in done.rows} == {"s"}
    assert done.summary["skipped"] == 1 and "neither the system prompt nor" in done.stderr


def test_a_group_is_picked_from_a_proxys_log(collect):
    log = [litellm(id=name, trace_id=name, model_group=name) for name in ("chat", "search")]
    assert [row.request_id for row in collect(log, "--group", "search").rows] == ["search"]


def test_a_trace_is_a_session_only_if_requests_share_it_and_a_retry_is_one_request(collect):
    def call(name, trace, *texts):
        return litellm(id=name, trace_id=trace, messages=[{**ASK, "content": t} for t in texts])

    calls = [call("a", "t1", "x"), call("retry", "t1", "x"), call("b", "t2", "x", "y")]
    rows = collect([*calls, call("c", "chat", "p"), call("d", "chat", "q")]).rows
    sessions = {row.request_id: row.session_key for row in rows}
    assert sessions == {"a": sessions["b"], "b": sessions["a"], "c": "chat", "d": "chat"}


def test_langfuse_gives_the_session_workload_and_output_schema(collect):
    form = {"type": "json_schema", "json_schema": {"name": "x", "schema": {}}}
    record = langfuse(
        sessionId="s",
        traceName="triage",
        promptName="What is my salary?",
        input=[ASK, {"role": "assistant", "content": ANSWER}],
        modelParameters={"max_tokens": "Infinity"},
        metadata={"response_format": json.dumps(form)},
    )
    (row,) = collect([record]).rows
    assert row.raw == {"model": "m", "messages": [ASK], "response_format": form}
    assert (row.session_key, row.workload) == ("s", "triage")


@pytest.mark.parametrize(
    ("record", "says"),
    [
        (SPEND_LOG | {"proxy_server_request": {}}, "store_prompts_in_spend_logs"),
        (litellm(messages=[{**ASK, "content": "redacted-by-litellm"}]), "only metadata"),
        (litellm(messages="a... (litellm_truncated skipped 9 chars) ...b"), "cut short"),
        (langfuse(input=None), "only metadata"),
        (langfuse(input="See @@@langfuseMedia:type=image/png|id=1@@@"), "lost an attachment"),
        ({"id": "t", "timestamp": "", "bookmarked": False, "input": "Hi"}, "not the traces"),
        (otlp({}), "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"),
        (otlp({"gen_ai.input.messages": '[{"role": "us'}), "cut short"),
        (otlp(PARTS | {"gen_ai.tool.definitions": []}), "that the log left out"),
        ({"custom_id": "a", "response": {"body": {}}}, "input file, not its results"),
    ],
)
def test_a_log_with_nothing_to_replay_says_why(collect, out, record, says):
    done = collect([record])
    assert done.exit_code == 1 and not out.exists()
    assert "Found no prompts" in done.stderr and says in done.stderr


WORDS = st.sampled_from(
    [
        *("role", "content", "parts", "type", "messages", "input", "tools", "function", "text"),
        *("user", "tool", "tool_call", "tool_calls", "system", "max_tokens", "[", "1e999"),
    ]
)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=10,
)


@settings(max_examples=200)
@given(JUNK)
def test_a_damaged_record_is_read_skipped_or_refused(junk):
    found = [
        *(logs.read_litellm(litellm(**{name: junk})) for name in ("messages", "model_parameters")),
        logs.read_litellm({"proxy_server_request": junk, "start_time": junk}),
        logs.read_langfuse({"type": "GENERATION", "input": junk, "model_parameters": junk}),
        logs.read_batch({"body": junk}),
        *(otel.read_span({"attributes": PARTS | {name: junk}}) for name in PARTS),
    ]
    for record in (record for record in found if isinstance(record, ParsedRequest)):
        try:
            made = build.from_parsed("line 1", record, "content_capture")
        except InputError as error:
            assert str(error).startswith("line 1")
        else:
            assert isinstance(made, Skip) or made.row.body()
