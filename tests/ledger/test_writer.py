import math
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest

from lrp.core.prices import Usage
from lrp.core.targets import Target
from lrp.ledger import writer
from lrp.ledger.reader import open_snapshot
from lrp.ledger.writer import Ledger
from tests.support.entries import CHEAP, START, STRONG, call, entry, write_ledger
from tests.support.ledgers import read_ledger
from tests.support.postgres import PASSWORD


def ids(url):
    return read_ledger(url)["request_id"].to_list()


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_fallback_keeps_the_recommended_and_the_served_target_apart(url):
    fallback = entry(0, served=STRONG, recommended=CHEAP, usage=Usage(900, 100, 400))
    fallback.attempts.insert(0, call(CHEAP, 503, START - 1))
    write_ledger(url, [fallback])

    (row,) = read_ledger(url).to_dicts()
    assert (row["recommended_model"], row["served_model"]) == ("cheap", "strong")
    assert (row["recommended_quality"], row["served_input_price"]) == (0.9, 10)
    assert (row["cached_input_tokens"], row["attempts"]) == (400, 2)
    assert row["started_at"] == datetime.fromtimestamp(START, UTC)
    assert read_ledger(url, "attempts").select("model", "status", "cost_usd").rows() == [
        ("cheap", 503, None),
        ("strong", 200, pytest.approx(0.0064)),
    ]


def test_an_anchor_with_no_provider_takes_the_name_of_its_offer(tmp_path):
    ledger = write_ledger(tmp_path / "ledger.db", [entry(0, anchor=Target("", "strong"))])
    assert read_ledger(ledger).select("anchor_provider", "anchor_est_cost").row(0) == (
        "synthetic",
        0.01,
    )


def test_odd_values_are_stored_as_text_or_unknown(url):
    odd = {"project": "a\0\ud800'); DROP TABLE requests; --" + "x" * 9000, "cost_usd": -1.0}
    write_ledger(url, [entry(0, latency_ms=math.nan, status=10**30, **odd)])
    (row,) = read_ledger(url).to_dicts()
    assert (
        row["project"].startswith("a??'); DROP TABLE requests; --") and len(row["project"]) == 256
    )
    assert row["cost_usd"] is row["latency_ms"] is row["status"] is None


def test_only_a_hash_of_the_conversation_key_is_stored(tmp_path):
    path = write_ledger(tmp_path / "ledger.db", [entry(0, conversation_key="ann@example.com")])
    assert len(read_ledger(path)["conversation"][0]) == 32
    assert b"example.com" not in path.read_bytes()


def test_one_unstorable_entry_does_not_take_its_batch_along(url):
    ledger = Ledger(url)
    for each in (entry(0), entry(1, started_at=1e30), entry(2, cost_usd="free"), entry(3)):
        ledger.write(each)
    ledger.close()
    assert (ids(url), ledger.lost) == (["r0", "r3"], 2)


def test_an_entry_written_twice_is_stored_once(url):
    write_ledger(url, [entry(0), entry(0)])
    write_ledger(url, [entry(0), entry(1)])
    assert ids(url) == ["r0", "r1"]
    assert read_ledger(url, "attempts").height == 2


def test_reading_can_start_at_a_time(url):
    write_ledger(url, map(entry, range(5)))
    since = datetime.fromtimestamp(START + 3, UTC)
    with open_snapshot(url) as snapshot:
        (rows,) = snapshot.requests(["request_id"], since=since)
    assert rows.rows() == [("r3",), ("r4",)]


WORKERS = """
import os, sys
from lrp.ledger.writer import Ledger
from tests.support.entries import entry

early = Ledger(sys.argv[1]) if sys.argv[2] == "before" else None
for worker in range(4):
    if os.fork() == 0:
        ledger = early or Ledger(sys.argv[1])
        for number in range(600):
            ledger.write(entry(1000 * worker + number))
        sys.exit()
sys.exit(any([os.wait()[1] for _ in range(4)]) or "litellm" in sys.modules)
"""


@pytest.mark.parametrize("opened", ["before", "after"])
@pytest.mark.slow
def test_forked_workers_that_start_and_exit_together_lose_no_row(url, opened, pytestconfig):
    subprocess.run(
        [sys.executable, "-c", WORKERS, url, opened], cwd=pytestconfig.rootpath, check=True
    )
    assert len(ids(url)) == read_ledger(url, "attempts").height == 2400


def test_writing_goes_on_while_the_database_is_locked(tmp_path):
    ledger = Ledger(path := tmp_path / "ledger.db")
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        for number in range(1200):
            ledger.write(entry(number))
        assert ids(path) == []
    wait_for(lambda: len(ids(path)) == 1200)
    ledger.close()


def test_rows_written_during_an_outage_arrive_after_it(postgres, spool_folder, caplog):
    ledger = Ledger(url := postgres.create_database())
    ledger.write(entry(0))
    assert ledger.flush()
    postgres.stop()
    for number in range(1, 700):
        ledger.write(entry(number))
    assert not ledger.flush()
    postgres.start()
    wait_for(lambda: len(ids(url)) == 700)
    ledger.close()
    assert not list(spool_folder.rglob("*.json"))
    assert "rows wait in" in caplog.text and PASSWORD not in caplog.text


def test_a_shutdown_during_an_outage_keeps_its_rows_for_the_next_start(postgres):
    ledger = Ledger(url := postgres.create_database())
    postgres.stop()
    ledger.write(entry(0))
    ledger.close()
    ledger.write(entry(1))
    postgres.start()
    assert ids(url) == []
    write_ledger(url, [entry(2)])
    assert ids(url) == ["r0", "r1", "r2"]


def test_a_shutdown_does_not_wait_for_a_database_that_hangs(tmp_path, spool_folder):
    ledger = Ledger(path := tmp_path / "ledger.db")
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        ledger.write(entry(0))
        ledger.close(timeout_s=0.3)
        assert len(list(spool_folder.rglob("*.json"))) == 1
    write_ledger(path, [])
    assert ids(path) == ["r0"]


def test_with_no_database_and_no_spool_memory_is_bounded_and_the_loss_is_logged(
    postgres, spool_folder, monkeypatch, caplog
):
    spool_folder.touch()  # a file, where a folder is needed
    monkeypatch.setattr(writer, "MAX_WAITING", 10)
    ledger = Ledger(postgres.create_database())
    postgres.stop()
    for number in range(1000):
        ledger.write(entry(number))
    assert ledger.lost >= 1000 - 10 - writer.BATCH
    ledger.close()
    assert ledger.lost == 1000
    assert "lost so far: 1000" in caplog.text
