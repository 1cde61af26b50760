import re
import subprocess
import sys

import typer.main

from lrp.cli import app
from scripts.write_reference import PAGE, reference


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "lrp", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "pydantic", "polars", "rich", "msgspec", "starlette"}


def test_help_lists_each_command_once_under_its_job(run):
    listed = run("--help").stdout.partition("Start here:")[2]
    names = re.findall(r"^  (\S+)", listed, flags=re.M)
    assert sorted(names) == sorted(typer.main.get_command(app).commands)
    assert "Route requests:\n  route " in listed
    assert "Other:" not in listed, "add the command to JOBS"
    assert "..." not in listed


def test_the_command_reference_is_current():
    assert PAGE.read_text() == reference(), "run scripts/write_reference.py"


def test_a_missing_file_is_one_line_and_no_traceback(run, tmp_path):
    done = run("fit", tmp_path / "absent.csv", "--out", tmp_path / "policy")
    assert (done.exit_code, done.stderr.count("\n"), "absent.csv" in done.stderr) == (1, 1, True)
    assert not (tmp_path / "policy").exists()
