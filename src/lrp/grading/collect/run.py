"""Read every input, and only then add the new requests to the output."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from lrp.core.outputs import check_output
from lrp.errors import InputError
from lrp.grading.collect import logs, otel
from lrp.grading.collect.build import NewRow, from_parsed, from_row, join_traces
from lrp.grading.collect.expected import VerifierOptions
from lrp.grading.collect.parsed import ParsedRequest, Skip
from lrp.grading.collect.sources import TABLE, Source, files_in
from lrp.grading.inputs import require_approval
from lrp.outcomes.bodies import digest
from lrp.outcomes.journal import Journal
from lrp.outcomes.rows import RequestRow

_TO_LOG_PROMPTS = {
    logs.LITELLM: "Set store_prompts_in_spend_logs, and leave turn_off_message_logging off.",
    logs.LANGFUSE: "Export the observations, not the traces, with their input.",
    logs.BATCH: "Give the batch's input file, not its results.",
    otel.NAME: "Turn on OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT, for spans.",
}
_TRAFFIC = (logs.LITELLM, logs.LANGFUSE, otel.NAME)


@dataclass(frozen=True)
class Collected:
    """What a run did.

    Attributes:
        requests: How many the output now holds. `sessions` and `verified` count among these.
        skipped: Records that gave no request; `notes` says why.
    """

    requests: int
    added: int
    sessions: int
    verified: int
    skipped: int
    notes: tuple[str, ...]


def collect(
    sources: Sequence[Path],
    out: Path,
    *,
    approved_content: bool = False,
    verifier: str = "auto",
    verifier_options: Mapping[str, Any] | None = None,
    distinct: bool = False,
    sample: int | None = None,
    seed: int = 42,
) -> Collected:
    """Add the requests in `sources`, files or folders, to the request rows in `out`.

    Args:
        verifier: How to check a table's expected answers; "auto" goes by their form.
        distinct: Keep one of equal requests, and name each by its content.
        sample: Keep at most this many requests, taking sessions in an order set by `seed`.

    Raises:
        InputError: For a bad record, a missing approval, or an input that differs from what
            `out` already holds. Nothing is then written.
    """
    grading = VerifierOptions(verifier, dict(verifier_options or {}))
    check_output(out, sources, mark=rb'"lrp\.request\.v')
    paths = dict.fromkeys(f for s in sources for f in files_in(s) if f.resolve() != out.resolve())
    files = [Source(path) for path in paths]
    entries, skipped = _read(files, grading)
    notes = [*_skip_notes(skipped), *(f"{f.path}: {note}" for f in files for note in f.notes)]
    if sources and not entries:
        raise InputError(" ".join(["Found no prompts.", *notes]))
    use = f"copied into {out}, for later stages to send to providers"
    require_approval((entry.row.source for entry in entries), approved_content, use)
    join_traces(entries)
    entries = _unique(entries, distinct)
    chosen = _sample(entries, sample, seed) if sample else entries
    if repeats := len(chosen) - len({entry.content for entry in chosen}):
        notes.append(
            f"{repeats:,} requests repeat an earlier one, and each would be paid for. "
            "--distinct keeps one of each."
        )
    with Journal(out, RequestRow) as journal:
        _refuse_changes(out, journal.rows, entries, files)
        new = [entry.row for entry in chosen if entry.row.key not in journal.rows]
        for row in new:
            journal.append(row)
        rows = journal.rows.values()
    sessions, verified = len({row.session_key for row in rows}), sum(row.verified for row in rows)
    return Collected(len(rows), len(new), sessions, verified, skipped.total(), tuple(notes))


def _source_name(file: Source) -> str:
    return "content_capture" if file.format in _TRAFFIC else f"dataset:{file.path.stem}"


def _read(
    files: Sequence[Source], grading: VerifierOptions
) -> tuple[list[NewRow], Counter[tuple[str, Skip]]]:
    entries: list[NewRow] = []
    skipped: Counter[tuple[str, Skip]] = Counter()
    for file in files:
        for position, record in file.records(grading):
            place = f"{file.path}, {position}"
            if isinstance(record, RequestRow):
                entries.append(from_row(place, record))
                continue
            made = (
                from_parsed(place, record, _source_name(file))
                if isinstance(record, ParsedRequest)
                else record
            )
            if isinstance(made, NewRow):
                entries.append(made)
            elif file.format == TABLE and made in (Skip.NO_CONTENT, Skip.UNKNOWN):
                raise InputError(
                    f'{place}: these messages cannot be sent. Each needs a "role", such as "user", '
                    'and a "content", and one must come before the last reply.'
                )
            else:
                skipped[file.format, made] += 1
    return entries, skipped


def _skip_notes(skipped: Counter[tuple[str, Skip]]) -> list[str]:
    notes = []
    for (kind, reason), count in skipped.items():
        nothing_else = reason is Skip.NOT_A_CHAT and kind == logs.LANGFUSE and len(skipped) == 1
        cure = _TO_LOG_PROMPTS.get(kind, "") if reason is Skip.NO_CONTENT or nothing_else else ""
        notes.append(f"{kind}: left out {count:,} that {reason.value}. {cure}".strip())
    return notes


def _same(first: RequestRow, second: RequestRow) -> bool:
    """Compare rows. A renamed file, or another model in the logged body, changes nothing."""

    def essence(row: RequestRow) -> RequestRow:
        raw = row.raw and {name: value for name, value in row.raw.items() if name != "model"}
        return replace(row, source=row.source.partition(":")[0], captured_at=None, raw=raw)

    return first == second or essence(first) == essence(second)


def _unique(entries: Iterable[NewRow], distinct: bool) -> list[NewRow]:
    kept: dict[str, NewRow] = {}
    retries = set()
    for entry in entries:
        if entry.trace:  # a gateway logs each attempt at one request under one trace
            if (entry.trace, entry.content) in retries:
                continue
            retries.add((entry.trace, entry.content))
        if distinct:
            entry.row = replace(entry.row, request_id=entry.content)
        first = kept.setdefault(entry.row.request_id, entry)
        if first.content == entry.content and first.row.verifier != entry.row.verifier:
            raise InputError(
                f"{entry.place}: the same request as at {first.place}, with another expected "
                "answer or verifier. Keep one, or give each its own request_id."
            )
        if not distinct and not _same(first.row, entry.row):
            raise InputError(
                f"{entry.place}, field request_id: {first.place} has the same id for another "
                "request. Give each its own id, or add --distinct to name them by content."
            )
    return list(kept.values())


def _sample(entries: Sequence[NewRow], size: int, seed: int) -> list[NewRow]:
    """Take whole sessions but for the last, so that a larger sample contains a smaller one."""
    order = sorted(entries, key=lambda entry: digest(f"sample {seed} {entry.row.session_key}"))
    chosen = {entry.row.key for entry in order[:size]}
    return [entry for entry in entries if entry.row.key in chosen]


def _refuse_changes(
    out: Path, stored: Mapping[Any, RequestRow], entries: Sequence[NewRow], files: Sequence[Source]
) -> None:
    cure = "Answers may have been bought for it, so undo the change or choose another --out."
    for entry in entries:
        if not (earlier := stored.get(entry.row.key)):
            continue
        # A log that has grown can show that a trace id was a session after all.
        row = replace(entry.row, session_key=earlier.session_key) if entry.trace else entry.row
        if not _same(earlier, row):
            raise InputError(
                f"{entry.place}: this request has changed since it went into {out}. {cure}"
            )
    tables = {_source_name(file): file.path for file in files if file.format == TABLE}
    present = {entry.row.key for entry in entries}
    for row in stored.values():
        if row.source in tables and row.key not in present:
            raise InputError(
                f"{tables[row.source]} has changed: a request that went into {out} is no longer "
                f"there. {cure}"
            )
