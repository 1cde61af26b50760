import shutil

import pytest

import lrp
from tests.support.workloads import easy_and_hard, write_table


@pytest.fixture(scope="package")
def rows():
    return easy_and_hard()


@pytest.fixture(scope="package")
def fitted(tmp_path_factory, rows, prices_file):
    """A policy fitted with default settings on three models."""
    folder = tmp_path_factory.mktemp("tuned")
    table = write_table(folder / "outcomes.csv", rows)
    return lrp.fit(table, folder / "policy", prices=prices_file, synthetic=True)


@pytest.fixture
def folder(fitted, tmp_path):
    """A copy of that policy, to change."""
    return shutil.copytree(fitted.folder, tmp_path / "policy")
