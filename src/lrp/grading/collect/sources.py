"""Recognise a file by its content, and yield what each of its records holds."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from lrp.dialects.to_chat import Object
from lrp.errors import InputError
from lrp.grading.collect import gemini, logs, otel, prompts, transcripts
from lrp.grading.collect.expected import VerifierOptions, verifier_for
from lrp.grading.collect.parsed import ParsedRequest, Skip, as_object, as_objects, first_name
from lrp.outcomes.formats.text import first_character, json_values, reading
from lrp.outcomes.from_rows import row_kind
from lrp.outcomes.importers import lm_eval
from lrp.outcomes.rowfile import decode_row, numbered_rows
from lrp.outcomes.rows import RequestRow
from lrp.outcomes.table import Columns
from lrp.outcomes.tables import read_batches

ROWS, TABLE = "file of request rows", "table of prompts"
SAMPLES, GEMINI = "lm-eval samples", "file of Gemini requests"
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".log", ".csv", ".tsv", ".parquet", ".xlsx", ".gz")
_LOG_COLUMNS = Columns(logs.COLUMNS)
_TABLE_COLUMNS = Columns((*prompts.COLUMNS, *logs.COLUMNS), as_shown=prompts.AS_SHOWN)
_TO_LOG_PROMPTS = {
    logs.LITELLM: "Set store_prompts_in_spend_logs, and leave turn_off_message_logging off.",
    logs.LANGFUSE: "Export the observations, not the traces, with their input.",
    logs.BATCH: "Give the batch's input file, not its results.",
    otel.NAME: "Turn on OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT, for spans.",
}

Record = tuple[str, ParsedRequest | Skip | RequestRow]


@dataclass
class Source:
    """One input file.

    Attributes:
        format: What it turned out to be; set while it is read.
        notes: What the user should know of how it was read.
    """

    path: Path
    format: str = TABLE
    notes: list[str] = field(default_factory=list)

    def records(self, grading: VerifierOptions | None) -> Iterator[Record]:
        """Yield each record's place in the file, and its request or why it has none.

        Args:
            grading: How to check expected answers; None if the requests will only be routed.
        """
        with self.path.open("rb") as file:
            if file.read(2) == b"\x1f\x8b":
                raise InputError(f"{self.path} is compressed. Unpack it with gunzip first.")
        with reading(self.path):
            if row_kind(self.path):
                self.format = ROWS
                rows = numbered_rows(self.path, RequestRow)
                yield from ((f"line {number}", row) for number, row in rows)
            elif first_character(self.path) in ("{", "[") and self.path.suffix.lower() != ".csv":
                yield from self._json_records(grading)
            else:
                yield from self._table_records(grading)

    def _json_records(self, grading: VerifierOptions | None) -> Iterator[Record]:
        records = (
            item
            for line, value, _ in json_values(self.path)
            for item in _unwrap(f"line {line}", value)
        )
        first = next(records, None)
        if first and str(first[1].get("schema_version")).startswith("lrp."):  # rows, as a list
            self.format = ROWS
            for place, row in chain([first], records):
                yield place, decode_row(json.dumps(row), RequestRow, f"{self.path}, {place}")
            return
        if first and transcripts.is_entry(first[1]):
            self.format, self.notes = transcripts.NAME, [transcripts.NOTE]
            yield from transcripts.read_entries(chain([first], records))
            return
        if first and lm_eval.is_sample(first[1]):
            self.format = SAMPLES
            yield from ((place, _sample(each, grading)) for place, each in chain([first], records))
            return
        if first and isinstance(first[1].get("contents"), list):
            self.format = GEMINI
            for place, record in chain([first], records):
                body = gemini.chat_body(record)
                yield place, body if isinstance(body, Skip) else ParsedRequest(body)
            return
        found = first and (
            otel.NAME if otel.is_telemetry(first[1]) else logs.format_of(_named(first[1]))
        )
        if not first or not found:
            yield from self._table_records(grading)
            return
        self.format = found
        for place, record in chain([first], records):
            if otel.is_telemetry(record):
                for number, span in enumerate(otel.spans_in(record), 1):
                    yield f"{place}, span {number}", otel.read_span(span)
            else:
                reader = logs.READERS.get(logs.format_of(record := _named(record)) or "")
                yield place, reader(record) if reader else Skip.UNKNOWN

    def _table_records(self, grading: VerifierOptions | None) -> Iterator[Record]:
        for table in read_batches(self.path, known=_TABLE_COLUMNS, every_row=True):
            self.format = logs.format_of(table.frame.row(0, named=True)) or TABLE
            requests: Iterator[ParsedRequest | Skip]
            if self.format == TABLE:
                requests = prompts.read_prompts(table, grading)
                self.notes = prompts.column_notes(table)
            else:
                requests = map(logs.READERS[self.format], table.frame.iter_rows(named=True))
            yield from ((table.place(index), each) for index, each in enumerate(requests))


def skip_notes(skipped: Counter[tuple[str, Skip]]) -> list[str]:
    """Say how many records of each format were left out and why, with the cure if there is one."""
    notes = []
    for (kind, reason), count in skipped.items():
        nothing_else = reason is Skip.NOT_A_CHAT and kind == logs.LANGFUSE and len(skipped) == 1
        cure = _TO_LOG_PROMPTS.get(kind, "") if reason is Skip.NO_CONTENT or nothing_else else ""
        notes.append(f"{kind}: left out {count:,} that {reason.value}. {cure}".strip())
    return notes


def files_in(path: Path) -> list[Path]:
    """Return a file, or the data files below a folder, except rows that are not requests."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() in _SUFFIXES
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and file.is_file()
        and file.stat().st_size
        and row_kind(file) in (None, "lrp.request")
        and not (file.name.startswith("results_") and any(file.parent.glob(lm_eval.FILES)))
    ]
    if not files:
        raise InputError(f"{path} holds no JSON, CSV, Parquet or xlsx file. Check the path.")
    return files


def _sample(sample: Object, grading: VerifierOptions | None) -> ParsedRequest | Skip:
    """Read what lm-eval asked. A task that only scored given continuations asked nothing."""
    prompt, settings = lm_eval.request_of(sample.get("arguments"))
    messages = [item for item in as_objects(prompt) if "role" in item]
    if not (messages or (prompt and isinstance(prompt, str))):
        return Skip.NO_CONTENT
    body = {"messages": messages or [{"role": "user", "content": prompt}]}
    if settings is None:
        return ParsedRequest(body, gap=Skip.NOT_A_CHAT)
    expected = first_name(sample.get("target")) or None
    verifier = verifier_for(expected, None, body, grading) if grading else None
    return ParsedRequest(body, verifier=verifier)


def _named(record: Object) -> Object:
    """Key a record by the readers' own names: Langfuse spells them two ways."""
    return {name: value for key, value in record.items() if (name := _LOG_COLUMNS.name_of(key))}


def _unwrap(place: str, value: Any) -> Iterator[tuple[str, Object]]:
    """Yield the records of a list, a page of an API's reply, or a trace with its observations."""
    if isinstance(value, dict):
        trace = as_object(value.get("trace")) or value
        observations = value.get("observations") or trace.get("observations")
        if isinstance(observations, list) and all(isinstance(o, dict) for o in observations):
            shared = {"sessionId": trace.get("sessionId"), "traceName": trace.get("name")}
            value = [shared | {k: v for k, v in o.items() if v is not None} for o in observations]
        elif isinstance(value.get("data"), list) and not value.keys() & set(prompts.COLUMNS):
            value = value["data"]
    if not isinstance(value, list):
        yield place, value if isinstance(value, dict) else {}
        return
    for number, item in enumerate(value, 1):
        for _, record in _unwrap("", item if isinstance(item, dict) else None):
            yield f"{place}, item {number}", record
