"""Keep rows on disk while their database is away."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from lrp.core.files import write_atomic
from lrp.ledger.records import Record

# Version 1 lacks the columns of revision 0002. Version 0.1.0 of lrp takes no other.
_SUFFIX, _ANY_VERSION = ".v2.json", "*.v[12].json"


class Spool:
    """A folder of batches for one ledger. Any worker may store any batch, and storing twice is
    harmless, so workers need no lock."""

    def __init__(self, ledger_name: str) -> None:
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
        digest = hashlib.sha256(ledger_name.encode()).hexdigest()[:16]
        self.folder = state / "lrp" / f"ledger-{digest}"

    def put(self, records: list[Record]) -> None:
        path = self.folder / f"{time.time_ns()}-{os.getpid()}{_SUFFIX}"
        write_atomic(path, msgspec.json.encode(records), private=True)

    def drain(self) -> Iterator[list[Record]]:
        """Yield each batch, and delete it once the caller comes back for the next."""
        for path in sorted(self.folder.glob(_ANY_VERSION)):
            with suppress(FileNotFoundError):  # another worker was quicker
                try:
                    records = msgspec.json.decode(path.read_bytes(), type=list[Record])
                except msgspec.DecodeError:
                    path.rename(path.with_suffix(".damaged"))
                    continue
                yield [record.plausible() for record in records]
                path.unlink()
