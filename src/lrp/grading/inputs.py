"""The checks that a stage makes on its inputs before it spends anything."""

from collections.abc import Iterable
from pathlib import Path

from lrp.core.targets import Target, find_target
from lrp.errors import InputError
from lrp.outcomes.rowfile import read_numbered
from lrp.outcomes.rows import RequestRow, Verifier


def read_requests(path: Path) -> list[tuple[int, RequestRow]]:
    """Return the request rows with their line numbers, each with a verifier that can run."""
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet"):
        raise InputError(f"{path} is a table. Turn it into request rows with `lrp collect` first.")
    rows = read_numbered(path, RequestRow)
    if not rows:
        raise InputError(f"{path} holds no requests. Write some with `lrp collect`.")
    for number, row in rows:
        check_request(row, f"{path}, line {number}")
    return rows


def check_request(row: RequestRow, place: str) -> None:
    """Refuse a row that has nothing to ask, or a verifier that cannot run."""
    if row.messages and not (row.raw or any(m.get("content") for m in row.messages)):
        raise InputError(f"{place}, field messages: none has content. Fill it in, or remove it.")
    if row.verifier and row.verified:
        _check_verifier(row.verifier, f"{place}, field")


def require_approval(sources: Iterable[str], approved: bool, use: str) -> None:
    """Refuse real content that nobody has approved for `use`."""
    if not approved and any(source != "synthetic" for source in sources):
        raise InputError(
            f"The rows hold real content, which would be {use}. If that is allowed, add "
            "--approved-content."
        )


def named_anchor(wanted: Target, among: Iterable[Target]) -> Target:
    """Return the one target that `wanted` names."""
    targets = sorted(among)
    for meant in (wanted, Target(wanted.provider or "openrouter", wanted.model)):
        if (found := find_target(meant, targets)) is not None:
            return targets[found]
    if named := [target for target in targets if str(target) == wanted.model]:
        return named[0]
    raise InputError(
        f"The anchor '{wanted}' is not exactly one of the targets: "
        f"{', '.join(map(str, targets))}. Write one of those in --anchor."
    )


def _check_verifier(verifier: Verifier, place: str) -> None:
    from lrp.grading.verifiers import check_spec  # slow to import

    try:
        check_spec(verifier.kind, verifier.spec)
    except InputError as error:
        raise InputError(f"{place} {error}") from None
    if verifier.version not in (None, f"{verifier.kind}.v1"):
        raise InputError(f"{place} verifier.version: only {verifier.kind}.v1 is known.")
