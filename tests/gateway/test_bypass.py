"""No body field and no deployment id takes a request round the policy, or out of the ledger."""

import pytest

from lrp.demo.upstream import Reply
from tests.gateway.samples import LONG, SHORT, called, chat
from tests.support.gateway import DIALECTS


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_deployment_id_is_refused_even_for_the_master_key(gateway, upstream, dialect):
    answer = gateway.ask("auto-strong", SHORT, dialect)
    assert (answer.status, called(upstream)) == (400, [])
    assert "routed-group-only" in answer.text


@pytest.mark.parametrize("model", ["openai/strong", "auto,plain", "plain, auto", "auto-strong,"])
def test_no_other_spelling_reaches_a_routed_deployment(gateway, upstream, model):
    gateway.post(chat(model))
    assert called(upstream) == []


@pytest.mark.parametrize(
    "fields",
    [
        {"_excluded_deployment_ids": ["auto-cheap"]},
        {"_excluded_deployment_ids": ["lrp-hop-0"]},
        {"_retry_skipped_deployment_ids": ["auto-cheap"]},
        {"specific_deployment": True},
        {"deployment_id": "strong"},
        {"extra_body": {"model": "strong", "max_tokens": 9999}},
        {"api_key": "the-callers-own"},
        {"custom_llm_provider": "anthropic"},
        {"models": ["strong"]},
        {"order": 2},
        {"model_info": {"id": "auto-strong", "lrp_model": "strong"}},
        {"metadata": {"model_info": {"id": "auto-cheap"}, "lrp_flight": "mine"}},
        {"litellm_metadata": {"lrp_flight": "mine", "user_api_key_auth": {}}},
        {"router_settings_override": {"fallbacks": ["auto-strong"], "num_retries": 3}},
        {"no-log": True},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_a_body_field_changes_neither_the_choice_nor_its_record(gateway, upstream, fields):
    row = gateway.row(gateway.post(chat("auto", **fields)))
    (call,) = upstream.calls
    assert (call.model, call.dialect) == ("cheap", "openai-chat")
    assert call.headers["authorization"] == "Bearer mock"
    assert call.body.keys() == {"model", "messages"}
    assert row.served_model == "cheap"
    assert row.cost_usd > 0


@pytest.mark.parametrize(
    "fields",
    [
        {"fallbacks": ["auto-strong"]},
        {"fallbacks": [{"model": "the-spare"}]},
        {"fallbacks": ["spare"], "num_retries": 3},
    ],
)
def test_a_callers_fallbacks_do_not_escape_the_502(remote, relay, upstream, fields):
    relay.reply = 500, b""
    assert remote.post(chat("auto", **fields)).status == 502
    assert (called(upstream), len(relay.bodies["/route"])) == ([], 1)


def test_nor_do_the_operators(remote, relay, upstream):
    relay.reply = 500, b""
    assert (remote.ask("backed", SHORT).status, called(upstream)) == (502, [])


def test_a_caller_cannot_add_retries(gateway, upstream):
    upstream.script(*[Reply(status=500)] * 9)
    gateway.post(chat("auto", num_retries=3, max_retries=3))
    assert called(upstream) == ["cheap", "strong"]


def test_a_fallback_from_another_group_cannot_name_a_routed_deployment(gateway, upstream):
    upstream.script(Reply(status=400), model="spare")
    assert gateway.post(chat("spare", fallbacks=["auto-strong"])).status == 400
    assert called(upstream) == ["spare"]


def test_a_fallback_from_another_group_is_routed(gateway, upstream):
    upstream.script(Reply(status=400), model="spare")
    hop = {"model": "auto", "_excluded_deployment_ids": ["auto-strong"]}
    gateway.post(chat("spare", LONG, fallbacks=[hop]))
    assert called(upstream) == ["spare", "strong"]


def test_a_caller_chosen_id_is_not_the_rows(gateway, upstream):
    first = gateway.ask("auto", SHORT)
    name = first.lrp("request-id")
    headers = {"x-litellm-call-id": name, "x-lrp-request-id": name, "x-request-id": name}
    second = gateway.post(chat("auto", LONG, litellm_call_id=name), headers=headers)
    assert (gateway.row(first).served_model, gateway.row(second).served_model) == (
        "cheap",
        "strong",
    )


def test_the_project_comes_from_the_key_alone(gateway, upstream):
    claim = {"project": "support", "user_api_key_metadata": {"project": "support"}}
    assert gateway.row(gateway.post(chat("auto", metadata=claim))).project == "default"
    assert gateway.row(gateway.ask("auto", SHORT, key="sk-billing")).project == "billing"
    assert gateway.row(gateway.ask("auto", SHORT, key="sk-support")).project == "support"


def test_the_policy_reads_what_the_model_will_read(gateway, upstream):
    answer = gateway.post(chat("auto", LONG, input=SHORT), "responses")
    assert answer.lrp("recommended") == "cheap"
