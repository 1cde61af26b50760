import os
from contextlib import closing

import pytest

from lrp.demo.upstream import Billing, MockUpstream
from lrp.site.database import SiteDatabase
from lrp.site.folder import Site
from tests.auto.world import PRICES, Models
from tests.ledger.conftest import postgres, postgres_server

__all__ = ["postgres", "postgres_server"]


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch):
    endings = ("_API_BASE", "_BASE_URL", "_API_KEY", "_MASTER_KEY")
    for name in [name for name in os.environ if name.endswith(endings)]:
        monkeypatch.delenv(name)


@pytest.fixture
def provider():
    """The mock provider. `provider.answer` is its `Models`."""
    with MockUpstream(Models(), billing=Billing(PRICES)) as upstream:
        yield upstream


@pytest.fixture
def folder(tmp_path):
    """A site that does not exist yet."""
    return Site(tmp_path / "site")


@pytest.fixture
def database(folder):
    with closing(SiteDatabase.create(folder)) as database:
        yield database
