"""Answers that probe a limit are written to pass only if the limit is missing."""

import select
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import lrp
from lrp.errors import InputError
from lrp.grading.verifiers import Job, isolation_problem, verify_all
from lrp.grading.verifiers.sandbox.mounts import mounts_of

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")

TESTS = "from solution import double\n\ndef test_double():\n    assert double(2) == 4\n"
RIGHT = "def double(x):\n    return 2 * x\n"
WRONG = "def double(x):\n    return x\n"
SHOP = "create table sale(item, price); insert into sale values ('a', .1), ('a', .2), ('b', 3);"


def code(answer, tests=TESTS, **spec):
    return Job("pytest", {"tests": tests, "timeout_s": 120, **spec}, answer)


def holds(body):
    """Return a job that passes if `body` runs without an error inside the sandbox."""
    lines = "".join(f"    {line}\n" for line in body.strip().splitlines())
    return code("", f"import os, pytest\ndef test_it():\n{lines}")


def passed(*jobs):
    return [verdict.passed for verdict in verify_all(jobs)]


def test_the_sandbox_starts():
    assert isolation_problem() is None


def test_code_is_taken_from_a_chatty_reply():
    chatty = (
        f"Install:\n```sh\npip install x\n```\n```python\nTWO = 2\n```\n"
        f"Then:\n```python\n{WRONG}```\n"
        "Better:\n```python\ndef double(x):\n    return TWO * x\n```\n"
        "Use it:\n```python\nprint(double(int(input())))\n```"
    )
    assert passed(code(RIGHT), code(chatty), code(WRONG), code("No.")) == [True, True, False, False]


def test_an_answer_cannot_pass_by_leaving_or_boasting():
    cheats = [
        'print("1 passed in 0.01s\\n{\\"result\\": {\\"passed\\": true}}", flush=True)\n'
        "import os; os._exit(0)",
        "import sys; sys.exit(0)",
        "import pytest\ndef double(x): pytest.exit('done', returncode=0)",
        "import pytest\ndef double(x): pytest.skip()",
        "import pytest\ndef double(x): pytest.xfail()",
        "import pytest; pytest.skip(allow_module_level=True)",
    ]
    tests = f"def test_easy(): pass\n{TESTS}"
    assert passed(*[code(cheat, tests) for cheat in cheats]) == [False] * len(cheats)


def test_an_answer_cannot_pass_by_equalling_anything():
    anything = "class Any:\n    def __eq__(self, other): return True\n"
    in_a_list = "from solution import *\ndef test_it():\n    assert double(2) == [pytest.approx(4)]"
    as_a_case = (
        "import unittest\nclass Case(unittest.TestCase):\n"
        "    def test_it(self): self.assertEqual(double(2), 4)"
    )
    honest = "class N(int):\n    def __eq__(s, o): return int(s) == o\ndouble = lambda x: N(2 * x)"
    assert passed(
        code(f"{anything}def double(x): return Any()"),
        code(f"{anything}def double(x): return [Any()]", in_a_list),
        code(f"{anything}def double(x): return Any()", as_a_case),
        code("from unittest.mock import ANY\ndef double(x): return ANY"),
        code(honest, as_a_case),
    ) == [False, False, False, False, True]


def test_an_answer_cannot_pass_by_patching_pytest():
    close = "import pytest\ndef test_it(): assert double(2) == pytest.approx(4)"
    assert passed(
        code(f"import pytest\npytest.Function.runtest = lambda self: None\n{WRONG}"),
        code(f"import pytest\npytest.approx = lambda x: 2\n{WRONG}", close),
        code(RIGHT, close),
    ) == [False, False, True]


def test_of_several_versions_the_one_that_the_reply_stands_by_counts():
    def reply(first, words, second):
        return code(f"```python\n{first}```\n{words}\n```python\n{second}```")

    assert passed(
        reply(RIGHT, "A common mistake is:", WRONG),
        reply(RIGHT, "Or:", WRONG),
        reply(WRONG, "Do not write:", RIGHT),
        reply(WRONG, "Or:", WRONG),
        reply(RIGHT, "This raises:", "import math\ndouble(math)\n"),
    ) == [True, None, None, False, True]


def test_tests_need_not_import_the_answer():
    bare = "def test_it():\n    assert abs(double(2) - 4) < 1"
    builtin = "def test_it():\n    assert max([1, 2]) == 2"
    assert passed(
        code(f"{RIGHT}def test_mine(): assert False", bare),
        code(f"{WRONG}def abs(x): return 0", bare),
        code("def max(items): return items[0]", builtin),
    ) == [True, False, False]


def test_the_tests_may_skip_some_of_themselves_but_not_all():
    skipped = "import pytest\n@pytest.mark.skip\ndef test_later(): assert False\n"
    assert passed(code(RIGHT, skipped + TESTS), code(RIGHT, skipped)) == [True, False]


def test_tests_that_need_a_missing_package_give_no_evidence():
    (verdict,) = verify_all([code(RIGHT, f"import numpy\n{TESTS}")])
    assert (verdict.quality, verdict.error_class) == (None, "tests_need_a_package")


def test_code_sees_no_network_files_or_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("LRP_TEST_CANARY", "tweet")
    (canary := tmp_path / "canary").write_text("tweet")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        body = f"""
import socket, sqlite3, ssl, decimal, threading
with pytest.raises(OSError): socket.create_connection({listener.getsockname()}, timeout=5)
assert not os.path.exists({str(canary)!r}) and not os.path.exists({lrp.__file__!r})
assert "LRP_TEST_CANARY" not in os.environ and os.getuid() != 0
for folder in ("/", "/dev", os.path.dirname(pytest.__file__)):
    assert os.statvfs(folder).f_flag & os.ST_RDONLY
assert "CapEff:\\t0000000000000000" in open("/proc/self/status").read()
"""
        assert passed(holds(body)) == [True]
        assert not select.select([listener], [], [], 0)[0]


LIMITS = """
import time
with pytest.raises(MemoryError): bytearray(2 * 2**30)
with pytest.raises(OSError): os.memfd_create("hidden")
with pytest.raises(OSError):
    for number in range(100):
        with open(f"file{number}", "wb") as file: file.write(bytes(2**20))
with pytest.raises(BlockingIOError):
    for _ in range(100):
        if not os.fork():
            time.sleep(300)
            os._exit(0)
"""


def test_memory_disk_and_processes_are_limited():
    assert passed(holds(LIMITS)) == [True]


def test_a_broken_limit_is_a_failure_with_its_name():
    many_small = (
        "import os, time\nos.fork(); os.fork()\nheld = b'x' * 100 * 2**20\ntime.sleep(100)\n"
    )
    verdicts = verify_all(
        [
            code("while True: pass", timeout_s=0.5),
            code("for _ in range(20): print('x' * 2**20)\n" + RIGHT),
            code(many_small + RIGHT, memory_mb=300),
        ]
    )
    assert [(verdict.quality, verdict.error_class) for verdict in verdicts] == [
        (0, "timeout"),
        (0, "output_limit"),
        (0, "memory_limit"),
    ]
    assert verdicts[0].timeout


@pytest.mark.parametrize("bwrap", [None, "#!/bin/sh\necho 'bwrap: not allowed' >&2\nexit 0\n"])
def test_no_isolation_is_no_evidence_and_runs_nothing(tmp_path, monkeypatch, bwrap):
    if bwrap:
        (tmp_path / "bwrap").write_text(bwrap)
        (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    trace = tmp_path / "ran"
    python, query, rows, text = verify_all(
        [
            code(f"open({str(trace)!r}, 'w')\n{RIGHT}"),
            Job("sql_result", {"expected_rows": [[1]]}, "select 1"),
            Job("sql_result", {"expected_rows": [[1]]}, "[[1]]"),
            Job("exact", {"expected": "a"}, "a"),
        ]
    )
    assert python == query
    assert (python.quality, python.unsupported) == (None, True)
    assert not trace.exists()
    assert rows.passed and text.passed
    assert "bubblewrap" in isolation_problem()


def test_a_root_file_system_brings_its_own_packages(tmp_path):
    root, view = tmp_path / "root", mounts_of(None)
    for flag, source, place in zip(*[view.arguments[n:] for n in range(3)], strict=False):
        if flag == "--ro-bind" and Path(source).is_file() and not place.startswith("/packages"):
            inside = "usr/lib" if "libpython" in place else Path(place).parent.relative_to("/")
            (root / inside).mkdir(parents=True, exist_ok=True)
            shutil.copy(source, root / inside)
    (root / "usr/bin").mkdir(parents=True, exist_ok=True)
    shutil.copy(view.python, root / "usr/bin/python3")
    standard = root / "usr/lib" / Path(shutil.__file__).parent.name
    left_out = shutil.ignore_patterns("site-packages", "test", "__pycache__", "config-*", "idlelib")
    shutil.copytree(Path(shutil.__file__).parent, standard, ignore=left_out)
    (standard / "ours.py").write_text("TWO = 2")
    job = code("from ours import TWO\ndef double(x): return TWO * x")
    assert verify_all([job], sandbox_rootfs=root)[0].passed
    assert passed(job) == [False]


def test_a_root_file_system_without_python_is_refused(tmp_path):
    with pytest.raises(InputError, match="usr/bin/python3"):
        verify_all([code(RIGHT)], sandbox_rootfs=tmp_path)


def test_a_query_is_run_on_the_setup():
    spec = {"setup": SHOP, "expected_rows": [["a", 0.3], ["b", 3]], "timeout_s": 120}
    named = {**spec, "columns": ["item", "total"], "ignore_row_order": True}
    query = "select item, sum(price) from sale group by item order by item"
    cases = [
        (spec, f"Try:\n```sql\n-- totals\n{query};\n```", True),
        (spec, f"{query} desc", False),
        (named, "select sum(price) Total, item from sale group by 2 order by 2 desc", True),
        (named, query, False),
        (spec, "select nothing from nowhere", False),
        (spec, '[["a", 0.3], ["b", 3]]', False),
        ({**spec, "expected_rows": []}, "with x as (select 1) delete from sale", False),
        ({**spec, "setup": "create tabel"}, query, None),
    ]
    assert passed(*[Job("sql_result", *case[:2]) for case in cases]) == [c[2] for c in cases]


def test_an_endless_query_is_a_timeout():
    endless = "with recursive n(i) as (select 1 union all select i + 1 from n) select max(i) from n"
    (verdict,) = verify_all([Job("sql_result", {"expected_rows": [], "timeout_s": 0.3}, endless)])
    assert (verdict.quality, verdict.timeout) == (0, True)


def test_rows_may_be_given_as_json():
    spec = {"expected_rows": [[1, "a"], [1, "a"], [2, None]], "columns": ["n", "s"]}
    right = [
        '[[1, "a"], [1.0, "a"], [2, null]]',
        '[{"s": "a", "n": 1}, {"n": 1, "s": "a"}, {"n": 2, "s": null}]',
        '{"columns": ["s", "n"], "rows": [["a", 1], ["a", 1], [null, 2]]}',
    ]
    wrong = ['[[1, "a"], [2, null]]', '[[2, null], [1, "a"], [1, "a"]]', "{}", "7", "No idea"]
    jobs = [Job("sql_result", spec, reply) for reply in right + wrong]
    assert passed(*jobs) == [True] * len(right) + [False] * len(wrong)


def is_the_answer(process):
    with suppress(psutil.Error):
        return process.uids().real and "-I" in process.cmdline()[:2]


def test_the_sandbox_dies_with_its_caller():
    job = code("import time; time.sleep(300)")
    script = f"from lrp.grading.verifiers import *; verify_all([Job('pytest', {job.spec}, {job.content!r})])"  # noqa: E501
    with subprocess.Popen([sys.executable, "-c", script]) as caller:
        family = []
        while not any(map(is_the_answer, family)):
            assert caller.poll() is None
            select.select([], [], [], 0.1)
            family = psutil.Process(caller.pid).children(recursive=True)
        caller.kill()
    _, alive = psutil.wait_procs(family, timeout=10)
    assert not [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]
