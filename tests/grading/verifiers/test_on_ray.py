import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from time import sleep

import psutil
import pytest

from lrp.grading.verifiers import Job, verify_all
from tests.support.paid import request
from tests.support.ray_cluster import ray_cluster

pytestmark = pytest.mark.slow

TESTS = "from solution import two\ndef test_two(): assert two == 2\n"


def busy_ray_worker():
    """Return a Ray worker of this test's cluster that is in the middle of a chunk."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "verifiers.worker" in str(process.cmdline()) and "ray::" in process.parent().name():
                return process.parent()
    return None


def test_a_cluster_gives_the_same_verdicts_though_a_worker_is_killed():
    jobs = [Job("regex", {"pattern": r"\d*[05]"}, str(number)) for number in range(1500)]
    if shutil.which("bwrap"):
        spec = {"tests": TESTS, "timeout_s": 120}
        jobs[700:700] = [Job("pytest", spec, f"two = {number}") for number in (2, 3)]
    with ray_cluster() as cluster, ThreadPoolExecutor(1) as pool:

        def kill_one():
            while not finished:
                if worker := busy_ray_worker():
                    worker.kill()
                    return True
                sleep(0.01)
            return False

        finished = False
        killed = pool.submit(kill_one)
        try:
            verdicts = verify_all(jobs, ray_address=cluster.address)
        finally:
            finished = True
    assert killed.result()
    assert verdicts == verify_all(jobs)
    assert {verdict.passed for verdict in verdicts} == {True, False}


def test_judging_verifies_on_a_cluster(desk):
    desk.ask(request("r1", verifier={"kind": "answer", "spec": {"expected": "Answer from cheap."}}))
    desk.fanout(preflight=False)
    with ray_cluster() as cluster:
        assert desk.judge(ray_address=cluster.address)["cheap"].quality == 1
