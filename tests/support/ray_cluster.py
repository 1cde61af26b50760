"""A real Ray cluster of two nodes that talks to nothing beyond loopback."""

import os
import secrets
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

_ENVIRONMENT = {
    # Otherwise Ray learns its own address by pointing a socket at a public host.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_memory_monitor_refresh_ms": "0",
    "PYTHONPATH": str(Path(__file__).parents[2]),
}


@contextmanager
def ray_cluster():
    """Yield a `ray.cluster_utils.Cluster` with one CPU on each node; see its `address`."""
    with mock.patch.dict(os.environ, _ENVIRONMENT), tempfile.TemporaryDirectory() as folder:
        os.environ.update(RAY_TMPDIR=folder, RAY_AUTH_TOKEN=secrets.token_hex(16))
        pytest.importorskip("ray")
        from ray._private import node, ray_constants
        from ray.cluster_utils import Cluster

        with (
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
            # The API server asks the cloud metadata services where it runs, even with usage
            # statistics off. Tasks do not need it.
            mock.patch.object(node.Node, "start_api_server"),
        ):
            cluster = Cluster()
            try:
                shared = {"node_ip_address": "127.0.0.1", "include_log_monitor": False}
                cluster.add_node(include_dashboard=False, no_monitor=True, **shared)
                cluster.add_node(**shared)
                yield cluster
            finally:
                cluster.shutdown()


def die_once(marker):
    """Kill the calling worker process, the first time that any worker calls this."""
    try:
        Path(marker).touch(exist_ok=False)
    except FileExistsError:
        return
    os.kill(os.getpid(), 9)
