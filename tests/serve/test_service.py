"""Starting and stopping."""

import json
import signal
import socket

import psutil
import pytest

from tests.support.sidecar import Sidecar, answer_on, copy_policy, route_body, wait_for

pytestmark = pytest.mark.slow


def refusal(*arguments, **options):
    with (
        pytest.raises(RuntimeError, match="exited with 1") as caught,
        Sidecar(*arguments, **options),
    ):
        pass
    assert "Traceback" not in str(caught.value)
    return str(caught.value)


def test_it_does_not_start_without_a_secret(served_dir):
    assert "Set LRP_POLICY_AUTH_HEADER" in refusal(served_dir, token=" ")


@pytest.mark.parametrize("workers", [1, 2])
def test_a_bad_configuration_names_its_key_at_start(policy_dir, tmp_path, workers):
    folder = copy_policy(policy_dir, tmp_path / "policy", {"groups": {"a": {"pin_ttl_s": -1}}})
    assert "groups.a.pin_ttl_s" in refusal(folder, "--workers", workers)


def test_a_bundle_with_a_path_outside_itself_is_refused(policy_dir, tmp_path):
    folder = copy_policy(policy_dir, tmp_path / "policy", files={"../lrp.yaml": "0" * 64})
    assert "outside the bundle" in refusal(folder)


def test_a_port_in_use_is_named(served_dir):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--admin-port" in refusal(served_dir, "--admin-port", taken.getsockname()[1])


def test_by_default_it_listens_on_loopback_and_has_no_admin_functions(served_dir):
    with Sidecar("--bundle", served_dir / "bundle", "--config", served_dir / "lrp.yaml") as sidecar:
        connections = psutil.Process(sidecar.process.pid).net_connections()
        assert [c.laddr.ip for c in connections if c.status == "LISTEN"] == ["127.0.0.1"] * 2
        assert sidecar.post("/explain", route_body()).status_code == 404
        assert sidecar.post("/admin/reload").status_code == 404
        sidecar.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "needs --enable-admin" in sidecar.log)
        assert sidecar.post("/route", route_body()).is_success
        assert sidecar.metric("lrp_reload_total") == 0


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_finishes_the_requests_in_flight(policy_dir, config, tmp_path, workers):
    folder = copy_policy(policy_dir, tmp_path / "policy", config | {"body_timeout_ms": 60_000})
    body = json.dumps(route_body()).encode()
    with Sidecar(folder, "--workers", workers) as sidecar:
        processes = sidecar.workers()
        with sidecar.begin(len(body), body[:10]) as connection:
            client = connection.getsockname()
            wait_for(lambda: client in [c.raddr for p in processes for c in p.net_connections()])
            sidecar.process.terminate()
            wait_for(lambda: sidecar.get("/readyz").status_code == 503)
            connection.sendall(body[10:])
            status, reply = answer_on(connection)
        assert (status, reply["fallbackIndexes"]) == (200, [1 - reply["targetIndex"]])
        assert sidecar.process.wait(60) == 0
        assert not any(process.is_running() for process in processes)


def test_workers_do_not_outlive_a_killed_parent(served_dir):
    with Sidecar(served_dir, "--workers", 2) as sidecar:
        workers = sidecar.workers()
        sidecar.process.kill()

        def ended(process):
            try:
                return process.status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True

        wait_for(lambda: all(map(ended, workers)))
