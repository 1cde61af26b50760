"""Read any file that `collect` reads, as requests to route rather than to replay."""

import logging
from collections import Counter
from pathlib import Path

from lrp.dialects.request import read_request
from lrp.dialects.to_chat import Object
from lrp.errors import InputError
from lrp.grading.collect.parsed import ParsedRequest, Skip
from lrp.grading.collect.sources import Source, files_in, skip_notes
from lrp.outcomes.bodies import RequestRecord, session_of, with_own_sessions
from lrp.outcomes.from_rows import request_records
from lrp.outcomes.rows import RequestRow

_log = logging.getLogger(__name__)


def load_requests(path: Path | str) -> list[RequestRecord]:
    """Return the requests in a file or a folder, in order.

    Rows that share an id are one request, so an outcome table can be read too. A row without an
    id is a request of its own, named by its position from 1.
    """
    records: list[RequestRecord] = []
    firsts: dict[str, tuple[str, Object]] = {}
    skipped: Counter[tuple[str, Skip]] = Counter()
    for file in map(Source, files_in(Path(path))):
        for place, found in file.records(None):
            if isinstance(found, Skip):
                skipped[file.format, found] += 1
            elif isinstance(found, ParsedRequest) and found.request_id in firsts:
                first, body = firsts[found.request_id]
                if found.gap is not Skip.NO_QUESTION and _asked(found.body) != _asked(body):
                    raise InputError(
                        f"{file.path}, {place}: {first} has the same id but another prompt. Give "
                        "each request an id of its own."
                    )
            else:
                records.append(record := _record(found, str(len(records) + 1)))
                if found.request_id:
                    firsts[found.request_id] = place, record.body
    if not records:
        raise InputError(" ".join([f"{path} holds no requests.", *skip_notes(skipped)]))
    for note in skip_notes(skipped):
        _log.warning("%s", note)
    return with_own_sessions(records)


def _asked(body: Object) -> list[object]:
    return [body.get(name) for name in ("messages", "input", "system", "instructions", "tools")]


def _record(found: ParsedRequest | RequestRow, position: str) -> RequestRecord:
    if isinstance(found, RequestRow):
        return request_records([found])[0]
    name, request = found.request_id or position, read_request(found.body)
    session = found.session or session_of(request, name)
    slices = found.group, found.project, found.workload
    return RequestRecord(name, request, found.body, session, *slices)
