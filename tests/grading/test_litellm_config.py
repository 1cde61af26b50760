"""A LiteLLM config as the targets file. A provider's usual address is resolved, never called."""

import json
import os

import pytest

from lrp.demo.upstream import Reply
from lrp.errors import ConfigError
from lrp.grading.targets_file import Access, endpoint_of, read_targets

LOCAL = "http://127.0.0.1:9"


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch):
    for name in [
        name for name in os.environ if name.endswith(("_API_BASE", "_BASE_URL", "_API_KEY"))
    ]:
        monkeypatch.delenv(name)


def listed(name, model, info=None, **params):
    return {"model_name": name, "litellm_params": {"model": model, **params}, "model_info": info}


def endpoints(tmp_path, *deployments, group=None, access=None, **beside):
    (tmp_path / "litellm.yaml").write_text(json.dumps({"model_list": deployments, **beside}))
    targets = read_targets(tmp_path / "litellm.yaml", group).targets
    return [endpoint_of(*item, access or Access()) for item in targets]


@pytest.mark.parametrize(
    ("model", "base", "url", "sent", "variable"),
    [
        ("gpt-4o", None, "https://api.openai.com/v1", "gpt-4o", "OPENAI_API_KEY"),
        (
            "anthropic/claude-x",
            None,
            "https://api.anthropic.com/v1",
            "claude-x",
            "ANTHROPIC_API_KEY",
        ),
        ("openrouter/a/b", None, "https://openrouter.ai/api/v1", "a/b", "OPENROUTER_API_KEY"),
        ("openai/a/b", f"{LOCAL}/v1/", f"{LOCAL}/v1", "a/b", None),
        ("anthropic/c", f"{LOCAL}/v1/messages", f"{LOCAL}/v1", "c", None),
        ("ollama_chat/qwen3:8b", LOCAL, f"{LOCAL}/v1", "qwen3:8b", None),
        ("azure/mine", LOCAL, f"{LOCAL}/openai/v1", "mine", None),
    ],
)
def test_a_deployment_has_its_address_and_only_a_key_meant_for_it(
    tmp_path, model, base, url, sent, variable
):
    [found] = endpoints(tmp_path, listed("a", model, api_base=base))
    assert (found.base_url, found.model, found.key_variable) == (url, sent, variable)


@pytest.mark.parametrize(
    ("model", "first", "second"),
    [
        ("openai/m", "OPENAI_BASE_URL", "OPENAI_API_BASE"),
        ("openai/m", "OPENAI_API_BASE", "ANTHROPIC_API_BASE"),
        ("anthropic/m", "ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"),
        ("together_ai/m", "TOGETHER_AI_API_BASE", "OPENAI_API_BASE"),
        ("fireworks_ai/m", "FIREWORKS_API_BASE", "FIREWORKS_AI_API_BASE"),
        ("mistral/m", "MISTRAL_AZURE_API_BASE", "MISTRAL_API_BASE"),
    ],
)
def test_an_address_in_the_environment_is_followed_as_litellm_follows_it(
    tmp_path, monkeypatch, model, first, second
):
    monkeypatch.setenv(first, f"{LOCAL}/v1")
    monkeypatch.setenv(second, f"{LOCAL}/other")
    assert endpoints(tmp_path, listed("a", model))[0].base_url == f"{LOCAL}/v1"


def test_a_deployments_key_does_not_follow_it_to_another_url(tmp_path):
    access = Access("direct", LOCAL)
    [found] = endpoints(tmp_path, listed("a", "openai/m", api_key="sk-secret"), access=access)
    assert (found.base_url, found.key()) == (LOCAL, "")


PLAIN = [
    listed("fast", "openai/small"),
    listed("fast", "azure/small", api_base=LOCAL),
    listed("mixed", "openai/one"),
    listed("mixed", "openai/two"),
    listed("judge", "openai/wise"),
    listed("vectors", "openai/text-embedding-3-small"),
    listed("*", "openai/*"),
]
ROUTED = [listed("auto", "openai/big", {"lrp_model": "large", "lrp_provider": "acme"})]


@pytest.mark.parametrize(
    ("deployments", "group", "names"),
    [
        (PLAIN, None, ["fast", "one", "two"]),
        (PLAIN + ROUTED, None, ["acme/large"]),
        (PLAIN + ROUTED, "mixed", ["one", "two"]),
    ],
)
def test_the_targets_are_the_group_or_the_routed_models_or_all(tmp_path, deployments, group, names):
    assert list(map(str, endpoints(tmp_path, *deployments, group=group))) == names


@pytest.mark.parametrize(
    ("deployments", "group", "message"),
    [
        ([], None, "no chat model"),
        (["gpt-4o"], None, "entry 1 needs `model_name`"),
        ([listed("a", "openai/m")], "b", "no group 'b'. It has: a"),
        ([listed("a", "bedrock/m", api_key="sk-secret")], None, "only LiteLLM itself"),
        ([listed("a", "hosted_vllm/m")], None, "needs an `api_base`"),
        ([listed("a", "openai/m", api_base="os.environ/UNSET_URL")], None, "UNSET_URL"),
    ],
)
def test_a_mistake_is_named(tmp_path, deployments, group, message):
    with pytest.raises(ConfigError, match=message) as caught:
        endpoints(tmp_path, *deployments, group=group)
    assert "sk-secret" not in str(caught.value)


def test_fanout_and_the_judge_take_models_keys_and_prices_from_it(desk, upstream, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-secret")
    upstream.key = "sk-secret"
    upstream.answer = lambda call: '{"winner": "TIE"}' if call.model == "wise" else call.model
    at = {"api_base": upstream.url, "api_key": "os.environ/MY_KEY"}
    price = {"input_cost_per_token": "1e-6", "output_cost_per_token": 2e-6}
    models = [
        listed("auto", "openai/small", {"lrp_model": "cheap"}, **at, **price),
        listed("auto", "openai/gpt-4o", {"lrp_model": "strong"}, litellm_credential_name="ours"),
        listed("judge", "openai/wise", price, **at | {"api_key": "sk-secret"}),
    ]
    (desk.folder / "models.yaml").write_text(json.dumps({"model_list": models}))
    credentials = [{"credential_name": "ours", "credential_values": at}]
    desk.targets.write_text(
        json.dumps({"include": ["models.yaml"], "credential_list": credentials})
    )
    rows = desk.fanout()
    assert {row.target.model: (row.content, row.pricing.input_per_m_usd) for row in rows} == {
        "cheap": ("small", 1),
        "strong": ("gpt-4o", 2.5),
    }
    graded = desk.judge(judge=None, targets=desk.targets)["cheap"]
    assert (graded.quality, graded.judge_model) == (1, "wise")
    assert "sk-secret" not in desk.responses.read_text() + desk.judgments.read_text() + desk.said


def test_a_judge_at_another_effort_is_asked_again(desk, upstream):
    upstream.answer = lambda call: json.dumps({"score": len(call.body["reasoning_effort"])})
    upstream.script(Reply("An answer."))
    desk.fanout(preflight=False)
    scores = []
    for effort in ("low", "high"):
        judge = listed("judge", "openai/wise", api_base=upstream.url, reasoning_effort=effort)
        desk.targets.write_text(json.dumps({"model_list": [judge]}))
        out = desk.folder / f"{effort}.jsonl"
        graded = desk.judge(judge=None, rubric=True, targets=desk.targets, out=out)
        scores.append(graded["cheap"].quality)
    assert scores == [0.3, 0.4]
