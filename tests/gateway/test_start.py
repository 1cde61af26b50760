"""What stops a start, with its cause, before LiteLLM is even imported."""

import shutil
import socket

import pytest

from lrp.errors import ConfigError
from lrp.gateway.deployments import rules_of
from lrp.gateway.launch import prepare
from lrp.gateway.settings import GatewaySettings
from tests.support.gateway import deployment, free_port, pair, write_config

URL = "http://127.0.0.1:9/v1"
GOOD = {"model_list": pair("auto", URL)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setenv("LITELLM_MASTER_KEY", "sk-the-secret")
    monkeypatch.setattr("os.execve", lambda *_: None)
    return tmp_path


@pytest.fixture
def start(run, folder, policy_dir):
    def start(*flags, config=GOOD, policy=policy_dir):
        write_config(folder / "litellm.yaml", config)
        source = ["--policy", policy] if policy else []
        return run("gateway", "--port", free_port(), *source, *flags)

    return start


def refusal(finished):
    assert finished.exit_code == 1
    assert "secret" not in finished.stderr
    return finished.stderr


def with_group(*deployments):
    return {"model_list": list(deployments)}


def test_the_defaults_are_loopback_shadow_and_no_telemetry(folder, policy_dir):
    write_config(folder / "litellm.yaml", GOOD)
    settings = GatewaySettings.read({}, policy=str(policy_dir))
    launch = prepare(folder / "litellm.yaml", settings, port=free_port())
    assert launch.command[launch.command.index("--host") + 1] == "127.0.0.1"
    assert launch.environment["LITELLM_TELEMETRY_DISABLED"] == "true"
    assert GatewaySettings.read(launch.environment) == settings
    assert (settings.mode, settings.on_error, settings.capture) == ("shadow", "fail_closed", "")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (with_group(deployment("auto", "gpt-9", URL)), "matches no deployment of the group 'auto'"),
        (with_group(deployment("auto", "cheap", URL, lrp_model=None)), "No deployment is routed"),
        (
            with_group(*pair("auto", URL), deployment("auto", "other", URL, lrp_model=None)),
            "openai/other has no model_info.lrp_model",
        ),
        (with_group(*pair("auto", URL, lrp_modle="x")), "did you mean lrp_mode"),
        (with_group(*pair("auto", URL, lrp_mode="on")), "one of baseline, shadow, enforce"),
        (with_group(*pair("auto", URL, params={"lrp_model": "x"})), "belongs under `model_info`"),
        (with_group(*pair("auto", URL, params={"api_key": "os.environ/NO_KEY"})), "Set NO_KEY"),
        (
            with_group(*pair("auto", URL, max_input_tokens="8k")),
            "max_input_tokens must be a number",
        ),
        (with_group({"model_name": "auto"}), "entry 1 needs"),
        ({"model_list": {"model_name": "auto"}}, "must be a list"),
        (["sk-the-secret"], "is not a LiteLLM config"),
        (GOOD | {"include": ["more.yaml"]}, "more.yaml does not exist"),
        (
            GOOD | {"router_settings": {"routing_strategy": "usage-based-routing"}},
            "no routing hook",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_config_that_cannot_be_routed_stops_the_start(start, config, cause):
    assert cause in refusal(start(config=config))


def test_a_missing_key_stops_the_start(start, monkeypatch):
    monkeypatch.delenv("LITELLM_MASTER_KEY")
    assert "Set LITELLM_MASTER_KEY" in refusal(start())


PRIVATE = with_group(*pair("auto", "os.environ/PRIVATE_BASE"))


def resolved(folder, policy_dir, config, **variables):
    """Return the environment in which LiteLLM would be started."""
    write_config(folder / "litellm.yaml", config)
    settings = GatewaySettings(policy=(str(policy_dir),))
    environ = {"LITELLM_MASTER_KEY": "sk-the-secret", **variables}
    return prepare(folder / "litellm.yaml", settings, port=free_port(), environ=environ).environment


@pytest.mark.parametrize(
    "switch", [{"LITELLM_MODE": "PRODUCTION"}, {"PYTHON_DOTENV_DISABLED": "1"}]
)
def test_a_dotenv_file_counts_only_where_litellm_would_read_it(folder, policy_dir, switch):
    (folder / ".env").write_text(f"PRIVATE_BASE={URL}\n")
    assert resolved(folder, policy_dir, PRIVATE)["PRIVATE_BASE"] == URL
    with pytest.raises(ConfigError, match=r"Set PRIVATE_BASE.*reads no \.env file"):
        resolved(folder, policy_dir, PRIVATE, **switch)


def test_an_address_that_no_config_refers_to_is_not_lost_in_an_unread_dotenv(folder, policy_dir):
    (folder / ".env").write_text(f"OPENAI_API_BASE={URL}\n")
    implicit = with_group(*pair("auto", None))
    assert resolved(folder, policy_dir, implicit)["OPENAI_API_BASE"] == URL
    assert resolved(folder, policy_dir, GOOD, LITELLM_MODE="PRODUCTION")
    with pytest.raises(ConfigError, match="OPENAI_API_BASE stands only in"):
        resolved(folder, policy_dir, implicit, LITELLM_MODE="PRODUCTION")


def test_the_configs_own_variables_are_set_before_litellm_reads_them(folder, policy_dir):
    config = PRIVATE | {"environment_variables": {"PRIVATE_BASE": "os.environ/OTHER"}}
    assert resolved(folder, policy_dir, config, OTHER=URL)["PRIVATE_BASE"] == URL
    with pytest.raises(ConfigError, match="Set PRIVATE_BASE"):
        resolved(folder, policy_dir, config)


@pytest.mark.parametrize(
    "config",
    [
        pytest.param(
            with_group(*pair("auto", None, params={"litellm_credential_name": "ours"}))
            | {
                "credential_list": [
                    {
                        "credential_name": "ours",
                        "credential_values": {"api_base": "os.environ/PRIVATE_BASE"},
                    }
                ]
            },
            id="named-credential",
        ),
        pytest.param(
            with_group(
                *pair("auto", URL),
                deployment("spare", "spare", "os.environ/PRIVATE_BASE", lrp_model=None),
            )
            | {"router_settings": {"fallbacks": [{"auto": ["spare"]}]}},
            id="fallback",
        ),
    ],
)
def test_every_address_that_a_routed_request_can_reach_is_checked(start, config):
    assert "Set PRIVATE_BASE" in refusal(start(config=config))


def test_the_variables_of_other_groups_are_left_to_litellm(start):
    other = deployment("other", "other", "os.environ/PRIVATE_BASE", lrp_model=None)
    assert start(config=with_group(*pair("auto", URL), other)).exit_code == 0


@pytest.mark.parametrize(
    ("policies", "cause"),
    [
        (["{}", "{}"], "as the policy of every group"),
        (["auto={}", "auto={}", "{}"], "as the policy of the group 'auto'"),
        (["auto={}"], "'code' has no policy"),
        (["{}", "cod={}"], "'cod', which the config does not route"),
        (["auto="], "must be DIR or GROUP=DIR"),
    ],
)
def test_each_routed_group_needs_exactly_one_policy(start, policy_dir, policies, cause):
    flags = [part for each in policies for part in ("--policy", each.format(policy_dir))]
    config = with_group(*pair("auto", URL), *pair("code", URL))
    assert cause in refusal(start(*flags, config=config, policy=None))


@pytest.mark.parametrize(
    ("variable", "expected"),
    [
        ("all, code=other", ("all", "code=other")),
        ("v1,floor=0.9", ("v1,floor=0.9",)),
        ('["code=v1,floor=0.9", "all"]', ("code=v1,floor=0.9", "all")),
    ],
)
def test_the_variable_takes_a_list_and_odd_folders(folder, variable, expected):
    (folder / "v1,floor=0.9").mkdir()
    settings = GatewaySettings.read({"LRP_POLICY": variable})
    assert settings.policy == expected
    assert GatewaySettings.read(settings.variables()) == settings


def test_an_unreachable_ledger_stops_the_start(start):
    url = f"postgresql://lrp:the-secret@127.0.0.1:{free_port()}/ledger"
    assert "Cannot use the ledger" in refusal(start("--ledger", url))


def test_a_port_in_use_stops_the_start(start):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in refusal(start("--port", taken.getsockname()[1]))


def test_an_unsigned_bundle_stops_the_start_on_request(start):
    assert "sign" in refusal(start("--require-signed"))


def test_included_files_count(start, folder):
    write_config(folder / "models.yaml", GOOD | {"include": ["litellm.yaml"]})
    assert start(config={"include": ["models.yaml"]}).exit_code == 0


def test_a_policy_with_no_rules_for_a_group_stops_the_start(start, folder, policy_dir):
    policy = shutil.copytree(policy_dir, folder / "policy")
    write_config(policy / "lrp.yaml", {"groups": {"chat": {}}})
    assert "no rules for the group 'auto'" in refusal(start(policy=policy))


def test_workers_may_not_keep_pins_apart(start, folder, policy_dir):
    policy = shutil.copytree(policy_dir, folder / "policy")
    write_config(policy / "lrp.yaml", {"groups": {"*": {"pin_ttl_s": 60}}})
    assert start(policy=policy).exit_code == 0
    assert "state_url" in refusal(start("--workers", 2, policy=policy))


def test_capture_is_refused_where_a_guardrail_masks_only_logs(start):
    guardrail = {"guardrail_name": "pii", "litellm_params": {"mode": "logging_only"}}
    flags = "--capture", "rows.ndjson", "--capture-project", "default"
    assert "'pii' masks only" in refusal(start(*flags, config=GOOD | {"guardrails": [guardrail]}))


def test_a_remote_policy_needs_its_token(start, monkeypatch):
    monkeypatch.delenv("LRP_POLICY_AUTH_HEADER", raising=False)
    finished = start("--policy-url", "http://127.0.0.1:9", policy=None)
    assert "Set LRP_POLICY_AUTH_HEADER" in refusal(finished)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({}, "No policy is set"),
        ({"LRP_POLICY": "p", "LRP_MODE": "on"}, r"--mode \(LRP_MODE\) must be shadow, enforce or"),
        ({"LRP_POLICY": "p", "LRP_POLICY_URL": "http://localhost"}, "not both"),
        ({"LRP_POLICY": "p", "LRP_CAPTURE": "rows"}, "Capture is per project"),
        ({"LRP_POLICY": "p", "LRP_CAPTURE_PROJECT": "web"}, "Name the file"),
        ({"LRP_POLICY": "p", "LRP_CAPTURE_RATE": "10"}, "at most 1"),
        ({"LRP_POLICY_URL": "localhost:18093"}, "must be like"),
        ({"LRP_POLICY_URL": "http://localhost", "LRP_POLICY_TIMEOUT_MS": "5001"}, "1 to 5000"),
        ({"LRP_POLICY_URL": "http://localhost", "LRP_REQUIRE_SIGNED": "true"}, "to `lrp serve`"),
        ({"LRP_POLICY_URL": "https://policy.invalid"}, "not listed in --allow-host"),
        ({"LRP_POLICY_URL": "http://policy.invalid", "LRP_ALLOW_HOST": "policy.invalid"}, "https"),
    ],
)
def test_settings_that_cannot_work_are_named(variables, cause):
    with pytest.raises(ConfigError, match=cause):
        GatewaySettings.read(variables)


def test_a_listed_host_is_allowed():
    variables = {
        "LRP_POLICY_URL": "https://b.invalid/route",
        "LRP_ALLOW_HOST": "a.invalid, B.invalid",
    }
    assert GatewaySettings.read(variables).policy_url == "https://b.invalid/route"


@pytest.mark.parametrize(
    ("flag", "group", "expected"),
    [
        ("enforce", None, "enforce"),
        ("enforce", "shadow", "shadow"),
        ("shadow", "enforce", "shadow"),
    ],
)
def test_a_group_can_hold_back_but_not_go_further(flag, group, expected):
    assert rules_of(pair("auto", URL, lrp_mode=group), GatewaySettings(mode=flag)).mode == expected
