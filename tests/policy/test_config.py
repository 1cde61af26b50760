import codecs

import pytest

from lrp.errors import ConfigError, LrpError, UnknownGroup
from lrp.policy.config import load_config

PLAIN = """# Café's policy
groups:
  support:
    quality_floor: 0.7
    quality_value_usd: 1e-3
    floors_by_project:
      Zürich: 0.9
      2024: 0.5
    uncertainty_abstention: yes
    exploration_projects:
    exploration_strategy: Thompson
"""


def load(tmp_path, text):
    path = tmp_path / "lrp.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(path)


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(PLAIN.encode(), id="plain"),
        pytest.param(codecs.BOM_UTF8 + PLAIN.replace("\n", "\r\n").encode(), id="notepad"),
        pytest.param(PLAIN.encode("utf-16"), id="utf-16"),
        pytest.param(("---\n\n" + PLAIN.replace("0.7", '"0.7"  ')).encode(), id="typed"),
    ],
)
def test_a_file_reads_alike_however_it_was_saved(tmp_path, saved):
    rules = load(tmp_path, saved).groups["support"]
    assert (rules.quality_floor, rules.quality_value_usd) == (0.7, 0.001)
    assert rules.exploration_strategy == "thompson"
    assert rules.floors_by_project == {"Zürich": 0.9, "2024": 0.5}
    assert (rules.uncertainty_abstention, rules.exploration_projects) == (True, [])


def test_a_file_in_a_legacy_encoding_is_refused_rather_than_guessed_at(tmp_path):
    with pytest.raises(LrpError, match=r"lrp.yaml, line 2: not UTF-8"):
        load(tmp_path, "groups:\n  Zürich: {}".encode("cp1252"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "groups: {a: {quality_flor: 0.5}}",
            "groups.a: unknown key 'quality_flor'.*'quality_floor'",
        ),
        ("groups: {a: }\ndeadline: 5", "unknown key 'deadline'.*'deadline_ms'"),
        (
            "groups: {a: {quality_floor: 80}}",
            "groups.a.quality_floor: must be less than or equal to 1",
        ),
        ("groups: {a: {quality_floor: .nan}}", "groups.a.quality_floor"),
        ("groups: {a: {quality_floor: true}}", "groups.a.quality_floor: must be a number"),
        ("groups: {a: {quality_floor: }}", "groups.a.quality_floor"),
        ("groups: {a: {min_train_rows: 50}}", "min_train_rows.*200"),
        ("groups: {a: }\ndeadline_ms: 9000", "deadline_ms.*4500"),
        ("groups: {a: }\ngates: {cost: 0.5}", "gates: unknown key 'cost'"),
        ("groups: {}", "groups"),
        ("deadline_ms: 5", "groups"),
        ("", "groups"),
        ("groups:\n\ta: {}", "line 2.*tabs"),
        ("groups:\n  a: {pin_ttl_s: 1}\n  a: {}", "line 3.*twice"),
        ("groups: " + "[" * 5000, "nested|line 1"),
    ],
)
def test_a_bad_file_names_its_key(tmp_path, text, message):
    with pytest.raises(ConfigError, match=f"lrp.yaml.*({message})"):
        load(tmp_path, text)


def test_a_password_in_the_state_url_is_never_shown(tmp_path):
    with pytest.raises(ConfigError, match="state_url") as caught:
        load(tmp_path, "groups: {a: }\nstate_url: http://:hunter2@127.0.0.1")
    assert "hunter2" not in str(caught.value)
    assert "hunter2" not in repr(load(tmp_path, "groups: {a: }\nstate_url: redis://:hunter2@[::1]"))


def test_the_star_group_serves_any_other(tmp_path):
    both = load(tmp_path, "groups: {a: , '*': }")
    assert [both.group_name(name) for name in ("a", "b")] == ["a", "*"]
    with pytest.raises(UnknownGroup, match="no group 'b'"):
        load(tmp_path, "groups: {a: }").group_name("b")
