import pytest

from lrp.demo.upstream import MockUpstream
from lrp.providers import channel
from tests.support.paid import Desk


@pytest.fixture(scope="session")
def _provider():
    with MockUpstream() as server:
        yield server


@pytest.fixture
def upstream(_provider):
    """One mock for all tests, as good as new for each."""
    fresh = MockUpstream()
    for name in ("answer", "key", "models", "delay", "streams"):
        setattr(_provider, name, getattr(fresh, name))
    _provider.reset()
    return _provider


@pytest.fixture
def desk(tmp_path, upstream, monkeypatch):
    for name in ("LRP_ROUTER_TOKEN", "OPENROUTER_API_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(channel, "BACKOFF_SECONDS", 0.001)
    return Desk(tmp_path, upstream)
