"""`lrp demo --auto`: the whole loop, through the real gateway and learner."""

import re
import subprocess
import sys

import httpx
import psutil
import pytest
from pytest import approx

from tests.support.cli import run_cli
from tests.support.gateway import free_port


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_it_learns_saves_rolls_back_and_learns_again(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "empty"))
    monkeypatch.setenv("LRP_LEDGER", str(tmp_path / "the-users-own.db"))
    port, site = free_port(), tmp_path / "demo-auto" / "site"
    flags = ["--auto", "--serve", "--port", str(port), "--out", tmp_path]
    command = [sys.executable, "-m", "lrp", "demo", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            said = ""
            while (line := demo.stdout.readline()) and "Ctrl-C" not in line:
                said += line
            assert line, said
            url, key = re.search(r"Watch it at (\S+) with the key (\S+)", said).groups()
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                assert {client.get(path).status_code for path in ("", "status", "metrics")} == {401}
                client.headers["Authorization"] = f"Bearer {key}"
                page, metrics = client.get("").text, client.get("metrics").text
                assert client.get("status").json()["learner"] == "running"
            children = psutil.Process(demo.pid).children(recursive=True)
        finally:
            demo.terminate()
    assert (demo.returncode, psutil.wait_procs(children, 60)[1]) == (0, [])

    said = " ".join(said.split())
    assert re.search("synthetic.*Promoted.*Ramped.*saved.*worse.*Rolled back.*Promoted", said)
    measured, billed = re.search(r"measures \$([\d.]+) .* bill says \$([\d.]+)\. ", said).groups()
    assert float(measured) == approx(float(billed), rel=0.25)
    assert "Rolled back" in page and "word problems" in page and "Reason step by step" not in page
    assert 'lrp_auto_rollbacks_total{group="shop"}' in metrics and "lrp_route_total" in metrics
    found = run_cli("status", site, "--json").lines[0]
    assert (found["learner"], found["saving_measured"]) == ("stopped", True)
    assert not (tmp_path / "the-users-own.db").exists()


def test_it_leaves_a_folder_that_it_did_not_make(tmp_path):
    (own := tmp_path / "demo-auto" / "notes.txt").parent.mkdir()
    own.write_text("mine")
    result = run_cli("demo", "--auto", "--out", tmp_path, "--port", free_port())
    assert (result.exit_code, "did not make" in result.stderr, own.read_text()) == (1, True, "mine")


def test_it_says_which_extra_it_needs(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "litellm", None)
    result = run_cli("demo", "--auto", "--out", tmp_path)
    assert (result.exit_code, "gateway" in result.stderr, list(tmp_path.iterdir())) == (1, True, [])
