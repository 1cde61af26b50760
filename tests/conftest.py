from pathlib import Path

import pytest
from hypothesis import settings

import lrp
from tests.support.cli import run_cli
from tests.support.workloads import PRICES, short_and_long, write_table

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A test that needs one of these fixtures, or has it as a parameter, is slow. Others say so.
SLOW_FIXTURES = {
    *("gateway", "remote", "proxy", "workers", "site", "live_site"),  # LiteLLM
    *("sidecar", "fleet", "replicas", "any_group"),  # `lrp serve`
    *("cluster", "postgres", "postgresql", "server", "slim"),
}


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if SLOW_FIXTURES & {*item.fixturenames, *(p for p in parameters if isinstance(p, str))}:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and sample payloads that may lie beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the benchmark data in ../shared, which is not part of the project")
    return folder


@pytest.fixture(scope="session")
def run():
    """Run `lrp` in this process: run("route", folder, "--prompt", "Hi")."""
    return run_cli


@pytest.fixture(scope="session")
def prices_file(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("prices") / "prices.csv", PRICES)


@pytest.fixture(scope="session")
def policy_dir(tmp_path_factory, prices_file):
    """A policy with floor 0.8: synthetic/cheap fails long prompts, synthetic/strong is the anchor.

    Copy it before changing it.
    """
    folder = tmp_path_factory.mktemp("fitted")
    table = write_table(folder / "outcomes.csv", short_and_long())
    lrp.fit(
        table, folder / "policy", prices=prices_file, anchor="strong", floor=0.8, synthetic=True
    )
    return folder / "policy"
