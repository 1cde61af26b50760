"""The files of a site."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lrp.core.files import write_atomic
from lrp.errors import ConfigError
from lrp.ledger.database import sqlite_file
from lrp.outcomes.private import private_folder

_POLICY_NAME = re.compile(r"\w[\w.-]{0,199}", re.ASCII)


@dataclass(frozen=True)
class Site:
    """The owner-only folder at `path`."""

    path: Path

    @property
    def ledger(self) -> Path:
        """The gateway's ledger, unless that is in PostgreSQL."""
        return self.path / "ledger.db"

    @property
    def database(self) -> Path:
        """The site's database, unless that is in PostgreSQL.

        SQLite's writers take turns by folder. This one has its own, so that a learner that hangs
        cannot hold up the ledger.
        """
        return self.path / "state" / "site.db"

    @property
    def admin_key(self) -> Path:
        """The master key that `lrp auto` makes, if the user has none."""
        return self.path / "admin.key"

    @property
    def scratch(self) -> Path:
        """The files of the batch or the fit that is running. They hold content."""
        return self.path / "scratch"

    @property
    def learner_lock(self) -> Path:
        return self.database.with_name("learner.lock")

    def gateway_config(self, port: int) -> Path:
        """Return the LiteLLM config that `lrp auto` writes for the gateway on a port."""
        return self.path / f"gateway-{port}" / "litellm.yaml"

    def policy(self, name: str) -> Path:
        """Return the folder of a policy that the learner published. It is an ordinary policy."""
        if not _POLICY_NAME.fullmatch(name):
            raise ConfigError("A policy's name may have only letters, digits, `_`, `-` and `.`.")
        return self.path / "policies" / name

    @property
    def ledger_location(self) -> str:
        """The ledger's file or URL. A URL may hold a password, so never show it."""
        try:
            return self._address.read_text(encoding="utf-8").strip()
        except (FileNotFoundError, NotADirectoryError):
            return str(self.ledger)

    @property
    def database_location(self) -> str:
        """The same for the site's database, which is in PostgreSQL if the ledger is."""
        return str(self.database) if sqlite_file(ledger := self.ledger_location) else ledger

    def create(self, ledger: str | None = None) -> None:
        """Make the folder, unless it is a site already, and close it to other users.

        Args:
            ledger: A file or URL. Later commands find it in a file that only the owner can read.

        Raises:
            ConfigError: If the folder holds other things.
        """
        place = ledger and (sqlite_file(ledger) or ledger)
        taken = self.path.is_file() or any(self.path.glob("[!.]*"))
        if taken and not self.database.parent.is_dir():
            raise ConfigError(f"{self.path} is not a site, and not empty. Name a new folder.")
        private_folder(self.path)
        self.path.chmod(0o700)
        self.database.parent.mkdir(mode=0o700, exist_ok=True)
        if place:
            write_atomic(self._address, place, private=True)
        if sqlite_file(self.ledger_location) == sqlite_file(self.ledger):
            with suppress(FileExistsError):
                self.ledger.touch(0o600, exist_ok=False)

    def check(self) -> None:
        """Raise unless this is a site."""
        if not self.database.parent.is_dir():
            raise ConfigError(f"{self.path} is not a site. `lrp auto {self.path}` makes one.")

    @property
    def _address(self) -> Path:
        return self.database.with_name("ledger.url")
