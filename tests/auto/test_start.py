"""What `lrp auto` makes of its flags and of a LiteLLM config, and what stops its start."""

import socket

import pytest

from lrp.core.prices import Price
from lrp.errors import ConfigError
from lrp.lifecycle.auto.models import choose_models
from tests.auto.world import KEY, deployment, write_config, write_grader
from tests.support.gateway import free_port

LOCAL = "http://127.0.0.1:9/v1"


def names(group):
    return [str(model.target) for model in group.models]


def test_a_configs_groups_with_several_chat_models_are_learned_and_the_rest_is_kept(tmp_path):
    listed = [
        deployment("chat", "cheap", LOCAL, order=2),
        deployment("chat", "strong", LOCAL, order=1),
        deployment("chat", "strong", "http://127.0.0.1:10/v1", order=1),
        deployment("alone", "strong", LOCAL),
        deployment("alone", "strong", "http://127.0.0.1:10/v1"),
        deployment("efforts", "strong", LOCAL, reasoning_effort="high"),
        deployment("efforts", "strong", LOCAL, reasoning_effort="low"),
        {"model_name": "speech", "litellm_params": {"model": "openai/tts-1"}},
        {"model_name": "speech", "litellm_params": {"model": "openai/tts-1-hd"}},
        deployment("judge", "wise", LOCAL),
    ]
    beside = {"guardrails": [{"guardrail_name": "mask"}], "router_settings": {"num_retries": 1}}
    path = write_config(tmp_path, *listed, **beside)
    before = path.read_bytes()

    chosen = choose_models(path, None, (), None)

    assert {group.name: names(group) for group in chosen.groups} == {
        "chat": ["strong", "cheap"],
        "efforts": ["strong (high)", "strong (low)"],
    }
    assert chosen.judge.price == Price(5, 5)
    served = chosen.config.pop("model_list")
    assert [d["litellm_params"] for d in served] == [d["litellm_params"] for d in listed]
    assert [d["model_name"] for d in served if "model_info" in d] == 3 * ["chat"] + 2 * ["efforts"]
    assert (chosen.config, path.read_bytes()) == (beside, before)


def test_a_groups_anchor_may_be_its_judge(tmp_path):
    listed = [deployment("strong", model, LOCAL) for model in ("strong", "cheap")]
    chosen = choose_models(write_config(tmp_path, *listed), None, (), "strong")
    assert (names(chosen.groups[0]), chosen.judge.price) == (["strong", "cheap"], Price(10, 10))


def test_the_model_flags_may_name_a_configs_groups(tmp_path):
    listed = [deployment(name, name, LOCAL) for name in ("cheap", "strong", "wise")]
    chosen = choose_models(write_config(tmp_path, *listed), "strong", ["cheap"], "wise")

    assert [(group.name, names(group)) for group in chosen.groups] == [
        ("strong", ["strong", "cheap"])
    ]
    assert chosen.config["model_list"][0] == listed[0]


def test_the_gateway_and_the_mirrors_get_one_address_and_one_price(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", LOCAL)
    monkeypatch.setenv("OPENAI_API_BASE", "http://127.0.0.1:10/v1")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    (prices := tmp_path / "prices.csv").write_text(
        "model,input_usd_per_million,output_usd_per_million\nlocal,0,0\ngpt-4o,1,2\n"
    )

    chosen = choose_models(
        None, "openai/gpt-4o", ["gpt-4o-mini", "local"], "gpt-4.1", prices=prices
    )

    [group], served = chosen.groups, [d["litellm_params"] for d in chosen.config["model_list"]]
    assert (group.name, names(group)) == ("gpt-4o", ["gpt-4o", "gpt-4o-mini", "local"])
    assert {model.url for model in (*group.models, chosen.judge)} == {LOCAL}
    assert {params["api_base"] for params in served} == {"os.environ/OPENAI_BASE_URL"}
    assert [model.price.output for model in group.models] == [2, 0.6, 0]
    assert served[0]["output_cost_per_token"] == 2e-6
    assert chosen.caller_keys == ("OPENAI_API_KEY",)


FLAGS = {"--anchor": "gpt-4o", "--candidate": "gpt-4o-mini", "--judge": "gpt-4.1"}


@pytest.mark.parametrize(
    ("flags", "variables", "said"),
    [
        pytest.param({"--approved-content": None}, {}, "add --approved-content", id="no-consent"),
        pytest.param({"--daily-budget-usd": None}, {}, "--daily-budget-usd", id="no-budget"),
        pytest.param({"--daily-budget-usd": "nan"}, {}, "--daily-budget-usd", id="nan-budget"),
        pytest.param({"--sample-rate": 5}, {}, "--sample-rate", id="percent"),
        pytest.param({}, {"OPENAI_API_KEY": ""}, "Set OPENAI_API_KEY", id="no-key"),
        pytest.param({"--candidate": "openai/mine"}, {}, "No price is known", id="no-price"),
        pytest.param({"--candidate": None}, {}, "--candidate", id="no-candidate"),
        pytest.param({"--candidate": "openai/gpt-4o"}, {}, "nothing to learn", id="same-model"),
        pytest.param({"--candidate": "bedrock/x"}, {}, "litellm_proxy/NAME", id="no-mirror"),
        pytest.param({"--judge": None}, {}, "--grader FILE.py", id="no-grades"),
        pytest.param({"--grader": "{grader}r"}, {}, "has no function grader", id="bad-grader"),
        pytest.param({"--webhook": "hooks"}, {}, "--webhook", id="bad-webhook"),
        pytest.param({"--max-body-mib": 0}, {}, "--max-body-mib", id="gateways-own-check"),
        pytest.param({"--ledger": "mysql://x/y"}, {}, "PostgreSQL", id="bad-ledger"),
        pytest.param({}, {"OPENAI_BASE_URL": "http://127.0.0.1:{port}"}, "own", id="loop"),
    ],
)
def test_what_is_wrong_stops_the_start_and_leaves_nothing(
    run, folder, tmp_path, monkeypatch, flags, variables, said
):
    known = {"port": free_port(), "grader": write_grader(tmp_path)}
    for name, value in ({"OPENAI_BASE_URL": LOCAL, "OPENAI_API_KEY": KEY} | variables).items():
        monkeypatch.setenv(name, value.format(**known))
    flags = FLAGS | {"--daily-budget-usd": 5, "--approved-content": "", "--port": "{port}"} | flags
    given = {flag: str(value).format(**known) for flag, value in flags.items() if value is not None}

    result = run("auto", folder.path, *(word for pair in given.items() for word in pair if word))

    assert result.exit_code
    assert said in result.stderr
    assert KEY not in result.stderr
    assert not folder.path.exists()


def test_a_port_in_use_stops_the_start(run, folder, tmp_path):
    config = write_config(tmp_path, *(deployment("chat", m, LOCAL) for m in ("strong", "cheap")))
    flags = ["--config", config, "--judge", "strong", "--daily-budget-usd", 5, "--approved-content"]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run("auto", folder.path, *flags, "--port", taken.getsockname()[1])
    assert "Change --host or --port" in result.stderr


def test_a_default_address_that_mirrors_would_miss_is_refused(tmp_path):
    listed = [deployment("chat", model, None) for model in ("strong", "cheap")]
    path = write_config(tmp_path, *listed, litellm_settings={"api_base": LOCAL})
    with pytest.raises(ConfigError, match="its own api_base"):
        choose_models(path, None, (), None, judged=False)


@pytest.mark.parametrize("command", ["pause", "resume", "approve", "purge"])
def test_a_command_on_a_folder_that_is_no_site_makes_none(run, folder, command):
    assert "is not a site" in run(command, folder.path).stderr
    assert not folder.path.exists()
