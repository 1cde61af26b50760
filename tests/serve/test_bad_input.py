import json
from contextlib import ExitStack
from select import select

import psutil
import pytest

from tests.support.sidecar import (
    TOKEN,
    Sidecar,
    answer_on,
    copy_policy,
    offer,
    route_body,
    wait_for,
)

MARKER = "zq-planted-marker"
MIB = 2**20


def dumps(**fields):
    return json.dumps(route_body(MARKER, **fields)).encode()


def with_raw(text):
    return dumps(request={"raw": "HERE"}).replace(b'"HERE"', text)


INVALID = {
    "empty": b"",
    "broken": dumps()[:-20],
    "not-an-object": b'["zq-planted-marker"]',
    "no-targets": dumps(targets=[]),
    "129-targets": dumps(targets=[offer(f"m{n}", 1) for n in range(129)]),
    "targets-mistyped": dumps(targets=MARKER),
    "group-too-long": dumps(group=MARKER * 20),
    "text-mistyped": dumps(text=[MARKER]),
    "request-mistyped": dumps(request=MARKER),
    "count-mistyped": dumps(context={"imageCount": MARKER}),
    "price-mistyped": dumps(targets=[offer("cheap", MARKER)]),
    "two-dialects": dumps(targets=[offer("cheap", 1), offer("cheap", 1, dialect=MARKER)]),
    "nan": dumps(targets=[offer("cheap", float("nan"))]),
    "lone-surrogate": json.dumps(route_body(request=None, text=f"{MARKER}\ud800")).encode(),
    "not-utf8": with_raw(b'{"input": "zq-planted-marker\xff"}'),
    "deep": with_raw(b"[" * 200_000 + b"]" * 200_000),
    "huge-integer": with_raw(b'{"input": "hi", "max_tokens": ' + b"9" * 5000 + b"}"),
}


@pytest.fixture(autouse=True)
def service_lives_and_leaks_nothing(sidecar):
    yield
    assert sidecar.route(route_body())["classLabel"] == "lrp:cheapest-above-floor"
    written = sidecar.log + sidecar.get("/metrics").text
    assert MARKER not in written
    assert TOKEN not in written
    assert "Traceback" not in written


def assert_refused(response, status, code):
    assert (response.status_code, response.json()) == (status, {"error": code})
    assert MARKER not in str(response.headers)


@pytest.mark.parametrize("name", INVALID)
def test_an_invalid_body_is_a_400(sidecar, name):
    for path in ("/route", "/explain"):
        assert_refused(sidecar.post(path, content=INVALID[name]), 400, "invalid_request")


def test_a_header_names_the_mistyped_field(sidecar):
    response = sidecar.post("/route", content=INVALID["count-mistyped"])
    assert "$.context.imageCount" in response.headers["X-LRP-Error"]


@pytest.mark.parametrize(
    "body",
    [
        {"status": 200},
        {"requestId": MARKER},
        {"requestId": MARKER, "status": MARKER},
        {"requestId": MARKER, "status": 200, "latencyMs": -1},
        {"requestId": MARKER, "status": 200, "schemaVersion": MARKER},
    ],
)
def test_invalid_feedback_is_a_400(sidecar, body):
    assert_refused(sidecar.post("/feedback", body), 400, "invalid_request")


@pytest.mark.parametrize(
    ("fields", "status", "code"),
    [
        ({"group": MARKER}, 400, "unknown_group"),
        ({"group": "demanding"}, 503, "no_trained_target"),
        ({"targets": [offer("cheap", 1, contextWindow=2)]}, 422, "no_eligible_target"),
    ],
)
def test_a_request_that_cannot_be_routed_says_why(sidecar, fields, status, code):
    assert_refused(sidecar.post("/route", content=dumps(**fields)), status, code)


@pytest.mark.parametrize("path", ["/route", "/feedback", "/explain", "/admin/reload"])
@pytest.mark.parametrize("token", [None, "", MARKER, TOKEN[:-1], TOKEN + "x", b"\xff\xfe"])
def test_without_the_secret_the_answer_is_a_bare_401(sidecar, path, token):
    base = sidecar.admin_url if path.startswith("/admin") else sidecar.url
    request = sidecar.client.build_request(
        "POST", base + path, content=dumps(), headers={"X-LRP-Auth": token or ""}
    )
    if token is None:
        del request.headers["X-LRP-Auth"]
    response = sidecar.client.send(request)
    assert (response.status_code, response.content) == (401, b"")


def test_an_oversize_body_is_refused_before_it_is_sent(sidecar):
    with sidecar.begin(2**40) as connection:
        assert answer_on(connection) == (413, {"error": "body_too_large"})


def test_an_oversize_body_of_unstated_length_is_refused(sidecar):
    chunks = (b" " * MIB for _ in range(9))
    assert_refused(sidecar.post("/route", content=chunks), 413, "body_too_large")
    assert_refused(sidecar.post("/feedback", content=b" " * MIB), 413, "body_too_large")


def test_a_body_of_millions_of_values_is_refused_unparsed(sidecar):
    process = psutil.Process(sidecar.process.pid)
    before = process.memory_info().rss
    body = with_raw(b'{"messages":[' + b"[]," * (2 * MIB) + b"[]]}")
    assert_refused(sidecar.post("/route", content=body), 413, "body_too_large")
    assert process.memory_info().rss - before < 64 * MIB


def test_punctuation_inside_a_prompt_is_not_counted_as_values(sidecar):
    prompt = '{"a":[1,"\\\\",2]},' * 200_000
    assert sidecar.post("/route", route_body(request={"raw": {"input": prompt}})).is_success


def test_large_bodies_past_the_cap_are_refused_while_small_ones_are_served(sidecar):
    with ExitStack() as stack:
        uploads = [stack.enter_context(sidecar.begin(7 * MIB, b" " * 5 * MIB)) for _ in range(2)]
        refused = select(uploads, [], [], 60)[0][0]
        assert answer_on(refused) == (429, {"error": "overloaded"})
        assert sidecar.post("/route", route_body()).is_success
    wait_for(lambda: sidecar.post("/route", route_body(padding=" " * 7 * MIB)).is_success)


def test_endless_headers_end_the_connection(sidecar):
    with sidecar.connect() as connection, pytest.raises(ConnectionError):
        connection.sendall(b"POST /route HTTP/1.1\r\nX-Filler: ")
        for _ in range(64):
            connection.sendall(b"x" * MIB)


def test_a_caller_that_hangs_up_midway_leaves_no_trace(sidecar):
    sidecar.begin(1000, MARKER.encode()).close()
    assert sidecar.metric("lrp_errors_total", code="internal_error") == 0


def test_a_stalled_body_is_a_408(policy_dir, tmp_path, config):
    folder = copy_policy(policy_dir, tmp_path / "policy", config | {"body_timeout_ms": 100})
    with Sidecar(folder) as impatient, impatient.begin(1000, b'{"group"') as connection:
        assert answer_on(connection) == (408, {"error": "body_timeout"})
        assert connection.recv(1) == b""
