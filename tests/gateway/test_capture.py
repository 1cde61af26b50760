"""Content capture: per project, after the guardrails, in rows that `lrp collect` reads."""

import stat

import pytest

from lrp.core.decision import Call
from lrp.demo.upstream import Reply
from lrp.dialects.request import Request, read_request
from lrp.gateway.capture import Capture
from lrp.gateway.progress import Progress
from lrp.gateway.settings import GatewaySettings
from lrp.outcomes.rows import RequestRow, ResponseRow, read_rows
from lrp.runtime.router import Plan
from tests.gateway.samples import SHORT, TOOLS, chat
from tests.support.gateway import DIALECTS
from tests.support.sidecar import wait_for


def captured(gateway, answer, kind=RequestRow):
    path = gateway.folder / "captured" / ("requests" if kind is RequestRow else "answers")
    path, name = path.with_suffix(".ndjson"), answer.lrp("request-id")
    wait_for(lambda: name in path.read_text(), 20)
    return next(row for row in read_rows(path, kind) if row.request_id == name)


def progress(name="r1"):
    made = Progress(
        Plan(Request(), Call(group="auto", project="support"), (), ()),
        "openai-chat",
        "shadow",
        "anonymous",
    )
    made.trace.request_id = name
    made.captured = b'{"messages": [{"role": "user", "content": "Hello."}]}'
    return made


def capture_to(path, **options):
    return Capture(GatewaySettings(capture=str(path), capture_project=("support",), **options))


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_request_is_captured_masked_with_its_answer(gateway, upstream, dialect, stream):
    upstream.script(Reply("Let me look.", tool_calls=[("stock", {"part": 7})]))
    options = {"stream": stream, "key": "sk-support", "tools": TOOLS[dialect]}
    answer = gateway.ask("auto", "Ask ann@example.com.", dialect, **options)
    row, reply = captured(gateway, answer), captured(gateway, answer, ResponseRow)
    assert read_request(row.body()).task == "Ask <EMAIL>."
    assert row.raw["tools"] == TOOLS[dialect]
    assert row.raw.keys() <= {"model", "messages", "input", "tools", "stream", "max_tokens"}
    assert (row.caller.project, row.dialect) == ("support", gateway.row(answer).dialect)
    assert (reply.target.model, reply.content) == (answer.lrp("served"), "Let me look.")
    assert reply.tool_calls[0]["function"]["name"] == "stock"


@pytest.mark.parametrize("dialect", DIALECTS)
def test_an_answer_is_captured_as_its_guardrail_left_it(gateway, upstream, dialect):
    upstream.script(Reply("Ask bob@example.com."))
    options = {"key": "sk-support", "extra_body": {"guardrails": ["answers"]}}
    answer = gateway.ask("auto", SHORT, dialect, **options)
    assert answer.text == captured(gateway, answer, ResponseRow).content == "Ask <EMAIL>."


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_streamed_answer_is_not_captured_past_its_guardrail(gateway, upstream, dialect):
    upstream.script(Reply("Ask eve@example.com."))
    options = {"key": "sk-support", "extra_body": {"guardrails": ["answers"]}}
    answer = gateway.ask("auto", SHORT, dialect, stream=True, **options)
    assert gateway.row(answer).cost_usd > 0
    captured(gateway, gateway.ask("auto", SHORT, key="sk-support"), ResponseRow)
    stored = (gateway.folder / "captured" / "answers.ndjson").read_text()
    assert "eve@" not in stored


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_an_answer_that_a_guardrail_blocks_is_not_captured(gateway, upstream, stream):
    upstream.script(Reply("FORBIDDEN"))
    body = chat("auto", guardrails=["answers"], stream=stream)
    gateway.row(gateway.post(body, key="sk-support"))
    captured(gateway, gateway.ask("auto", SHORT, key="sk-support"), ResponseRow)
    assert "FORBIDDEN" not in (gateway.folder / "captured" / "answers.ndjson").read_text()


def test_other_projects_failures_and_no_log_requests_are_not_captured(gateway, upstream):
    gateway.row(gateway.ask("auto", "PRIVATE", key="sk-billing"))
    gateway.row(gateway.post(chat("auto", "PRIVATE") | {"no-log": True}, key="sk-support"))
    upstream.script(Reply(status=500), Reply(status=500))
    gateway.row(gateway.ask("auto", "PRIVATE", key="sk-support"))
    captured(gateway, gateway.ask("auto", SHORT, key="sk-support"))
    path = gateway.folder / "captured" / "requests.ndjson"
    assert "PRIVATE" not in path.read_text()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_nothing_is_captured_by_default(remote, upstream):
    remote.row(remote.ask("auto", "NOWHERE", key="sk-support"))
    files = [path for path in remote.folder.rglob("*") if path.is_file()]
    assert not [path for path in files if b"NOWHERE" in path.read_bytes()]


def test_collect_reads_the_capture(gateway, upstream, run, tmp_path):
    answers = [gateway.ask("auto", SHORT, dialect, key="sk-support") for dialect in DIALECTS]
    names = {captured(gateway, answer).request_id for answer in answers}
    source, out = gateway.folder / "captured" / "requests.ndjson", tmp_path / "requests.ndjson"
    run("collect", "--content-capture", source, "--out", out, "--approved-content")
    assert names <= {row.request_id for row in read_rows(out, RequestRow)}


def test_the_rate_is_the_share_that_is_captured(tmp_path):
    capture = capture_to(tmp_path / "rows", capture_rate=0.1)
    drawn = [capture.sample(progress().trace, {}, chat("auto")) for _ in range(5000)]
    assert 350 < sum(map(bool, drawn)) < 650


@pytest.mark.parametrize("call", [{"prompt": {"id": "p"}}, {"web_search_options": {}}])
def test_a_request_whose_row_would_not_be_whole_is_not_captured(tmp_path, call):
    capture = capture_to(tmp_path / "rows", capture_rate=1)
    assert capture.sample(progress().trace, {}, chat("auto"))
    assert capture.sample(progress().trace, call, chat("auto")) is None


def test_a_row_that_a_killed_worker_tore_is_cut_off(tmp_path):
    path = tmp_path / "rows"
    for name in ("r1", "r2"):
        capture = capture_to(path)
        capture.write(progress(name), None)
        capture.close()
        whole = path.read_bytes()
        path.write_bytes(whole + whole[:40])
    path.write_bytes(whole)
    assert [row.request_id for row in read_rows(path, RequestRow)] == ["r1", "r2"]


def test_a_whole_last_row_with_no_line_end_is_kept(tmp_path):
    path = tmp_path / "rows"
    for name in ("r1", "r2"):
        capture = capture_to(path)
        capture.write(progress(name), None)
        capture.close()
        path.write_bytes(path.read_bytes().rstrip())  # as an editor may save it
    assert [row.request_id for row in read_rows(path, RequestRow)] == ["r1", "r2"]


def test_another_kind_of_file_is_left_alone(tmp_path):
    (tmp_path / "notes").write_text("my notes\n")
    with pytest.raises(OSError, match="not a file of rows"):
        capture_to(tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "my notes\n"
