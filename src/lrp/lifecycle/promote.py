"""Make a policy live on the strength of its report, and go back to an earlier one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from lrp.bundle.signing import SIGNATURE_FILE
from lrp.errors import InputError, LrpError
from lrp.evaluate.evidence_file import EVIDENCE_FILE
from lrp.lifecycle.checklist import Item, checklist
from lrp.lifecycle.loading import NO_TRUST_STORE, Signing
from lrp.lifecycle.server_file import update_server_file
from lrp.lifecycle.store import Event, Store
from lrp.policy.config import ServerConfig, load_config
from lrp.policy.release import is_hash_of, store_of
from lrp.policy.source import BUNDLE_FOLDER, CONFIG_FILE, live_folder
from lrp.runtime.policy import Policy
from lrp.training.folder import REPORT_HTML, REPORT_JSON, TRAINING_LOG

REAL_DATA_GATE = "real_data_and_embedding"
# Only these are copied: a user may keep prompts in the same folder.
_PARTS = (BUNDLE_FOLDER, CONFIG_FILE, REPORT_JSON, REPORT_HTML, EVIDENCE_FILE, TRAINING_LOG)


class _StoredGate(msgspec.Struct):
    passed: bool
    blocking: bool = True  # as every gate was in the first release
    inconclusive: bool = False


class _StoredGroup(msgspec.Struct):
    gates: dict[str, _StoredGate]


class _StoredReport(msgspec.Struct):
    bundle_version: str
    config_sha256: str
    synthetic: bool
    promotion_pass: bool
    groups: dict[str, _StoredGroup]

    def gates(self, **state: bool) -> list[str]:
        """Name the gates that are in this state in any group."""
        return sorted(
            {
                name
                for group in self.groups.values()
                for name, gate in group.gates.items()
                if all(getattr(gate, key) == value for key, value in state.items())
            }
        )


@dataclass
class Promotion:
    """The verdict on a policy.

    Attributes:
        status: ``ready`` is a dry run that would have gone through, and ``unchanged`` a policy
            that was live already.
        refusals: Why not, each with its cure.
        notes: What changed in the store's server settings.
    """

    status: Literal["promoted", "unchanged", "ready", "refused"]
    bundle_version: str
    config_sha256: str
    refusals: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failed_gates: list[str] = field(default_factory=list)
    advisory_gates: list[str] = field(default_factory=list)
    inconclusive_gates: list[str] = field(default_factory=list)
    waived: list[str] = field(default_factory=list)
    checklist: list[Item] = field(default_factory=list)
    release: str | None = None
    previous: str | None = None


def promote(
    source: Path,
    to: Path,
    *,
    waive: Sequence[str] = (),
    reason: str = "",
    ledger: str | Path | None = None,
    strict: bool = False,
    dry_run: bool = False,
    signing: Signing = NO_TRUST_STORE,
) -> Promotion:
    """Copy a policy into a store and make it live, unless its evidence refuses that.

    Args:
        waive: Failed gates to override; `reason` goes on the record with them.
        ledger: Where to check the hours in shadow, the smoke test and the latency.
        strict: Also refuse unless every item of the checklist is shown to be met.
    """
    if waive and not reason.strip():
        raise InputError("A waiver goes on the record. Say why, with --reason TEXT.")
    folder = live_folder(source)
    policy = signing.load(folder)
    verdict = _review(folder, policy, waive)
    verdict.checklist += checklist(policy.bundle.manifest, policy.config.deadline_ms, ledger)
    if strict and (unmet := [item.name for item in verdict.checklist if item.status != "ok"]):
        verdict.refusals.append(f"--strict needs the whole checklist. Open: {', '.join(unmet)}.")
    if verdict.refusals:
        verdict.status = "refused"
    if verdict.refusals or dry_run:
        return verdict

    event = Event(
        action="promote",
        bundle_version=verdict.bundle_version,
        config_sha256=verdict.config_sha256,
        waived=verdict.waived,
        reason=reason.strip(),
        checklist={item.name: item.status for item in verdict.checklist},
    )

    def carry_settings() -> None:
        verdict.notes += update_server_file(to, policy.config, folder / CONFIG_FILE)

    def before_switch(copy: Path) -> None:
        _check_release(copy, event, signing)
        carry_settings()

    store = Store(to)
    with store.locked():
        if store.live and _is_copy(to / store.live, folder, event, signing):
            carry_settings()
            verdict.status, verdict.release = "unchanged", store.live
            return verdict
        parts = [folder / name for name in _PARTS if (folder / name).exists()]
        event = store.add(parts, event, before_switch)
    verdict.status, verdict.release, verdict.previous = "promoted", event.release, event.previous
    return verdict


def rollback(
    path: Path,
    *,
    to: str | None = None,
    reason: str = "",
    signing: Signing = NO_TRUST_STORE,
) -> Event:
    """Make live the release that the live one replaced, or the earlier release named by `to`.

    Without `to`, it goes back past releases that have been deleted.
    """
    store = Store(path)
    store.require_live()
    with store.locked():
        live = store.require_live()
        promotions = {
            event.release: event for event in store.history() if event.action == "promote"
        }
        release = _named(to, promotions) if to else _before(live, store, promotions)
        if release == live:
            raise InputError(f"{release} is live already.")
        if not (path / release).exists():
            raise InputError(f"{path / release} has been deleted. `lrp history` lists the others.")
        promotion = store.promotion_of(release)
        signing.load(path / release)  # which holds it against that record
        event = Event(
            action="rollback",
            release=release,
            previous=live,
            bundle_version=promotion.bundle_version,
            config_sha256=promotion.config_sha256,
            reason=reason.strip(),
        )
        store.switch(event)
    return event


def _review(folder: Path, policy: Policy, waive: Sequence[str]) -> Promotion:
    """Hold the report against the bundle and the configuration, then read its gates."""
    verdict = Promotion("ready", policy.version, policy.config.sha256())
    path, refusals = folder / REPORT_JSON, verdict.refusals
    try:
        report = msgspec.json.decode(path.read_bytes(), type=_StoredReport)
    except (FileNotFoundError, msgspec.DecodeError, RecursionError):
        refusals.append(f"{path} is missing or is not a report. `lrp fit` writes one.")
        return verdict
    if unknown := sorted(set(waive) - set(report.gates())):
        raise InputError(f"There is no gate {unknown[0]!r}. Gates: {', '.join(report.gates())}.")
    if report.bundle_version != policy.version:
        refusals.append(
            f"The report is of bundle {report.bundle_version}, not {policy.version}. Fit again."
        )
    # A release's report was matched when it was promoted, and loading has checked it since.
    if not (
        store_of(folder) or is_hash_of(report.config_sha256, policy.config, folder / CONFIG_FILE)
    ):
        refusals.append(
            f"The report is not of this config: {CONFIG_FILE} has changed since. "
            f"Run `lrp eval {folder}` to evaluate it."
        )
    failed = verdict.failed_gates = report.gates(passed=False, blocking=True)
    verdict.advisory_gates = [name for name in report.gates(passed=False) if name not in failed]
    verdict.inconclusive_gates = report.gates(inconclusive=True, blocking=True)
    if report.synthetic or policy.bundle.manifest.synthetic or REAL_DATA_GATE in failed:
        refusals.append(
            "The data or the embedding is synthetic, which cannot be waived. Fit on real outcomes."
        )
    verdict.waived = [name for name in failed if name in waive and name != REAL_DATA_GATE]
    refusals += [
        f"The gate {name} failed. report.html says what to do; or --waive {name} --reason TEXT."
        for name in failed
        if name not in (*waive, REAL_DATA_GATE)
    ]
    if not failed and not (report.promotion_pass and report.gates()):
        refusals.append("The report does not pass the policy, and names no gate. Fit again.")
    if not refusals:
        verdict.checklist.append(_gates_item(verdict))
    return verdict


def _gates_item(verdict: Promotion) -> Item:
    waived = (
        f"Waived: {', '.join(verdict.waived)}. The other checks for harm"
        if verdict.waived
        else "All checks for harm"
    )
    unsure = [name for name in verdict.inconclusive_gates if name not in verdict.waived]
    doubt = f", though inconclusively for {', '.join(unsure)}" if unsure else ""
    advice = f" The report has advice on {', '.join(verdict.advisory_gates)}." * bool(
        verdict.advisory_gates
    )
    return Item("gates", "ok", f"{waived} passed on real outcomes{doubt}.{advice}")


def _check_release(folder: Path, event: Event, signing: Signing) -> None:
    """Raise unless the folder loads, and is what the event approved."""
    policy = signing.load(folder)
    if (policy.version, policy.config.sha256()) != (event.bundle_version, event.config_sha256):
        raise InputError(f"{folder} has changed since it was approved. Promote the policy again.")


def _is_copy(release: Path, folder: Path, event: Event, signing: Signing) -> bool:
    """Say whether a release is whole, and the same as `folder` down to its signature."""
    try:
        _check_release(release, event, signing)
    except (LrpError, OSError):
        return False
    if load_config(release / CONFIG_FILE).model_fields_set & ServerConfig.model_fields.keys():
        return False  # version 0.1.0 copied them, and they may hold a password
    signatures = [root / BUNDLE_FOLDER / SIGNATURE_FILE for root in (release, folder)]
    return len({path.exists() and path.read_bytes() for path in signatures}) == 1


def _before(live: str, store: Store, promotions: dict[str, Event]) -> str:
    previous = (promotions.get(live) or store.promotion_of(live)).previous
    if previous is None:
        raise InputError(f"{live} was the store's first policy: there is none to go back to.")
    earlier = dict(promotions)  # each is taken once, so that no history can make this loop
    while previous and not any((store.path / previous).glob("*")):
        previous = earlier.pop(previous).previous if previous in earlier else None
    if previous is None:
        raise InputError(f"The releases before {live} were deleted: there is none to go back to.")
    return previous


def _named(name: str, promotions: dict[str, Event]) -> str:
    """Find a release that was once live by its number, its folder or its bundle's version."""
    for release, event in reversed(promotions.items()):
        number = Path(release).name.split("-")[0]
        if name in (release, Path(release).name, event.bundle_version) or name.zfill(4) == number:
            return release
    raise InputError(f"No release {name!r} was ever live here. `lrp history` lists them.")
