"""The files of a site."""

from dataclasses import dataclass
from pathlib import Path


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

    def policy(self, name: str) -> Path:
        """Return the folder of a policy that the learner published. It is an ordinary policy."""
        return self.path / "policies" / name
