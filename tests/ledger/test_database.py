import shutil
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from lrp.errors import ConfigError
from lrp.ledger import database, schema
from lrp.ledger.database import VERSION_TABLE, Database
from lrp.ledger.writer import Ledger
from tests.support.entries import entry, write_ledger
from tests.support.ledgers import read_ledger
from tests.support.postgres import PASSWORD

NEXT_REVISION = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "next", {latest!r}

def upgrade():
    op.add_column("requests", sa.Column("region", sa.Text))
    {more}
"""


@pytest.fixture
def add_revision(tmp_path, monkeypatch):
    def add(more=""):
        folder = shutil.copytree(database._MIGRATIONS, tmp_path / "migrations")
        source = NEXT_REVISION.format(latest=database._revisions()[0], more=more)
        (folder / "versions" / "next.py").write_text(source)
        monkeypatch.setattr(database, "_MIGRATIONS", folder)

    return add


def column_names(url):
    with closing(Database(url)) as ledger, ledger.transaction() as connection:
        return {column["name"] for column in sa.inspect(connection).get_columns("requests")}


def test_the_migrations_build_exactly_the_tables_that_the_code_expects(url):
    with closing(Database(url, writable=True)) as ledger:
        assert ledger.migrate()[0] is None
        with ledger.transaction() as connection:
            context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
            assert compare_metadata(context, schema.metadata) == []


def test_a_later_version_upgrades_a_ledger_and_keeps_its_rows(url, add_revision, monkeypatch):
    write_ledger(url, [entry(0)])
    today = database._MIGRATIONS
    add_revision()
    assert read_ledger(url).height == 1
    write_ledger(url, [entry(1)])
    assert "region" in column_names(url) and read_ledger(url).height == 2

    monkeypatch.setattr(database, "_MIGRATIONS", today)
    with pytest.raises(ConfigError, match="newer lrp"):
        Ledger(url)


def test_a_migration_that_fails_changes_nothing(url, add_revision):
    write_ledger(url, [entry(0)])
    add_revision(more="op.drop_table('absent')")
    with pytest.raises(ConfigError, match="absent"):
        Ledger(url)
    assert "region" not in column_names(url)


def test_the_tables_stay_out_of_the_public_schema(postgres):
    url = write_ledger(postgres.create_database(), [entry(0)])
    with closing(Database(url)) as ledger, ledger.transaction() as connection:
        assert sa.inspect(connection).get_table_names("public") == []


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("absent/ledger.db", "folder .* does not exist"),
        ("sqlite://", "must be a SQLite file"),
        ("mysql://lrp:secret@127.0.0.1/ledger", "must be a SQLite file"),
        ("postgresql://lrp:secret@127.0.0.1:port/ledger", "cannot be read"),
        ("postgresql://lrp:my@secret@127.0.0.1/ledger", "%40"),
        ("notes.txt", "not a database"),
        ("other.db", "holds other tables"),
    ],
)
def test_a_ledger_that_cannot_be_used_stops_the_start(location, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("Some notes.\n" * 20)
    with closing(sqlite3.connect("other.db")) as other:
        other.execute("CREATE TABLE orders (id)")
    with pytest.raises(ConfigError, match=cause) as error:
        Ledger(location)
    assert "secret" not in str(error.value)


def test_a_refused_login_names_the_cause_and_not_the_password(postgres):
    with pytest.raises(ConfigError, match="password authentication failed") as error:
        Ledger(postgres.url("postgres").replace(PASSWORD, "wrong-secret"))
    assert "wrong-secret" not in str(error.value)


def test_reading_a_missing_ledger_does_not_create_it(tmp_path):
    with pytest.raises(ConfigError, match="does not exist"):
        read_ledger(tmp_path / "typo.db")
    assert not (tmp_path / "typo.db").exists()
