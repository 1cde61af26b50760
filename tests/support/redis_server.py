"""A real Redis on a Unix socket, which a test can stop, freeze and start again."""

import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.sidecar import wait_for


class RedisServer:
    def __init__(self, password):
        self._password = password

    def __enter__(self):
        if shutil.which("redis-server") is None:
            pytest.skip("redis-server is not installed")
        self._folder = tempfile.TemporaryDirectory()
        self.socket = Path(self._folder.name, "redis.sock")
        self.url = f"unix://:{self._password}@{self.socket}"
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._folder.cleanup()

    def start(self):
        options = {"port": 0, "unixsocket": self.socket, "save": "", "requirepass": self._password}
        flags = [str(word) for name, value in options.items() for word in (f"--{name}", value)]
        self.process = subprocess.Popen(
            ["redis-server", *flags], cwd=self._folder.name, stdout=subprocess.DEVNULL
        )
        wait_for(self._listens)

    def _listens(self):
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0

    def stop(self):
        self.process.kill()
        self.process.wait()
