"""`lrp gateway init`, read back with the YAML parser that LiteLLM uses."""

import stat

import pytest
import yaml

from lrp.core.price_formats import from_litellm
from lrp.core.prices import Price, PriceTier
from lrp.core.targets import Target
from lrp.gateway.launch import prepare
from lrp.gateway.scaffold import _new_deployment
from lrp.gateway.settings import GatewaySettings
from tests.support.gateway import free_port

EXISTING = """\
# Owned by the platform team.
model_list:
  - model_name: small  # two regions
    litellm_params: &east {model: azure/cheap, api_base: "https://e.invalid", api_key: k, order: 2}
    model_info: {id: east, max_input_tokens: 8000, access_groups: [interns]}
  - model_name: small
    litellm_params: {<<: *east, api_base: "https://west.invalid"}
  - model_name: strong
    litellm_params: {model: openai/some-alias, api_key: k, input_cost_per_token: 1.0e-06}
litellm_settings:
  drop_params: yes
"""


def test_a_new_config_has_the_anchor_first_and_passes_the_start_checks(run, policy_dir, tmp_path):
    path = tmp_path / "litellm.yaml"
    finished = run("gateway", "init", policy_dir, "--out", path)
    assert "Set SYNTHETIC_API_BASE and SYNTHETIC_API_KEY" in finished.stderr
    strong, cheap = yaml.safe_load(path.read_text())["model_list"]
    assert (strong["model_name"], strong["model_info"]) == ("auto", {"lrp_model": "strong"})
    assert cheap["litellm_params"]["input_cost_per_token"] == pytest.approx(1e-7)
    environ = dict.fromkeys(["SYNTHETIC_API_BASE", "SYNTHETIC_API_KEY", "LITELLM_MASTER_KEY"], "x")
    settings = GatewaySettings(policy=(str(policy_dir),), ledger=str(tmp_path / "ledger.db"))
    assert str(path) in prepare(path, settings, port=free_port(), environ=environ).command


def test_an_existing_config_keeps_its_groups_and_lends_its_deployments(run, policy_dir, tmp_path):
    path = tmp_path / "litellm.yaml"
    path.write_text(EXISTING)
    path.chmod(0o600)
    assert run("gateway", "init", policy_dir, "--from", path, "--out", path).exit_code == 0
    before, after = yaml.safe_load(EXISTING), yaml.safe_load(path.read_text())
    added = after["model_list"][3:]
    assert after == before | {"model_list": before["model_list"] + added}
    assert [each["model_info"] for each in added] == [
        {"lrp_model": "strong"},
        {"max_input_tokens": 8000, "lrp_model": "cheap"},
        {"lrp_model": "cheap"},
    ]
    assert added[0]["litellm_params"] == before["model_list"][2]["litellm_params"]
    west = {"model": "azure/cheap", "api_base": "https://west.invalid", "api_key": "k"}
    assert added[2]["litellm_params"] == west
    assert "# Owned by the platform team." in path.read_text()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize("mode", [0o600, 0o640], ids=oct)
def test_copied_keys_stay_as_private_as_the_file_they_came_from(run, policy_dir, tmp_path, mode):
    base, keys, out = (tmp_path / name for name in ("base.yaml", "keys.yaml", "out.yaml"))
    base.write_text("include: [keys.yaml]\n")
    keys.write_text(EXISTING)
    keys.chmod(mode)
    assert run("gateway", "init", policy_dir, "--from", base, "--out", out).exit_code == 0
    assert ("api_key: k" in out.read_text(), stat.S_IMODE(out.stat().st_mode)) == (True, mode)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--out", "litellm.yaml"], "litellm.yaml exists"),
        (["--from", "litellm.yaml", "--group", "small"], "has a group 'small' already"),
    ],
)
def test_nothing_is_overwritten(run, policy_dir, tmp_path, monkeypatch, flags, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "litellm.yaml").write_text(EXISTING)
    assert cause in run("gateway", "init", "--policy", policy_dir, *flags).stderr
    assert (tmp_path / "litellm.yaml").read_text() == EXISTING


@pytest.mark.parametrize(
    ("target", "model", "key"),
    [
        (Target("", "gpt-4o-mini"), "openai/gpt-4o-mini", "OPENAI"),
        (Target("anthropic", "claude-sonnet-4-5"), "anthropic/claude-sonnet-4-5", "ANTHROPIC"),
        (Target("openrouter", "openai/gpt-4o"), "openrouter/openai/gpt-4o", "OPENROUTER"),
    ],
)
def test_a_model_that_litellm_knows_needs_only_its_key(target, model, key):
    (deployment,), note = _new_deployment(target, Price())
    assert deployment["litellm_params"] == {"model": model, "api_key": f"os.environ/{key}_API_KEY"}
    assert note is None


def test_a_model_that_litellm_lacks_is_given_its_whole_price():
    price = Price(2, 10, 0.2, 2.5, 4, (PriceTier(4500, Price(4, 15, 0.4, 5, 8)),))
    (deployment,), _ = _new_deployment(Target("acme", "house-model"), price)
    assert from_litellm(deployment["model_info"] | deployment["litellm_params"]) == price
    assert not any("4500" in key for key in deployment["litellm_params"])
