"""Load a policy in order to examine it."""

from dataclasses import dataclass
from pathlib import Path

from lrp.runtime.policy import Policy


@dataclass(frozen=True)
class Signing:
    """Which signatures to accept."""

    trust: Path | None = None
    required: bool = False

    def load(self, folder: Path) -> Policy:
        """Load a policy without touching the state that live servers share."""
        return Policy.load(folder, trust=self.trust, require_signed=self.required, live=False)


NO_TRUST_STORE = Signing()
