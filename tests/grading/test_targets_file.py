"""Reading the targets file. Nothing here makes a call."""

import pytest

from lrp.errors import ConfigError
from lrp.grading.targets_file import Access, endpoint_of, read_targets

LOCAL = "http://127.0.0.1:9/v1"


def endpoints(tmp_path, text, access=None):
    (tmp_path / "targets.yaml").write_text(text)
    listed = read_targets(tmp_path / "targets.yaml").targets
    return [endpoint_of(*item, access or Access(base_url=LOCAL)) for item in listed]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no targets"),
        ("targets: []", "lists no targets"),
        ("- gpt-4o", "target 1: Expected `object`"),
        ("- provider: a", "target 1: Missing required field `model`"),
        ("- {model: a, modle_ref: b}", "Did you mean `model_ref`"),
        ("- {model: a, api_key: sk-secret}", "Did you mean `api_key_env`"),
        ("- {model: a, api_key_env: sk-secret}", "not the key"),
        ("- {model: a}\n- {model: a}", "target 2: a is listed twice"),
        ("- {model: a, input_usd_per_million: 1}", "set both"),
        ("- {model: a, input_usd_per_million: -1}", "field input_usd_per_million"),
        ("- {model: a, input_usd_per_million: .nan}", "field input_usd_per_million"),
        ("- {model: a, dialect: gemini}", "field dialect"),
        ("- {model: a, base_url: 'localhost:8000'}", "not a URL"),
        ("- {model: a, base_url: 'http://gpu.invalid/v1'}", "unencrypted"),
        ("- {model: a, base_url: 'https://me:sk-secret@api.invalid'}", "keys come from"),
        ("- {model: a, router_group: g}", "this target alone"),
        ("- {model: a, router_group: g, router_targets: [{model: a}, {model: b}]}", "alone"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message) as caught:
        endpoints(tmp_path, text)
    assert "sk-secret" not in str(caught.value)


def test_there_is_no_default_destination(tmp_path):
    with pytest.raises(ConfigError, match="no URL"):
        endpoints(tmp_path, "- {provider: openrouter, model: a}", Access())


@pytest.mark.parametrize(
    ("url", "variable", "dialect", "cap_field"),
    [
        ("https://api.openai.com/v1", "OPENAI_API_KEY", None, "max_completion_tokens"),
        ("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", "anthropic", "max_tokens"),
        ("https://api.openai.com.invalid/v1", None, None, "max_tokens"),
        ("http://localhost:11434/v1", None, None, "max_tokens"),
    ],
)
def test_a_providers_own_host_has_its_usual_settings(tmp_path, url, variable, dialect, cap_field):
    [found] = endpoints(tmp_path, f"- {{model: a, base_url: '{url}'}}")
    assert (found.key_variable, found.dialect) == (variable, dialect)
    assert found.output_token_field == cap_field


def test_a_named_key_never_goes_to_a_default_host():
    with pytest.raises(ConfigError, match="--base-url or --via"):
        Access(api_key_env="MY_KEY")
