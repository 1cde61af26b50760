"""A signature covers all that decides, and nothing else."""

import shutil

import pytest

from lrp import Policy
from lrp.errors import BundleError, LrpError
from lrp.policy.config import Config, GroupConfig
from tests.support.sidecar import copy_policy

SIGNED = """\
groups:
  "*":
    unfamiliar: route
    quality_floor: 0.85
  legal:
    quality_floor: 0.95
"""
RESPELLED = """\
# Reviewed.
max_queue: 4
groups:
  legal: {quality_floor: 0.950, explore_rate: 0}
  "*": {quality_floor: 0.85, unfamiliar: Route}
"""


@pytest.fixture
def keys(run, tmp_path):
    key, trust = ("--key", tmp_path / "key", "--key-id", "ci"), ("--trust", tmp_path / "trust.json")
    run("keygen", *key, *trust)
    return key, trust


@pytest.fixture
def folder(run, policy_dir, tmp_path, keys):
    folder = copy_policy(policy_dir, tmp_path / "policy")
    (folder / "lrp.yaml").write_text(SIGNED)
    assert run("sign-bundle", folder, *keys[0]).exit_code == 0
    return folder


@pytest.fixture
def load(keys):
    return lambda path, **options: Policy.load(path, trust=keys[1][1], **options)


@pytest.mark.parametrize("required", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        pytest.param(SIGNED.replace("0.85", "0"), id="edited"),
        pytest.param(SIGNED[:-2], id="cut-in-a-number"),
        pytest.param(SIGNED.partition("  legal")[0], id="group-deleted"),
        pytest.param(SIGNED + "  other:\n", id="empty-group-added"),
        pytest.param(SIGNED + "context_windows: {strong: 1}\n", id="key-added"),
        pytest.param("", id="emptied"),
    ],
)
def test_a_change_to_what_decides_is_refused(run, folder, keys, load, text, required):
    (folder / "lrp.yaml").write_text(text)
    for path in (folder, folder / "bundle"):
        with pytest.raises(LrpError, match=r"lrp\.yaml"):
            load(path, require_signed=required)
        for command in ("validate", "verify-bundle"):
            assert run(command, path, *keys[1], *["--require-signed"] * required).exit_code == 1


def test_comments_order_spelling_and_server_settings_are_free(folder, load):
    (folder / "lrp.yaml").write_text(RESPELLED)
    policy = load(folder, require_signed=True)
    assert (policy.bundle.signed_by, policy.config.max_queue) == ("ci", 4)


def test_a_tuned_policy_is_worked_on_and_then_signed_again(run, folder, keys, load, caplog):
    assert run("tune", folder, "--floor", 0.7, *keys[1]).exit_code == 0
    assert "sign-bundle` again" in caplog.text
    assert run("eval", folder, "--synthetic", *keys[1]).exit_code == 0
    assert "changed since" in run("eval", folder, *keys[1], "--require-signed").stderr
    with pytest.raises(BundleError, match="changed since the policy was signed"):
        load(folder)
    run("sign-bundle", folder, *keys[0])
    assert load(folder, require_signed=True).config.groups["*"].quality_floor == 0.7


def test_a_deleted_configuration_fails_verification(run, folder, keys):
    (folder / "lrp.yaml").unlink()
    assert "lrp.yaml does not exist" in run("verify-bundle", folder, *keys[1]).stderr
    alone = run("verify-bundle", "--bundle", folder / "bundle", *keys[1])
    assert (alone.exit_code, "Only the bundle was checked" in alone.stderr) == (0, True)


def test_another_configuration_must_decide_alike_if_a_signature_is_required(
    folder, load, tmp_path, caplog
):
    (other := tmp_path / "other.yaml").write_text(RESPELLED)
    assert load(folder, config=other, require_signed=True).config.max_queue == 4
    other.write_text("groups: {'*': {quality_floor: 0}}")
    for config in (other, Config.parse({"groups": {"*": {}}})):
        with pytest.raises(BundleError, match="another configuration"):
            load(folder, config=config, require_signed=True)
    assert load(folder, config=other).config.groups["*"].quality_floor == 0
    assert "does not cover this configuration" in caplog.text


def test_a_bare_bundle_is_served_signed_only_with_a_signed_configuration(
    run, folder, keys, load, tmp_path
):
    bare, config = shutil.copytree(folder / "bundle", tmp_path / "v1"), folder / "lrp.yaml"
    assert "Only the bundle was signed" in run("sign-bundle", "--bundle", bare, *keys[0]).stderr
    for command in ("validate", "verify-bundle"):
        assert run(command, "--bundle", bare, *keys[1], "--require-signed").exit_code == 0
    assert load(bare, config=config).bundle.signed_by == "ci"
    with pytest.raises(BundleError, match="--config FILE"):
        load(bare, config=config, require_signed=True)
    run("sign-bundle", "--bundle", bare, "--config", config, *keys[0])
    assert load(bare, config=config, require_signed=True).bundle.signed_by == "ci"


def test_the_hash_is_a_stored_format():
    every = {name: field.default for name, field in GroupConfig.model_fields.items()}
    priced = {"input_usd_per_million": 1, "output_usd_per_million": 2.5}
    keys = {"anchor": "a/b", "prices": {"b": priced}, "gates": {"cost_vs_anchor": 0.6}}
    config = Config.parse({"groups": {"*": every | {"quality_floor": 0}}, **keys})
    assert config.sha256() == "32fb9c652f52bf4595080ae278b43b3cca8fae19b6bf7cf6b690d3532bc0013d"


def test_a_new_key_changes_no_hash_until_it_is_set_and_then_counts_as_deciding():
    class Later(Config):
        new_key: int = 3

    keys = {"groups": {"*": {"quality_floor": 0.5}}}
    assert Later.parse(keys).sha256() == Config.parse(keys).sha256()
    assert Later.parse(keys | {"new_key": 4}).sha256() != Config.parse(keys).sha256()
