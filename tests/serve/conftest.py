import pytest

from tests.support.sidecar import Sidecar, copy_policy

RULES = {"quality_floor": 0.8, "unfamiliar": "route"}
CONFIG = {
    "groups": {
        "chat": RULES,
        "lrp-demo": RULES,
        "pinned": {**RULES, "pin_ttl_s": 600},
        "quick": {**RULES, "latency_p95_ms_max": 1000},
        "shadow": {**RULES, "mode": "shadow"},
        "demanding": {**RULES, "min_train_rows": 10**6},
    },
    "deadline_ms": 4500,
    "max_body_bytes": 8 * 2**20,
    "max_bytes_in_flight": 8 * 2**20,
}


@pytest.fixture(scope="session")
def config():
    return CONFIG


@pytest.fixture(scope="session")
def served_dir(policy_dir, tmp_path_factory):
    return copy_policy(policy_dir, tmp_path_factory.mktemp("serve") / "policy", CONFIG)


@pytest.fixture(scope="session")
def sidecar(served_dir):
    with Sidecar(served_dir, "--enable-admin") as running:
        yield running
