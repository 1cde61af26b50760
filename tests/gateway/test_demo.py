"""`lrp demo --serve`, used as a newcomer would."""

import shutil
import subprocess
import sys

import httpx
import psutil
import pytest

from tests.gateway.samples import chat
from tests.support.gateway import free_port

pytestmark = pytest.mark.slow


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_demo_leaves_a_gateway_running_and_prints_curl_lines_that_work(tmp_path, run):
    port, out = free_port(), tmp_path / "demo"
    command = [sys.executable, "-m", "lrp", "demo", "--serve", "--port", str(port), "--out", out]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            printed = []
            while (line := demo.stdout.readline()) and not line.startswith("Ctrl-C"):
                printed.append(line)
            served = []
            for curl in (line for line in printed if line.startswith("curl ")):
                reply = subprocess.run(curl, shell=True, capture_output=True, text=True).stdout
                assert reply.startswith("HTTP/1.1 200")
                served += [line for line in reply.splitlines() if line.startswith("x-lrp-served")]
            assert len(set(served)) == 2

            url = f"http://127.0.0.1:{port}/v1/chat/completions"
            assert httpx.post(url, json=chat("auto")).status_code == 401
            wrong = httpx.post(url, json=chat("auto"), headers={"Authorization": "Bearer sk-guess"})
            assert wrong.status_code == 401
            (proxy,) = psutil.Process(demo.pid).children()
            listening = [c.laddr.ip for c in proxy.net_connections() if c.status == "LISTEN"]
            assert listening == ["127.0.0.1"]
        finally:
            demo.terminate()
    assert (demo.returncode, proxy.is_running()) == (0, False)
    assert run("report", out / "ledger.db").exit_code == 0
