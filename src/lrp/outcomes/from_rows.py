"""Turn the pipeline's requests, responses and judgments into outcomes."""

import math
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from lrp.core.arrays import Floats
from lrp.core.files import open_unicode
from lrp.core.notes import Note
from lrp.core.price_sources import FROM_RESPONSES, UNKNOWN
from lrp.core.prices import Price
from lrp.core.targets import Target
from lrp.dialects.request import read_request
from lrp.errors import InputError
from lrp.features.answers import Reading, read_reply
from lrp.outcomes.answers import with_answers
from lrp.outcomes.bodies import RequestRecord, session_of, with_own_sessions
from lrp.outcomes.costs import settle_costs
from lrp.outcomes.grades import TOKEN_COUNTS, Grades, GradingCost, Outcomes, Status
from lrp.outcomes.pivot import MEASURES, REQUEST_NAMES, TAGS, evidence_notes, pivot
from lrp.outcomes.rowfile import MAX_ROW_BYTES, R
from lrp.outcomes.rows import (
    STOPPED,
    Attempt,
    JudgmentRow,
    Pricing,
    RequestRow,
    ResponseRow,
    read_rows,
)

_TAG = re.compile(r'"schema_version"\s*:\s*"(lrp\.[a-z_]+)\.v\d+"')
_MAKERS = {"lrp.request": "collect", "lrp.response": "fanout", "lrp.judgment": "judge"}
_STATUSES = {"ok": Status.OK, "refused": Status.REFUSED, "ineligible": Status.MISSING}
_SCHEMA: dict[str, Any] = {
    **dict.fromkeys(("request", "target"), pl.UInt32),
    **dict.fromkeys(MEASURES, pl.Float64),
    **dict.fromkeys(TAGS, pl.String),
    "status": pl.Int8,
    "billed": pl.Boolean,
}


def row_kind(path: Path) -> str | None:
    """Return the kind of a row file, such as "lrp.request", by its first row; else None."""
    with open_unicode(path, errors="replace") as file:
        head = file.read(4096).lstrip()
        if not head.startswith("{"):
            return None
        first = (head + file.readline(MAX_ROW_BYTES)).partition("\n")[0]
    found = _TAG.search(first)
    return found[1] if found else None


def request_records(rows: Iterable[RequestRow]) -> list[RequestRecord]:
    """Read each request row as serving would read its body."""
    records = []
    for row in rows:
        request = read_request(body := row.body())
        session = row.session_key or session_of(request, row.request_id)
        slices = row.group, row.caller.project, row.workload or ""
        records.append(RequestRecord(row.request_id, request, body, session, *slices))
    return with_own_sessions(records)


def outcomes_from_folder(
    folder: Path, files: Sequence[Path], prices: Path | str | None, with_text: bool = False
) -> Outcomes:
    """Read the row files of a folder, whatever their names. Requests are in order of id."""
    kinds = {path: row_kind(path) for path in files}

    def rows_of(kind: str, row_type: type[R]) -> list[tuple[Path, R]]:
        paths = [path for path in files if kinds[path] == kind]
        if not paths:
            raise InputError(
                f"{folder} has no file of {kind}.v1 rows. Make it with `lrp {_MAKERS[kind]}`."
            )
        return [(path, row) for path in paths for row in read_rows(path, row_type)]

    requests = sorted(_merged(rows_of("lrp.request", RequestRow)), key=lambda row: row.request_id)
    answers, judgments = rows_of("lrp.response", ResponseRow), rows_of("lrp.judgment", JudgmentRow)
    answers.sort(key=lambda pair: pair[1].started_at or "")
    judgments.sort(key=lambda pair: pair[1].judged_at or "")
    # To judge a new model, the anchor may have been asked again. Its first answer stands.
    anchors = {row.target.identity for _, row in judgments if row.detail.anchor_identity}
    repeatable = {row.key for _, row in answers if row.target.identity in anchors}
    records, responses = request_records(requests), _merged(answers, repeatable)
    grades, notes = _join(
        {name: [getattr(record, name) for record in records] for name in REQUEST_NAMES},
        responses,
        _merged(judgments, repeatable),
        source=folder.resolve().name,
        synthetic=any(row.source == "synthetic" for row in requests),
        sizes=np.array([record.request.input_tokens for record in records], dtype=float),
        prices=prices,
    )
    tried = np.flatnonzero(grades.status.any(axis=1))
    if left := len(grades) - len(tried):
        notes.append(Note(f"Requests that no model was asked, left out: {left:,}."))
    asked = [records[row].request for row in tried]
    outcomes = Outcomes(asked, grades.take(tried), tuple(notes), _paid(answers, judgments))
    return with_answers(outcomes, _readings(outcomes.grades, responses)) if with_text else outcomes


def _readings(grades: Grades, responses: list[ResponseRow]) -> Iterator[tuple[int, int, Reading]]:
    row_of = {name: position for position, name in enumerate(grades.request_id.tolist())}
    for row in responses:
        if row.final and row.request_id in row_of and row.target.identity in grades.targets:
            reading = read_reply(row.content, row.tool_calls or (), row.check_passed)
            yield row_of[row.request_id], grades.targets.index(row.target.identity), reading


def _paid(
    answers: list[tuple[Path, ResponseRow]], judgments: list[tuple[Path, JudgmentRow]]
) -> GradingCost | None:
    """Add up the calls in the rows. A copy of a row is not counted again."""
    made = {(row.key, row.started_at): row for _, row in answers if row.attempts}
    judged = {(row.key, row.judged_at): row for _, row in judgments if row.judge_model}
    calls = [_cost(attempt) for row in made.values() for attempt in row.attempts]
    votes = [row.judge_cost_usd for row in judged.values()]
    if not calls:  # rows from another program
        return None
    answers_usd, judge_usd = (math.fsum(filter(None, costs)) for costs in (calls, votes))
    return GradingCost(answers_usd, judge_usd, calls.count(None) + votes.count(None))


def _merged(found: list[tuple[Path, R]], repeatable: Container[object] = ()) -> list[R]:
    rows: dict[object, tuple[Path, R]] = {}
    for path, row in found:
        other, earlier = rows.setdefault(row.key, (path, row))
        if row.final and not earlier.final:
            rows[row.key] = path, row
        elif row.final and earlier != row and row.key not in repeatable:
            raise InputError(
                f"{other} and {path} hold different rows for the same request. Move the file "
                "that is out of date to another folder."
            )
    return [row for _, row in rows.values()]


def grades_from_rows(
    request_ids: Sequence[str],
    sessions: Sequence[str],
    *,
    responses: Iterable[ResponseRow],
    judgments: Iterable[JudgmentRow],
    groups: Sequence[str] | None = None,
    projects: Sequence[str] | None = None,
    workloads: Sequence[str] | None = None,
    source: str = "the responses",
    synthetic: bool = False,
    prices: Path | str | None = None,
    notes: list[Note] | None = None,
) -> Grades:
    """Return the grades of exactly these requests, in this order. Rows of others are ignored.

    Args:
        synthetic: Marks the grades so even if no response or judgment is.
        notes: A list to add to what the user should know about the rows.
    """
    given = (request_ids, sessions, groups, projects, workloads)
    blank = [""] * len(request_ids)
    grades, found = _join(
        {n: blank if v is None else list(v) for n, v in zip(REQUEST_NAMES, given, strict=True)},
        responses,
        judgments,
        source=source,
        synthetic=synthetic,
        sizes=None,
        prices=prices,
    )
    if notes is not None:
        notes += found
    return grades


def _join(
    requests: dict[str, list[str]],
    responses: Iterable[ResponseRow],
    judgments: Iterable[JudgmentRow],
    *,
    source: str,
    synthetic: bool,
    sizes: Floats | None,
    prices: Path | str | None,
) -> tuple[Grades, list[Note]]:
    row_of = {name: position for position, name in enumerate(requests["request_id"])}
    answers = [row for row in responses if row.request_id in row_of]
    stopped = {row.target.identity for row in answers if row.error_class == STOPPED}
    answers = [row for row in answers if row.target.identity not in stopped]
    judged = {row.key: row for row in judgments if row.request_id in row_of}
    if not any(row.key in judged for row in answers):
        raise InputError(
            f"{source}: no request has both a response and a judgment. Check that the files come "
            "from one run of `lrp fanout` and `lrp judge`."
        )
    targets = tuple(sorted({row.target.identity for row in answers}))
    column_of = {target: position for position, target in enumerate(targets)}
    places = [(row_of[row.request_id], column_of[row.target.identity]) for row in answers]
    calls = pl.DataFrame(
        [
            {"request": request, "target": target, **_call(row, judged.get(row.key))}
            for row, (request, target) in zip(answers, places, strict=True)
        ],
        schema=_SCHEMA,
    )
    synthetic |= "synthetic" in {r.source for r in answers} | {r.source for r in judged.values()}
    grades = pivot(source, pl.DataFrame(requests), targets, calls, synthetic=synthetic)
    grades, notes = settle_costs(_with_stored_prices(grades, answers), sizes, prices)
    for row, place in zip(answers, places, strict=True):
        if any(_cost(attempt) is None and not attempt.usage for attempt in row.attempts[:-1]):
            grades.cost_usd[place] = np.nan  # an attempt that timed out may have been billed
    if any(j.detail.anchor_identity and j.quality and not j.detail.votes for j in judged.values()):
        notes.append(
            Note(
                "These judgments give the anchor 1 without judging it, which understates every "
                "other model. Run `lrp judge` to judge the anchor like the rest."
            )
        )
    notes += [Note(f"'{t}' is left out: fanout stopped it as of no use.") for t in sorted(stopped)]
    return grades, [*evidence_notes(grades), *notes]


def _call(row: ResponseRow, judgment: JudgmentRow | None) -> dict[str, Any]:
    paid: Sequence[Attempt | ResponseRow] = [*row.attempts[:-1], row]
    costs = [_cost(attempt) for attempt in paid]
    if costs[-1] is None and row.attempts:
        costs[-1] = _cost(row.attempts[-1])
    return {
        "status": _STATUSES.get(row.status, Status.FAILED).value,
        "quality": judgment and judgment.quality,
        "method": judgment and judgment.method,
        **{name: getattr(row.usage, name, None) for name in TOKEN_COUNTS},
        "cost_usd": None if None in costs else sum(filter(None, costs)),
        "billed": row.billed_cost_usd is not None,
        "latency_ms": row.duration_ms,
        "ttfb_ms": row.ttfb_ms,
        "serving_provider": row.serving_provider,
    }


def _cost(call: Attempt | ResponseRow) -> float | None:
    if call.billed_cost_usd is not None:
        return call.billed_cost_usd
    turned_away = isinstance(call, Attempt) and (call.http_status or 0) >= 400 and not call.usage
    return 0.0 if turned_away and call.cost_usd is None else call.cost_usd


def _with_stored_prices(grades: Grades, answers: Sequence[ResponseRow]) -> Grades:
    """Give each target the latest price that was stored with its responses."""
    stored: dict[Target, set[Pricing]] = {target: set() for target in grades.targets}
    for row in answers:
        if row.pricing:
            stored[row.target.identity].add(row.pricing)
    latest = [
        max(seen, key=lambda price: (price.fetched_at or "", repr(price)), default=None)
        for seen in stored.values()
    ]
    return replace(
        grades,
        prices=tuple(pricing.price if pricing else Price() for pricing in latest),
        price_sources=tuple(FROM_RESPONSES if pricing else UNKNOWN for pricing in latest),
    )
