"""A signed policy, and a store with two releases of it, as version 0.1.0 wrote them."""

import shutil
from pathlib import Path

import pytest

from lrp import Policy
from lrp.errors import BundleError

TRUST = "--trust", "trust.json"


@pytest.fixture(autouse=True)
def _unpacked(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parent / "stores" / "0.1.0.zip", tmp_path)
    monkeypatch.chdir(tmp_path)


def load(**options):
    return Policy.load("store", trust="trust.json", **options)


def live_config():
    return Path("store", Path("store/current").read_text().strip(), "lrp.yaml")


def test_it_serves_with_its_own_settings_and_rolls_back(run):
    policy = load()
    assert (policy.bundle.signed_by, policy.config.max_queue) == ("first", 7)
    assert policy.config.state_url == "redis://:example@127.0.0.1:1/0"
    assert run("rollback", "store", *TRUST).exit_code == 0
    assert load().config.state_url is None


def test_its_releases_are_checked():
    live_config().write_text("groups: {'*': {quality_floor: 0}}")
    with pytest.raises(BundleError, match="has changed since it was approved"):
        load()


def test_server_settings_may_be_added_to_a_file_that_was_hashed_whole(run):
    run("rollback", "store", *TRUST)
    with live_config().open("a") as file:
        file.write("max_queue: 3\ncompute:\n  device: cpu\n")
    assert load().config.max_queue == 3
    with live_config().open("a") as file:
        file.write("max_pins: 5\rcontext_windows: {strong: 1}\n")
    with pytest.raises(BundleError, match="has changed since it was approved"):
        load()


def test_a_required_signature_must_be_made_again(run):
    with pytest.raises(BundleError, match="sign it again"):
        load(require_signed=True)
    key = "--key", "key", "--key-id", "second"
    run("keygen", *key, *TRUST)
    assert run("sign-bundle", "store", *key).exit_code == 0
    assert load(require_signed=True).bundle.signed_by == "second"


def test_its_report_still_promotes_and_the_new_release_has_no_password(run):
    assert run("promote", "policy", "--to", "store", *TRUST).exit_code == 0
    assert "example" not in live_config().read_text() + Path("store/server.yaml").read_text()
    assert load().config.max_queue == 7
    assert run("promote", "store", "--to", "second", *TRUST).exit_code == 0
