"""The checks that a stage makes on its inputs before it spends anything."""

from collections.abc import Iterable
from pathlib import Path

from lrp.errors import InputError
from lrp.outcomes.rowfile import read_numbered
from lrp.outcomes.rows import RequestRow, Verifier


def read_requests(path: Path) -> list[tuple[int, RequestRow]]:
    """Return the request rows with their line numbers, each with a verifier that can run."""
    rows = read_numbered(path, RequestRow)
    if not rows:
        raise InputError(f"{path} holds no requests. Write some with `lrp collect`.")
    for number, row in rows:
        place = f"{path}, line {number}, field"
        if row.messages and not (row.raw or any(m.get("content") for m in row.messages)):
            raise InputError(f"{place} messages: none has content. Fill it in, or remove the row.")
        if row.verifier and row.verified:
            _check_verifier(row.verifier, place)
    return rows


def require_approval(sources: Iterable[str], approved: bool, use: str) -> None:
    """Refuse real content that nobody has approved for `use`."""
    if not approved and any(source != "synthetic" for source in sources):
        raise InputError(
            f"The rows hold real content, which would be {use}. If that is allowed, add "
            "--approved-content."
        )


def require_apart(out: Path, *others: Path | None) -> None:
    """Refuse to write over an input."""
    if any(other and other.resolve() == out.resolve() for other in others):
        raise InputError(f"{out} is named twice. Write the output to a file of its own.")


def _check_verifier(verifier: Verifier, place: str) -> None:
    from lrp.grading.verifiers import check_spec  # slow to import

    try:
        check_spec(verifier.kind, verifier.spec)
    except InputError as error:
        raise InputError(f"{place} {error}") from None
    if verifier.version not in (None, f"{verifier.kind}.v1"):
        raise InputError(f"{place} verifier.version: only {verifier.kind}.v1 is known.")
