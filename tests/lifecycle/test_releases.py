"""What a release holds, and how it is checked when it is loaded."""

import shutil

import pytest

from lrp import Policy
from lrp.core.passwords import with_password, without_password
from lrp.errors import LrpError
from lrp.lifecycle.promote import promote, rollback
from lrp.policy.source import load_policy, locate
from lrp.runtime.shared_state import open_state
from tests.support.redis_server import RedisServer

SECRET = "s3cr3t-word"
URL = "redis://127.0.0.1:1/0"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def with_keys(good, copy_of):
    def copy(text, name="copy"):
        with ((folder := copy_of(good, name)) / "lrp.yaml").open("a") as file:
            file.write(text)
        return folder

    return copy


def served(path, **changes):
    return load_policy(locate(path)._replace(**changes))[1]


DAMAGES = {
    "edited": lambda path: path.write_text(path.read_text().replace("floor: 0.8", "floor: 0.1")),
    "cut-short": lambda path: path.write_text(path.read_text().partition("    ")[0]),
    "emptied": lambda path: path.write_text(""),
    "no-record": lambda path: path.with_name("promotion.json").unlink(),
}


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_a_damaged_release_is_neither_loaded_nor_signed(run, good, store, tmp_path, damage):
    release = store / promote(good, store).release
    damage(release / "lrp.yaml")
    (link := tmp_path / "live").symlink_to(release)
    for path in (store, release, release / "bundle", link):
        with pytest.raises(LrpError, match=r"lrp\.yaml|promotion\.json"):
            Policy.load(path)
    key = "--key", tmp_path / "key", "--key-id", "ci"
    run("keygen", *key, "--trust", tmp_path / "trust.json")
    assert [run(*words, store).exit_code for words in (["sign-bundle", *key], ["eval"])] == [1, 1]


def test_a_release_with_another_whole_bundle_is_refused(good, other, store):
    bundle = store / promote(good, store).release / "bundle"
    shutil.rmtree(bundle)
    shutil.copytree(other / "bundle", bundle)
    with pytest.raises(LrpError, match="has changed since it was approved"):
        Policy.load(store, config=good / "lrp.yaml")


def test_a_copy_of_a_release_is_an_ordinary_folder(run, good, store, copy_of):
    folder = copy_of(store / promote(good, store).release)
    assert run("tune", folder, "--floor", 0.7).exit_code == 0
    assert served(folder).groups["*"].quality_floor == 0.7


def test_server_settings_need_no_new_report_and_make_no_new_release(good, with_keys, store):
    release = promote(good, store).release
    verdict = promote(with_keys("max_queue: 7\ncompute: {strict_device: true}\n"), store)
    assert (verdict.status, verdict.release) == ("unchanged", release)
    assert "max_queue" in verdict.notes[0]
    assert (served(store).max_queue, served(store).compute.strict_device) == (7, True)


def test_server_settings_outlive_promotions_and_rollbacks(other, with_keys, store, tmp_path):
    first = promote(with_keys(f"state_url: {URL}\nmax_queue: 7\n"), store).release
    assert "state_url" not in (store / first / "lrp.yaml").read_text()
    with (store / "server.yaml").open("a") as file:
        file.write("deadline_ms: 50  # mine\n")
    promote(other, store)
    assert served(store).state_url == URL
    rollback(store)
    promote(with_keys("max_queue: 9\n", "again"), store)
    assert "# mine" in (store / "server.yaml").read_text()
    promote(store, second := tmp_path / "second")
    for config in (served(store), served(store / first / "bundle"), served(second)):
        assert (config.state_url, config.max_queue, config.deadline_ms) == (URL, 9, 50)


def test_a_configuration_that_is_given_wins_over_the_store(with_keys, store, tmp_path):
    promote(with_keys(f"state_url: {URL}\nmax_queue: 7\n"), store)
    (mine := tmp_path / "mine.yaml").write_text("groups: {'*': {}}\nmax_queue: 1")
    config = served(store, config=mine)
    assert (config.state_url, config.max_queue) == (URL, 1)


def test_the_server_file_cannot_decide(good, store):
    promote(good, store)
    (store / "server.yaml").write_text("groups: {'*': {quality_floor: 0}}")
    with pytest.raises(LrpError, match=r"server\.yaml: unknown key 'groups'"):
        Policy.load(store)


def test_no_password_reaches_the_store_or_a_report(run, with_keys, store, caplog):
    url = URL.replace("//", f"//:{SECRET}@")
    folder = with_keys(f"# was {SECRET}\nstate_url: {url}\n")
    (folder / "lrp.yaml").chmod(0o600)
    assert run("tune", folder, "--floor", 0.8).exit_code == 0
    done = run("promote", folder, "--to", store)
    assert "Set LRP_STATE_PASSWORD" in done.stderr and SECRET not in done.stderr + done.stdout
    files = [path for path in (*store.rglob("*"), *folder.rglob("*")) if path.is_file()]
    assert [p for p in files if SECRET.encode() in p.read_bytes()] == [folder / "lrp.yaml"]
    assert {p.stat().st_mode & 0o777 for p in files if p.suffix == ".yaml"} == {0o600}
    Policy.load(store)
    assert "needs a password in LRP_STATE_PASSWORD" in caplog.text


@pytest.mark.slow
def test_those_who_serve_a_store_share_state_given_the_password(with_keys, store, monkeypatch):
    with RedisServer(SECRET) as redis:
        promote(with_keys(f"state_url: {redis.url}\n"), store)
        monkeypatch.setenv("LRP_STATE_PASSWORD", SECRET)
        open_state(served(store)).put("key", "value", 60)
        assert open_state(served(store)).get("key") == "value"
        monkeypatch.delenv("LRP_STATE_PASSWORD")
        assert open_state(served(store)).get("key") is None


def test_a_password_that_the_operator_put_in_the_store_stays(with_keys, store):
    url = URL.replace("//", f"//:{SECRET}@")
    promote(folder := with_keys(f"state_url: {url}\n"), store)
    (store / "server.yaml").write_text(f"state_url: {url}\n")
    assert (promote(folder, store).notes, served(store).state_url) == ([], url)


@pytest.mark.parametrize(
    "url",
    [
        "redis://:{}@cache:6379/0",
        "rediss://app:{}@cache",
        "redis://{}@cache",
        "unix://:{}@/run/redis.sock",
        "unix:///run/redis.sock?db=1&password={}",
        "redis://cache:6379/0?password={}&db=2",
    ],
)
def test_the_environment_gives_back_the_password(monkeypatch, url):
    monkeypatch.setenv("LRP_STATE_PASSWORD", "p@ss/word")
    stored = without_password(url.format("p@ss/word"))
    assert stored == url.format("${LRP_STATE_PASSWORD}") == without_password(stored)
    assert with_password(stored) == url.format("p%40ss%2Fword")


@pytest.mark.parametrize("url", [URL, "redis://app:@cache", "unix:///run/redis@6379.sock"])
def test_a_url_with_no_password_stays_as_it_is(url):
    assert without_password(url) == url
