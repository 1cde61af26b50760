"""A SQLite ledger that is renamed, deleted or read-only."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from lrp.ledger.writer import Ledger
from tests.support.entries import entry, write_ledger
from tests.support.ledgers import read_ledger


@pytest.fixture
def path(tmp_path):
    (tmp_path / "live").mkdir()
    return tmp_path / "live" / "ledger.db"


@pytest.fixture
def workers(path):
    ledgers = [Ledger(path), Ledger(path)]
    yield ledgers
    for ledger in ledgers:
        ledger.close()


def store(workers, numbers):
    for number in numbers:
        (worker := workers[number % len(workers)]).write(entry(number))
        assert worker.flush()


def numbers_in(path):
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)
    return sorted(int(name[1:]) for name in read_ledger(path)["request_id"])


@contextmanager
def being_read(path):
    """Hold a snapshot, which keeps later rows in the write-ahead log."""
    with closing(sqlite3.connect(path)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM requests").fetchall()
        yield


def rename(path, old):
    path.rename(old)


def move_with_the_log(path, old):
    for file in list(path.parent.iterdir()):
        file.rename(old.with_name(file.name.replace(path.name, old.name)))


def rename_and_create(path, old):
    path.rename(old)
    path.touch(0o600)


def copy_and_delete(path, old):
    shutil.copy(path, old)
    path.unlink()


def copy_and_delete_all(path, old):
    shutil.copy(path, old)
    for file in list(path.parent.iterdir()):
        file.unlink()


def copy_and_truncate(path, old):
    shutil.copy(path, old)
    os.truncate(path, 0)


@pytest.mark.parametrize(
    "rotate",
    [
        rename,
        move_with_the_log,
        rename_and_create,
        copy_and_delete,
        copy_and_delete_all,
        copy_and_truncate,
    ],
)
def test_the_old_file_keeps_its_rows_and_a_new_one_takes_the_rest(path, workers, rotate, tmp_path):
    path.chmod(0o600)
    store(workers, range(4))
    rotate(path, old := tmp_path / "old.db")
    store(workers, range(4, 8))
    assert (numbers_in(old), numbers_in(path)) == ([0, 1, 2, 3], [4, 5, 6, 7])
    assert path.stat().st_mode & 0o077 == 0


def test_another_ledger_can_take_the_name(path, workers, tmp_path):
    store(workers, range(4))
    write_ledger(tmp_path / "restored.db", map(entry, range(100, 400))).rename(path)
    store(workers, range(4, 8))
    assert numbers_in(path) == [*range(4, 8), *range(100, 400)]


@pytest.mark.parametrize("endings", [["-wal"], ["-shm"], ["-wal", "-shm"]])
def test_deleting_the_log_loses_nothing(path, workers, endings):
    store(workers, range(4))
    for ending in endings:
        path.with_name(path.name + ending).unlink()
    store(workers, range(4, 8))
    assert numbers_in(path) == list(range(8))


def test_rows_that_a_reader_kept_in_the_log_reach_the_renamed_file(path, workers):
    store(workers, range(2))
    with being_read(path):
        store(workers, range(2, 4))
        old = path.rename(path.with_name("old.db"))
        store(workers, range(4, 6))
    assert all(worker.flush() for worker in workers)
    assert (numbers_in(old), numbers_in(path)) == ([0, 1, 2, 3], [4, 5])


def test_rows_wait_for_a_folder_that_has_gone(path, workers, tmp_path):
    store(workers, range(2))
    path.parent.rename(tmp_path / "moved")
    workers[0].write(entry(2))
    assert not workers[0].flush()
    path.parent.mkdir()
    store(workers, [3, 4])
    assert (numbers_in(tmp_path / "moved" / path.name), numbers_in(path)) == ([0, 1], [2, 3, 4])


WORKER = """
import select, sys
from lrp.ledger.writer import Ledger
from tests.support.entries import entry

ledger, count = Ledger(sys.argv[1]), 0
print(flush=True)
while not select.select([sys.stdin], [], [], 0.002)[0]:
    ledger.write(entry(int(sys.argv[2]) + count))
    ledger.flush()
    count += 1
print(count)
"""


@pytest.mark.slow
def test_busy_workers_store_each_row_once_across_many_renames(path, pytestconfig):
    starts = [0, 10**6, 2 * 10**6]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": pytestconfig.rootpath}
    running = [
        subprocess.Popen([sys.executable, "-c", WORKER, path, str(n)], **pipes) for n in starts
    ]
    try:
        for process in running:
            process.stdout.readline()
        for turn in range(20):
            time.sleep(0.01 * turn)
            while not path.exists() or path.stat().st_size < 20_000:  # until it has tables
                time.sleep(0.01)
            path.rename(path.with_name(f"{turn}.db"))
    finally:
        counts = [int(process.communicate()[0]) for process in running]
    write_ledger(path, [])
    stored = [number for file in path.parent.glob("*.db") for number in numbers_in(file)]
    assert sorted(stored) == [s + n for s, c in zip(starts, counts, strict=True) for n in range(c)]


def report_read_only(path):
    """Run `lrp report` with no right to write to the ledger's folder, or to any file in it."""
    modes = {file: file.stat().st_mode for file in (path.parent, *path.parent.iterdir())}
    prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    if prefix and not (shutil.which("setpriv") and subprocess.call([*prefix, "true"]) == 0):
        pytest.skip("root ignores a file's mode, and setpriv cannot change that here")
    try:
        for file, mode in modes.items():
            file.chmod(mode & 0o555)
        assert subprocess.call([*prefix, "test", "-w", path.parent]) == 1
        command = [*prefix, sys.executable, "-m", "lrp", "report", path, "--json"]
        return json.loads(subprocess.check_output(command))
    finally:
        for file, mode in modes.items():
            file.chmod(mode)


@pytest.mark.slow
@pytest.mark.parametrize("endings", [["", "-wal", "-shm"], ["", "-wal"]])
def test_a_read_only_copy_shows_the_rows_in_its_log(path, workers, endings, tmp_path):
    (folder := tmp_path / "a copy?#%20").mkdir()
    store(workers, range(2))
    with being_read(path):
        store(workers, range(2, 5))
        copies = [shutil.copy(f"{path}{ending}", folder) for ending in endings]
    assert Path(copies[1]).stat().st_size
    assert report_read_only(folder / path.name)["requests"] == 5


@pytest.mark.slow
def test_a_live_ledger_can_be_read_by_one_who_may_not_write(path, workers):
    store(workers, range(2))
    with being_read(path):
        store(workers, range(2, 5))
        assert report_read_only(path)["requests"] == 5


@pytest.mark.slow
def test_the_first_releases_ledger_can_be_read_in_a_read_only_folder(path, pytestconfig):
    shutil.unpack_archive(pytestconfig.rootpath / "tests/formats/0.1.0.zip", path.parent)
    assert report_read_only(path)["spend_usd"] == pytest.approx(0.005)


def test_reading_changes_nothing_and_leaves_nothing(path):
    before = write_ledger(path, [entry(0)]).read_bytes()
    assert read_ledger(path).height == 1
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)
