import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from lrp.ledger import prune
from lrp.ledger.writer import Ledger
from tests.support.entries import CHEAP, call, entry, write_first_revision, write_ledger
from tests.support.ledgers import read_ledger


def aged(number, days):
    trace = entry(number, started_at=time.time() - days * 86_400)
    trace.attempts.insert(0, call(CHEAP, 503))
    return trace


def ids(url, table="requests"):
    return set(read_ledger(url, table)["request_id"])


@pytest.mark.parametrize("write", [write_ledger, write_first_revision])
def test_old_requests_go_with_their_attempts(url, run, write):
    write(url, [aged(0, 100), aged(1, 91), aged(2, 89)])
    assert "Would delete 2 requests" in run("prune", url, "--before", "90d", "--dry-run").stdout
    assert len(ids(url)) == 3
    assert run("prune", url, "--before", "90d", "--json").lines[0]["requests"] == 2
    assert ids(url) == ids(url, "attempts") == {"r2"}
    revision = run("migrate", url, "--json").lines[0]
    assert (revision["before"] == revision["after"]) == (write is write_ledger)


def test_a_live_writer_loses_nothing(url, monkeypatch):
    monkeypatch.setattr(prune, "BATCH_ROWS", 20)
    write_ledger(url, [aged(n, 9) for n in range(300)])
    ledger, written = Ledger(url), 0
    with ThreadPoolExecutor() as pool:
        pruned = pool.submit(prune.prune, url, datetime.fromtimestamp(time.time() - 86_400, UTC))
        while not (pruned.done() and written):
            ledger.write(aged(1000 + written, 0))
            written += 1
            ledger.flush()
    ledger.close()
    assert pruned.result() == 300
    assert ids(url) == ids(url, "attempts") == {f"r{1000 + n}" for n in range(written)}


def test_the_file_shrinks_while_a_gateway_holds_it(tmp_path, run):
    ledger = Ledger(path := tmp_path / "ledger.db")
    for number in range(2500):
        ledger.write(aged(number, 9 if number >= 100 else 0))
    ledger.flush()
    full = path.stat().st_size
    assert "Deleted 2,400 requests" in run("prune", path, "--before", "1w").stdout
    assert sum(file.stat().st_size for file in tmp_path.glob("ledger.db*")) < full / 5
    ledger.close()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Missing option '--before'"),
        (["--before", "3m"], "minutes, not months"),
        (["--before", "2999-01-01"], "in the future"),
        (["--before", "spring"], "--before takes"),
    ],
)
def test_a_doubtful_time_deletes_nothing(tmp_path, run, arguments, cause):
    path = write_ledger(tmp_path / "ledger.db", [aged(0, 100)])
    assert cause in run("prune", path, *arguments).stderr
    assert ids(path) == {"r0"}


def test_a_mistyped_name_makes_no_file(tmp_path, run):
    assert "does not exist" in run("prune", tmp_path / "typo.db", "--before", "1d").stderr
    assert not (tmp_path / "typo.db").exists()
