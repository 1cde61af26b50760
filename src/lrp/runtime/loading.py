"""Load a policy for serving, and notice when its store has another."""

import json
import os
import threading
import time
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from lrp.bundle.store import Bundle
from lrp.core.decision import ANY_GROUP
from lrp.errors import ConfigError, LrpError
from lrp.policy.config import Config
from lrp.policy.decider import Decider
from lrp.policy.memory import State
from lrp.policy.source import Location, load_policy, locate
from lrp.runtime.monitor import DriftMonitor

POLL_S = 0.5
MAX_RETRY_S = 10.0
NEEDS_CHECK = (
    "The policy's cascade was learned with a check. Without it, each request takes one call, and "
    "the saving is the one-call rule's."
)


@dataclass(frozen=True)
class PolicySource:
    """Where a policy is, and how to check it.

    Attributes:
        path: A folder written by `lrp fit`, a store, or a bundle folder.
        config: Takes the place of the `lrp.yaml` that `path` leads to.
    """

    path: Path
    config: Path | Config | None = None
    trust: Path | None = None
    require_signed: bool = False

    def locate(self) -> Location:
        """Return where the path leads now."""
        location = locate(self.path)
        return location._replace(config=self.config) if isinstance(self.config, Path) else location

    def load(self, location: Location) -> tuple[Bundle, Config]:
        """Check and load what is at a location."""
        config = self.config if isinstance(self.config, Config) else None
        signed = self.require_signed
        return load_policy(location, config=config, trust=self.trust, require_signed=signed)


def paths_by_group(values: Sequence[str]) -> dict[str, Path]:
    """Read each ``--policy``: ``GROUP=DIR``, or a bare ``DIR`` for every other group."""
    paths: dict[str, Path] = {}
    for value in values:
        group, named, path = value.partition("=")
        if not named or Path(value).exists():
            group, path = ANY_GROUP, value
        if not ((group := group.strip()) and path):
            raise ConfigError(f"--policy {value} must be DIR or GROUP=DIR.")
        if group in paths:
            whom = "every group" if group == ANY_GROUP else f"the group {group!r}"
            raise ConfigError(
                f"Both {paths[group]} and {path} are given as the policy of {whom}. "
                "Give each group one, as --policy GROUP=DIR."
            )
        paths[group] = Path(path).expanduser()
    return dict(sorted(paths.items(), key=lambda item: item[0] != ANY_GROUP))


class LoadedPolicy:
    """A bundle and a configuration, with what they remember of live traffic.

    Attributes:
        drift: One monitor per configured group.
        warnings: What the operator should hear when it goes live.
    """

    def __init__(
        self, bundle: Bundle, config: Config, state: State | None, location: Location | None = None
    ) -> None:
        self.bundle, self.config, self.location = bundle, config, location
        self.version, self.targets = bundle.manifest.version, bundle.targets
        examples = finder.example_turns if (finder := bundle.featurizer.finder) else frozenset()
        self.decider = Decider(bundle.manifest, config, state, examples)
        self.drift = {
            name: DriftMonitor.of(bundle.manifest.traffic, config, name) for name in config.groups
        }
        self.uses_ensemble = any(rules.uses_ensemble for rules in config.groups.values())
        self.warnings = _gate_warnings(location) if location else []

    @property
    def needs_check(self) -> bool:
        """Whether a group has a cascade that runs only where the team's check is given."""
        card = self.bundle.manifest.cascade
        return bool(
            card and card.needs_check and any(g.cascade for g in self.config.groups.values())
        )

    @property
    def uncertainty(self) -> Literal["ok", "unavailable", "disabled"]:
        """Whether the groups that need an ensemble have one."""
        if not self.uses_ensemble:
            return "disabled"
        return "ok" if self.bundle.manifest.ensemble_size > 1 else "unavailable"


def _gate_warnings(location: Location) -> list[str]:
    folder = location.bundle.parent
    try:
        failed = ", ".join(json.loads((folder / "report.json").read_bytes())["failed_gates"])
    except (OSError, ValueError, LookupError, TypeError):
        return []  # a bundle can be served with no report
    warning = f"The policy in {folder} failed its gates ({failed}). Read its report.html."
    return [warning] if failed else []


class Reloads(Protocol):
    """What serves policies, in one process or in several."""

    def location(self, group: str) -> Location | None:
        """Return where the group's live policy came from."""

    def reload(self, group: str) -> object:
        """Switch to what the group's source leads to, or log why not and raise `LrpError`."""


def follow(server: Reloads, group: str, source: PolicySource) -> None:
    """Reload a group whenever its source leads to another policy, for as long as `server` lives.

    A refused policy is tried again, less and less often: its files may still be on their way.
    """
    alive = weakref.ref(server)

    def poll() -> None:
        refused, delay, retry_at = None, POLL_S, 0.0
        while True:
            time.sleep(POLL_S)
            if (server := alive()) is None:
                return
            try:
                location = source.locate()
            except (LrpError, OSError, ValueError):
                location = None
            if location != refused:
                delay, retry_at = POLL_S, 0.0
            if location != server.location(group) and time.monotonic() >= retry_at:
                try:
                    server.reload(group)
                except LrpError:
                    refused, retry_at = location, time.monotonic() + delay
                    delay = min(2 * delay, MAX_RETRY_S)
            del server

    def start() -> None:
        if alive() is not None:
            threading.Thread(target=poll, name="lrp-store", daemon=True).start()

    start()
    if hasattr(os, "register_at_fork"):  # web servers load the application, and then fork
        os.register_at_fork(after_in_child=start)
