import hashlib
import json

import pytest

from lrp.runtime.policy import Policy
from tests.support.sidecar import LONG, SHORT, offer, route_body, version_in

CHEAP, STRONG = 0, 1


def feedback(request_id, model, **fields):
    target = {"provider": "synthetic", "model": model}
    return {"requestId": request_id, "status": 200, "selectedTarget": target, **fields}


def test_the_reply_has_the_keys_a_router_reads_and_no_more(sidecar):
    assert sidecar.route(route_body(SHORT)) == {
        "targetIndex": CHEAP,
        "fallbackIndexes": [STRONG],
        "classLabel": "lrp:cheapest-above-floor",
        "probability": 1.0,
    }


def test_no_fallback_is_an_empty_list_and_not_a_missing_key(sidecar):
    assert sidecar.route(route_body(targets=[offer("strong", 1)]))["fallbackIndexes"] == []


@pytest.mark.parametrize("prompt", [SHORT, LONG, LONG * 100], ids=["short", "long", "huge"])
def test_the_service_decides_as_the_library_does(sidecar, served_dir, prompt):
    body = route_body(prompt, detail=True)
    reply, decision = sidecar.route(body), Policy.load(served_dir).route(body)
    assert (reply["targetIndex"], reply["classLabel"]) == (decision.index, decision.label)
    assert [e["quality"] for e in reply["estimates"]] == [e.quality for e in decision.estimates]
    assert reply["signals"] == list(decision.signals)
    assert reply["bundleVersion"] == version_in(served_dir)


@pytest.mark.parametrize(
    ("name", "index", "label"),
    [
        ("07-image", 0, "lrp:image-passthrough"),
        ("08-no-request-content", 0, "lrp:no-request-content"),
        ("09-unknown-price", 1, "lrp:cheapest-above-floor"),
        ("10-unknown-targets", 0, "lrp:no-known-target"),
    ],
)
def test_sample_payloads_get_their_stated_answers(sidecar, shared, name, index, label):
    body = json.loads((shared / "contract" / "payloads" / f"{name}.json").read_text())
    reply = sidecar.route(body)
    assert (reply["targetIndex"], reply["classLabel"]) == (index, label)


def test_explain_agrees_with_route_on_every_sample_payload(sidecar, shared):
    paths = sorted((shared / "contract" / "payloads").glob("[0-9]*.json"))
    assert paths
    for path in paths:
        body = json.loads(path.read_text())
        explained = sidecar.post("/explain", body).json()
        assert sidecar.route(body).items() <= explained.items()


def test_explain_names_a_pin_and_writes_none(sidecar):
    short, long = (
        route_body(text, group="pinned", context={"conversationKey": "ck_explain"})
        for text in (SHORT, LONG)
    )
    assert sidecar.post("/explain", short).json()["targetIndex"] == CHEAP
    assert sidecar.route(long)["targetIndex"] == STRONG
    explained = sidecar.post("/explain", short).json()
    assert (explained["targetIndex"], explained["classLabel"]) == (STRONG, "lrp:pinned")


def test_anonymous_callers_do_not_share_a_pin(sidecar):
    context = {"conversationKey": "ck_nobody", "conversationKeySource": "anonymous"}
    sidecar.route(route_body(SHORT, group="pinned", context=context))
    assert sidecar.route(route_body(LONG, group="pinned", context=context))["targetIndex"] == STRONG


def test_feedback_closes_the_latency_gate_and_a_retry_counts_once(sidecar):
    body = route_body(group="quick")
    assert sidecar.route(body)["targetIndex"] == CHEAP
    slow = feedback("slow", "cheap", group="quick", latencyMs=9000)
    for _ in range(5):
        response = sidecar.post("/feedback", slow)
        assert (response.status_code, response.content) == (204, b"")
    assert sidecar.route(body)["targetIndex"] == STRONG
    # One slow call in twenty is not the 95th percentile; five would be.
    for number in range(19):
        sidecar.post("/feedback", feedback(f"r{number}", "cheap", group="quick", latencyMs=10))
    assert sidecar.route(body)["targetIndex"] == CHEAP


def test_a_tool_loop_follows_the_fallback_that_feedback_reported(sidecar):
    body = route_body(context={"conversationKey": "ck_loop"})
    assert sidecar.route(body)["targetIndex"] == CHEAP
    sidecar.post("/feedback", feedback("loop", "strong", group="chat", conversationKey="ck_loop"))
    call = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": "{}"}}
    body["request"]["raw"]["messages"] += [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "43"},
    ]
    reply = sidecar.route(body)
    assert (reply["targetIndex"], reply["classLabel"]) == (STRONG, "lrp:tool-loop")


def test_shadow_mode_reports_what_it_would_have_chosen(sidecar):
    reply = sidecar.route(route_body(LONG, group="shadow"))
    assert (reply["targetIndex"], reply["recommendedIndex"]) == (CHEAP, STRONG)


def test_health_and_readiness_need_no_secret(sidecar):
    health, ready = (
        sidecar.client.get(sidecar.admin_url + path, headers={"X-LRP-Auth": ""}).json()
        for path in ("/healthz", "/readyz")
    )
    assert health == {"status": "ok"}
    assert ready == {"ready": True, "uncertainty": "disabled"}


def test_each_listener_has_only_its_own_endpoints(sidecar):
    assert sidecar.client.post(f"{sidecar.admin_url}/route", json=route_body()).status_code == 404
    assert sidecar.client.post(f"{sidecar.url}/admin/reload").json() == {"error": "not_found"}
    assert sidecar.client.get(f"{sidecar.url}/route").status_code == 405


def test_metrics_count_decisions(sidecar, served_dir):
    cheap = hashlib.sha256(b'["synthetic","cheap"]').hexdigest()[:32]

    def read():
        return [
            sidecar.metric("lrp_route_total", label="lrp:cheapest-above-floor"),
            sidecar.metric("lrp_route_latency_seconds_bucket", le="+Inf"),
            sidecar.metric("lrp_predicted_quality_count", target=cheap),
            sidecar.metric("lrp_route_degraded_total", reason="no_request"),
            sidecar.metric("lrp_route_degraded_total", reason="undertrained"),
            sidecar.metric("lrp_errors_total", code="unknown_group"),
        ]

    before = read()
    sidecar.route(route_body())
    sidecar.route(route_body(targets=[offer("cheap", 0.1), offer("newcomer", 1)]))
    sidecar.route(route_body(request=None, text=None))
    sidecar.post("/route", route_body(group="nobody"))
    assert [now - then for now, then in zip(read(), before, strict=True)] == [2, 3, 2, 1, 1, 1]
    assert sidecar.metric("lrp_bundle_info", version=version_in(served_dir)) == 1
    assert 'lrp_drifted{group="chat"}' in sidecar.get("/metrics").text


def test_callers_cannot_add_a_series(sidecar):
    def series():
        return {line.rpartition(" ")[0] for line in sidecar.get("/metrics").text.splitlines()}

    before = series()
    for number in range(20):
        targets = [offer("cheap", 0.1, f"p{number}"), offer(f"m{number}", 1)]
        sidecar.route(route_body(targets=targets, caller={"project": f"x{number}"}))
        sidecar.post("/feedback", feedback(f"s{number}", f"m{number}", group=f"g{number}"))
    assert series() == before
