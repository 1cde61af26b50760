"""A real PostgreSQL server on loopback, which a test can stop and start again."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

PASSWORD = "ledger-test-password"


def _programs():
    """Debian keeps the server's programs off the PATH."""
    on_path = shutil.which("pg_ctl")
    found = [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
    if not found:
        pytest.skip("PostgreSQL is not installed (Debian: apt-get install postgresql)")
    return found[-1].resolve().parent


class Postgres:
    def __enter__(self):
        self._bin = _programs()
        self._user = "postgres" if os.geteuid() == 0 else None  # the server refuses to be root
        self._folder = Path(tempfile.mkdtemp(prefix="lrp-postgres-"))
        self._numbers = itertools.count()
        self.running = False
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, self._user)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self._run("initdb", "-U", "lrp", "-A", "password", "--pwfile=password", "-N", "-E", "UTF8")
        self.start()
        return self

    def __exit__(self, *error):
        if self.running:
            self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self._folder} -c fsync=off"
        self._run("pg_ctl", "start", "--wait", "-l", "log", "-o", options)
        self.running = True

    def stop(self):
        """Drop every connection and shut down."""
        self._run("pg_ctl", "stop", "--wait", "-m", "fast")
        self.running = False

    def url(self, database):
        return f"postgresql://lrp:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def create_database(self):
        """Return the URL of a new, empty database."""
        name = f"test{next(self._numbers)}"
        self._run("psql", self.url("postgres"), "-c", f"CREATE DATABASE {name}")
        return self.url(name)

    def _run(self, program, *arguments):
        subprocess.run(
            [self._bin / program, *arguments],
            cwd=self._folder,
            env={"PGDATA": str(self._folder / "data"), "PATH": os.defpath},
            user=self._user,
            stdout=subprocess.DEVNULL,
            check=True,
            timeout=120,
        )
