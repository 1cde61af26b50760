"""Several workers: one policy, one set of pins and one page of metrics."""

import json
import shutil
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from lrp.bundle.signing import make_key
from lrp.core.files import write_atomic
from lrp.policy.source import locate, sign_policy
from tests.support.sidecar import (
    LONG,
    SHORT,
    Sidecar,
    copy_policy,
    route_body,
    version_in,
    wait_for,
)


class Store:
    """A folder of signed policies, and the pointer to the live one."""

    def __init__(self, root, source, config):
        self.root, self._source, self._config, self._count = root, source, config, 0
        self.trust = root / "trust.json"
        make_key(root / "key", "release", self.trust)

    def add(self):
        self._count += 1
        place = self.root / f"release-{self._count}"
        folder = copy_policy(self._source, place, self._config, seed=1000 + self._count)
        self.sign(folder)
        return folder

    def sign(self, folder):
        sign_policy(locate(folder), key=self.root / "key", key_id="release")

    def promote(self, folder):
        write_atomic(self.root / "current", folder.name)
        self.live = folder


@pytest.fixture(scope="module")
def store(policy_dir, config, tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("store"), policy_dir, config)
    store.promote(store.add())
    return store


@pytest.fixture(scope="module")
def fleet(store):
    flags = "--workers", 2, "--enable-admin", "--trust", store.trust, "--require-signed"
    with Sidecar(store.root, *flags) as running:
        yield running


def ask_each_worker(fleet, body):
    """Return each worker's reply. While the other is stopped, only one can take a connection."""
    replies = []
    for other in reversed(fleet.workers()):
        other.suspend()
        try:
            wait_for(lambda other=other: other.status() == "stopped")
            with fleet.fresh_client() as client:
                replies.append(client.post(f"{fleet.url}/route", json=body).json())
        finally:
            other.resume()
    assert len(replies) == 2
    return replies


def versions(fleet):
    return {reply["bundleVersion"] for reply in ask_each_worker(fleet, route_body(detail=True))}


@contextmanager
def under_load(fleet):
    """Route from three connections until the block ends; yield the count of each version."""
    stop, seen = threading.Event(), Counter()

    def call():
        with fleet.fresh_client() as client:
            while not stop.wait(0.002):
                response = client.post(f"{fleet.url}/route", json=route_body(detail=True))
                seen[response.raise_for_status().json()["bundleVersion"]] += 1

    with ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(call) for _ in range(3)]
        try:
            wait_for(lambda: seen)
            yield seen
        finally:
            stop.set()
        for caller in callers:
            caller.result()


def test_a_pin_holds_in_every_worker_and_outlives_a_reload(fleet):
    context = {"conversationKey": "ck_workers"}
    fleet.route(route_body(SHORT, group="pinned", context=context))
    assert fleet.post("/admin/reload").is_success
    for reply in ask_each_worker(fleet, route_body(LONG, group="pinned", context=context)):
        assert (reply["targetIndex"], reply["classLabel"]) == (0, "lrp:pinned")


def test_metrics_add_up_all_workers(fleet):
    before = fleet.metric("lrp_route_total")
    ask_each_worker(fleet, route_body())
    wait_for(lambda: fleet.metric("lrp_route_total") == before + 2)
    assert fleet.metric("lrp_workers") == 2


def test_a_promotion_is_followed_with_no_failed_request(fleet, store):
    old, new = store.live, store.add()
    with under_load(fleet) as seen:
        store.promote(new)
        wait_for(lambda: fleet.metric("lrp_bundle_info", version=version_in(old)) == 0)
        wait_for(lambda: seen[version_in(new)])
    assert seen.keys() == {version_in(old), version_in(new)}
    assert versions(fleet) == {version_in(new)}


def test_a_promotion_of_an_unsigned_bundle_is_refused(fleet, store):
    old, new = store.live, store.add()
    (new / "bundle" / "manifest.sig").unlink()
    failed = fleet.metric("lrp_reload_total", result="failed")
    store.promote(new)
    wait_for(lambda: fleet.metric("lrp_reload_total", result="failed") > failed)
    assert versions(fleet) == {version_in(old)}
    assert "is not signed" in fleet.log
    store.promote(old)


def test_reloads_of_damaged_files_fail_no_request_and_keep_the_old_policy(fleet, store):
    bundle, live = store.live / "bundle", version_in(store.live)
    model = next(path for path in (bundle / "model").iterdir() if path.is_file())
    damages = [
        (model, b"changed", "has changed"),
        (bundle / "manifest.json", b"{", "has changed"),
        (bundle / "manifest.sig", b"{}", "not a signature"),
        (store.live / "lrp.yaml", b"groups: {chat: {quality_flor: 1}}", "quality_floor"),
    ]
    with under_load(fleet) as seen:
        for path, damaged, cause in damages:
            whole = path.read_bytes()
            path.write_bytes(damaged)
            response = fleet.post("/admin/reload")
            path.write_bytes(whole)
            assert (response.status_code, response.json()) == (400, {"error": "reload_failed"})
            assert cause in response.headers["X-LRP-Error"]
            assert fleet.post("/admin/reload").json() == {"version": live}
    assert seen.keys() == {live}


def test_sighup_rereads_the_configuration_in_every_worker(fleet, store, config):
    reloads = fleet.metric("lrp_reload_total", result="ok")
    groups = config["groups"] | {"late": {"always_anchor": True}}
    (store.live / "lrp.yaml").write_text(json.dumps(config | {"groups": groups}))
    store.sign(store.live)
    fleet.process.send_signal(signal.SIGHUP)
    wait_for(lambda: fleet.metric("lrp_reload_total", result="ok") > reloads)
    labels = [reply["classLabel"] for reply in ask_each_worker(fleet, route_body(group="late"))]
    assert labels == ["lrp:always-anchor"] * 2


def test_a_dead_worker_is_replaced_without_a_second_policy_or_a_lost_count(fleet, store):
    ask_each_worker(fleet, route_body())
    counted = fleet.metric("lrp_route_total")
    shutil.rmtree(store.live / "bundle")
    (store.add() / "bundle").rename(store.live / "bundle")
    store.sign(store.live)
    fleet.workers()[0].kill()
    wait_for(lambda: fleet.metric("lrp_worker_restarts_total") == 1)
    wait_for(lambda: fleet.metric("lrp_workers") == 2)
    assert fleet.metric("lrp_route_total") >= counted
    assert versions(fleet) == {version_in(store.live)}
