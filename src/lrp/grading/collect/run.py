"""Read every input, and only then add the new requests to the output."""

import asyncio
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from lrp.core.outputs import check_output
from lrp.errors import InputError
from lrp.grading.collect import logs, otel, transcripts
from lrp.grading.collect.build import NewRow, from_parsed, from_row, settle_sessions
from lrp.grading.collect.expected import VerifierOptions
from lrp.grading.collect.parsed import ParsedRequest, Skip, first_label
from lrp.grading.collect.sources import TABLE, Source, files_in, skip_notes
from lrp.grading.inputs import require_approval
from lrp.outcomes.bodies import digest
from lrp.outcomes.journal import Journal
from lrp.outcomes.rows import RequestRow

_TRAFFIC = (logs.LITELLM, logs.LANGFUSE, otel.NAME, transcripts.NAME)
_NAMED_ROWS = 5

File = str | os.PathLike[str]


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
    sources: File | Sequence[File],
    out: File,
    *,
    approved_content: bool = False,
    group: str | None = None,
    verifier: str = "auto",
    verifier_options: Mapping[str, Any] | None = None,
    distinct: bool = False,
    sample: int | None = None,
    seed: int = 42,
) -> Collected:
    """Add the requests in `sources`, files or folders, to the request rows in `out`.

    Args:
        group: Keep only the requests that were made to this model group.
        verifier: How to check a table's expected answers; "auto" goes by their form.
        distinct: Keep one of equal requests, and name each by its content.
        sample: Keep at most this many requests, taking sessions in an order set by `seed`.

    Raises:
        InputError: For a bad record, a missing approval, or an input that differs from what
            `out` already holds. Nothing is then written.
    """
    grading = VerifierOptions(verifier, dict(verifier_options or {}))
    given = [sources] if isinstance(sources, str | os.PathLike) else sources
    inputs, out = [Path(source) for source in given], Path(out)
    check_output(out, inputs, mark=rb'"lrp\.request\.v')
    paths = dict.fromkeys(f for s in inputs for f in files_in(s) if f.resolve() != out.resolve())
    files = [Source(path) for path in paths]
    entries, skipped, notes = _read(files, grading, group)
    if inputs and not entries:
        raise InputError(" ".join(["Found no prompts.", *notes]))
    use = f"copied into {out}, for later stages to send to providers"
    require_approval((entry.row.source for entry in entries), approved_content, use)
    settle_sessions(entries)
    entries = _unique(entries, distinct)
    chosen = _sample(entries, sample, seed) if sample else entries
    if repeats := len(chosen) - len({entry.content for entry in chosen}):
        notes.append(
            f"{repeats:,} requests repeat an earlier one, and each would be paid for. "
            "--distinct keeps one of each."
        )
    with Journal(out, RequestRow) as journal:
        _refuse_changes(out, journal.rows, entries, files, group)
        new = [entry.row for entry in chosen if entry.row.key not in journal.rows]
        for row in new:
            journal.append(row)
        rows = journal.rows.values()
    sessions, verified = len({row.session_key for row in rows}), sum(row.verified for row in rows)
    return Collected(len(rows), len(new), sessions, verified, skipped, tuple(notes))


async def acollect(sources: File | Sequence[File], out: File, **options: Any) -> Collected:
    """Do what `collect` does, with its options, without blocking the event loop.

    The work runs in a thread, so cancelling the call does not stop it.
    """
    return await asyncio.to_thread(collect, sources, out, **options)


def _source_name(file: Source) -> str:
    return "content_capture" if file.format in _TRAFFIC else f"dataset:{file.path.stem}"


def _read(
    files: Sequence[Source], grading: VerifierOptions, group: str | None
) -> tuple[list[NewRow], int, list[str]]:
    """Return the rows, how many records gave none, and notes on those and on the files."""
    entries: list[NewRow] = []
    skipped: Counter[tuple[str, Skip]] = Counter()
    groups: Counter[str] = Counter()
    for file in files:
        left_out = []
        for position, record in file.records(grading):
            if not isinstance(record, Skip):
                groups[own := _group_of(record, by_model=group is not None)] += 1
                if group not in (None, own):
                    continue
            made = _new_row(f"{file.path}, {position}", record, file)
            if isinstance(made, NewRow):
                entries.append(made)
            else:
                skipped[file.format, made] += 1
                left_out += [position] * (file.format == TABLE)
        if left_out:
            more = ", ..." * (len(left_out) > _NAMED_ROWS)
            file.notes.append(f"Left out: {', '.join(left_out[:_NAMED_ROWS])}{more}.")
    on_files = [f"{file.path}: {note}" for file in files for note in file.notes]
    return entries, skipped.total(), [*_group_notes(groups, group), *skip_notes(skipped), *on_files]


def _new_row(place: str, record: ParsedRequest | RequestRow | Skip, file: Source) -> NewRow | Skip:
    if isinstance(record, RequestRow):
        return from_row(place, record)
    made = record if isinstance(record, Skip) else from_parsed(place, record, _source_name(file))
    if file.format == TABLE and made in (Skip.NO_CONTENT, Skip.UNKNOWN):
        raise InputError(
            f'{place}: these messages cannot be sent. Each needs a "role", such as "user", and a '
            '"content", and one must come before the last reply.'
        )
    return made


def _group_of(record: ParsedRequest | RequestRow, *, by_model: bool) -> str:
    """Return a request's group. With `by_model`, the model that it asked for can stand in."""
    if isinstance(record, RequestRow):
        return record.group or (first_label(record.body().get("model")) if by_model else "")
    asked_for = first_label(record.body.get("model")) if by_model else ""
    return record.group or record.model_group or asked_for


def _group_notes(groups: Counter[str], chosen: str | None) -> list[str]:
    others = Counter({name: count for name, count in groups.items() if name != chosen})
    listed = ", ".join(f"{name or 'none'} ({count:,})" for name, count in others.most_common(8))
    if chosen is None:
        several = len(groups) > 1
        return [f"The requests are of several groups: {listed}. --group picks one."] * several
    return [f"Passed over the requests of groups other than '{chosen}': {listed}."] * bool(others)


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
    out: Path,
    stored: Mapping[Any, RequestRow],
    entries: Sequence[NewRow],
    files: Sequence[Source],
    group: str | None,
) -> None:
    cure = "Answers may have been bought for it, so undo the change or choose another --out."
    for entry in entries:
        if not (earlier := stored.get(entry.row.key)):
            continue
        # A log that has grown can show that a trace id was a session, or an opening was not.
        derived = entry.trace or entry.turn_hashes
        row = replace(entry.row, session_key=earlier.session_key) if derived else entry.row
        if not _same(earlier, row):
            raise InputError(
                f"{entry.place}: this request has changed since it went into {out}. {cure}"
            )
    tables = {_source_name(file): file.path for file in files if file.format == TABLE}
    present = {entry.row.key for entry in entries}
    for row in stored.values():
        if row.source in tables and row.key not in present and group in (None, row.group):
            raise InputError(
                f"{tables[row.source]} has changed: a request that went into {out} is no longer "
                f"there. {cure}"
            )
