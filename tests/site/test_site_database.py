import shutil
import stat
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from lrp.core.targets import Target
from lrp.errors import BundleError, ConfigError
from lrp.ledger import sqlite_files
from lrp.outcomes.rows import RequestRow
from lrp.site import samples, schema
from lrp.site.database import SiteDatabase
from lrp.site.folder import Site
from lrp.site.messages import Control, SampledTurn, TaskFeedback
from lrp.site.policies import drop_policies, publish_policy, unpack_policy
from lrp.site.status import Change
from tests.support.postgres import PASSWORD


def turn(key="a", text="Hello", at=1.0, group="g"):
    request = RequestRow(request_id="r", source="content_capture", group=group, input=text)
    allowed = (Target("", "strong"),)
    return SampledTurn(
        at=at, request=request, served=None, key=key, conversation="c", allowed=allowed
    )


def stored_bytes(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


def test_the_revisions_build_exactly_the_tables_that_the_code_expects(database):
    with database.transaction() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "site_version"})
        assert compare_metadata(context, schema.metadata) == []


def test_a_reader_finds_everything_by_the_folder_alone(database):
    change = Change(at=1, group="g", action="promote", policy="p", share=0.1, reason="It held.")
    database.set_control("g", Control(learn_rate=1))
    database.set_control("g", Control(policy="p", share=0.1))
    database.add_change(change)
    with closing(SiteDatabase(Site(database.site.path))) as reader:
        assert reader.controls() == {"g": Control(policy="p", share=0.1)}
        assert (reader.changes(), reader.changes("other")) == ([change], [])
        assert reader.secret() == database.secret()
        assert reader.get("absent", int) is None
        assert PASSWORD not in reader.name


def test_only_the_owner_can_read_a_site(tmp_path):
    (folder := tmp_path / "site").mkdir(mode=0o755)
    with closing(SiteDatabase.create(Site(folder))) as database:
        samples.add_samples(database, [turn()])
        entries = [folder, *folder.rglob("[!.]*")]
        assert [e.name for e in entries if stat.S_IMODE(e.stat().st_mode) & 0o077] == []
    assert (folder / ".gitignore").read_text() == "*\n"


def test_a_folder_of_other_things_is_neither_made_a_site_nor_read_as_one(tmp_path):
    (tmp_path / "notes.txt").touch()
    for opening in (SiteDatabase.create, SiteDatabase):
        with pytest.raises(ConfigError, match="is not a site"):
            opening(Site(tmp_path))
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


def test_machines_that_start_at_once_get_one_secret(url, tmp_path):
    def secret(number):
        site = Site(tmp_path / f"site{number if 'postgres' in url else ''}")
        with closing(SiteDatabase.create(site, url)) as database:
            return database.secret()

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(secret, range(4)))) == 1


def test_calls_within_a_transaction_stand_or_fall_together(database):
    def fail_halfway():
        with database.transaction():
            database.put("state", 1)
            raise KeyError

    with pytest.raises(KeyError):
        fail_halfway()
    assert database.get("state", int) is None


def test_repeated_feedback_replaces_the_earlier(database):
    about = {"group": "g", "key": "k", "conversation": "c", "policy": None, "routed": False}
    for at, (request_id, outcome) in enumerate([(None, 0), ("r", 0), (None, 1)]):
        database.add_feedback(TaskFeedback(at=at, request_id=request_id, outcome=outcome, **about))
    assert [(f.request_id, f.outcome) for f in database.feedback("g")] == [("r", 0), (None, 1)]


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_BYTES"])
def test_a_lone_key_may_fill_the_queue_but_crowds_no_other_out(database, monkeypatch, limit):
    size = len(samples.msgspec.json.encode(turn()))
    monkeypatch.setattr(samples, limit, 50 * (size if limit == "MAX_BYTES" else 1))
    samples.add_samples(database, [turn("a")] * 50)
    assert samples.count_samples(database) == {"g": 50}
    samples.add_samples(database, [turn("b")] * 10)
    samples.add_samples(database, [turn("a")] * 500)
    held = Counter(each.key for each in samples.waiting_samples(database, 1000).values())
    assert held["b"] == 10
    assert 30 <= held["a"] <= 40
    first = samples.waiting_samples(database, 4)
    assert sorted(each.key for each in first.values()) == ["a", "a", "b", "b"]


def test_deleted_content_leaves_the_files_even_if_a_reader_was_there(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_files, "TIMEOUT_S", 0.05)
    site = Site(tmp_path / "site")
    with closing(SiteDatabase.create(site)) as database, closing(SiteDatabase(site)) as reader:
        with reader.transaction():
            reader.controls()
            turns = [turn(text="private words " * count) for count in (1, 5000)]
            samples.add_samples(database, [*turns, turn(at=9)])
            assert b"private words" in stored_bytes(site.path)
            assert samples.drop_samples_before(database, 5) == 2
            with pytest.raises(ConfigError, match="still holds deleted rows"):
                database.erase_deleted()
        database.erase_deleted()
        assert b"private words" not in stored_bytes(site.path)


def test_a_policy_travels_whole_and_a_damaged_one_never_appears(database, policy_dir, tmp_path):
    for name in ("one", "one", "two"):
        publish_policy(database, name, policy_dir)
    folder = unpack_policy(database, "one")
    assert stored_bytes(folder / "bundle" / "model") == stored_bytes(policy_dir / "bundle/model")
    shutil.rmtree(folder / "bundle")
    assert (unpack_policy(database, "one", again=True) / "bundle").is_dir()
    with pytest.raises(BundleError, match="another policy"):
        publish_policy(database, "one", policy_dir / "bundle")
    with pytest.raises(ConfigError, match="name"):
        publish_policy(database, "../one", policy_dir)

    with database.transaction() as connection:
        connection.execute(schema.policies.update().filter_by(name="two").values(archive=b"x"))
    with pytest.raises(BundleError, match="damaged"):
        unpack_policy(database, "two")
    drop_policies(database, keep=["two"])
    assert list(folder.parent.iterdir()) == []
