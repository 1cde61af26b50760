from contextlib import closing

import pytest

from lrp.site.database import SiteDatabase
from lrp.site.folder import Site
from tests.ledger.conftest import postgres, postgres_server, spool_folder, url

__all__ = ["postgres", "postgres_server", "spool_folder", "url"]


@pytest.fixture
def database(url, tmp_path):
    """A new site's database, in SQLite and in PostgreSQL."""
    with closing(SiteDatabase.create(Site(tmp_path / "site"), url)) as database:
        yield database
