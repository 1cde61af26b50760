"""Ledgers and spools of revision 0001."""

import json

import pytest
from pytest import approx

from lrp.core.prices import Usage
from lrp.ledger.database import Database
from lrp.ledger.records import flatten
from lrp.ledger.report.summary import summarise_ledger
from lrp.ledger.spool import Spool
from tests.support.entries import CHEAP, STRONG, call, entry, write_first_revision, write_ledger
from tests.support.ledgers import read_ledger


def traffic():
    fallback = entry(1, served=STRONG, recommended=CHEAP)
    fallback.attempts.insert(0, call(CHEAP, 500, cost_usd=0.002))
    shadow = entry(2, mode="shadow", served=STRONG, recommended=CHEAP)
    return [entry(0, usage=Usage(900, 100, 500)), fallback, shadow, entry(3, cost_usd=None)]


def test_it_is_read_as_it_is_and_migrating_changes_no_figure(url, run, tmp_path):
    write_first_revision(url, traffic())
    today = summarise_ledger(write_ledger(tmp_path / "today.db", traffic()))
    assert summarise_ledger(url) == today
    assert run("migrate", url, "--json").lines[0]["before"] == "0001"
    assert summarise_ledger(url) == today


def test_a_writer_migrates_it(url):
    write_first_revision(url, [entry(0)])
    write_ledger(url, [entry(1, usage=Usage(900, 100, 0, 600, 200))])
    for table in ("requests", "attempts"):
        written = read_ledger(url, table, columns=["cache_write_tokens", "cache_write_1h_tokens"])
        assert written.rows() == [(None, None), (600, 200)]


@pytest.mark.parametrize(
    "absurd",
    [
        {"input_tokens": None, "cost_usd": 1.5e13},
        {"output_tokens": 10**9, "cost_usd": 1000.0},
        {"cached_input_tokens": 10**15},
        {"input_tokens": -900},
        {"cost_usd": float("inf")},
    ],
    ids=str,
)
def test_an_absurd_figure_that_it_holds_is_unknown(url, absurd):
    write_first_revision(url, traffic(), **absurd)
    write_ledger(url, [entry(9)])
    report = summarise_ledger(url)
    assert (report.spend_usd, report.unknown_cost_requests) == (approx(0.001), 4)
    assert (report.saving.saving_usd, report.shadow.saving_usd) == (approx(0.009), None)


def test_a_count_too_large_for_an_integer_is_unknown(tmp_path):
    write_first_revision(tmp_path / "ledger.db", [entry(0)], input_tokens=1e30)
    assert summarise_ledger(tmp_path / "ledger.db").unknown_cost_requests == 1


def test_its_spooled_batches_drain(url, tmp_path):
    old = write_first_revision(tmp_path / "old.db", [])
    with Database(old).transaction() as connection:
        query = "SELECT name FROM pragma_table_info(?)"
        names = {
            name
            for table in ("requests", "attempts")
            for name in connection.exec_driver_sql(query, (table,)).scalars()
        }

    def spooled(trace, **changes):
        request, (attempt,) = flatten(trace)
        rows = [{k: row[k] for k in names & row.keys()} | changes for row in (request, attempt)]
        return [rows[0], rows[1:]]

    (folder := Spool(Database(url).name).folder).mkdir(parents=True)
    batch = [spooled(entry(0), input_tokens=10**15), spooled(entry(1))]
    (folder / "1-1.v1.json").write_text(json.dumps(batch))
    write_ledger(url, [entry(2)])
    assert read_ledger(url)["cost_usd"].to_list() == [None, 0.001, 0.001]
    assert not list(folder.iterdir())
