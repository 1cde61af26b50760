"""Load graded outcomes, or bare requests, from whatever the user has."""

import os
from pathlib import Path
from typing import Any

from lrp.outcomes.bodies import CONTENT, RequestRecord, body_of, session_of
from lrp.outcomes.cells import names
from lrp.outcomes.from_rows import outcomes_from_folder, request_records, row_kind
from lrp.outcomes.from_table import COLUMNS, outcomes_from_table
from lrp.outcomes.grades import Outcomes
from lrp.outcomes.pivot import REQUEST_NAMES
from lrp.outcomes.rows import RequestRow, read_rows
from lrp.outcomes.tables import read_batches, read_table
from lrp.request import read_request


def load_outcomes(source: Any, *, prices: Path | str | None = None) -> Outcomes:
    """Read graded outcomes. The result depends on neither the format nor the order of rows.

    Args:
        source: An outcome table, as a file or a pandas or polars data frame.
        prices: A price file. Without one, costs come from `cost_usd`, else from the catalogue.

    Raises:
        InputError: With the file, row and column at fault, and never their content.
    """
    if isinstance(source, str | os.PathLike) and (path := Path(source)).is_dir():
        files = sorted(p for p in path.iterdir() if p.is_file() and not p.name.startswith("."))
        return outcomes_from_folder(path, files, prices)
    return outcomes_from_table(read_batches(source, known=COLUMNS), prices)


def load_requests(path: Path | str) -> list[RequestRecord]:
    """Read a table with `prompt` or `messages`, in order.

    Rows that share a `request_id` are one request, so an outcome table can be read too. A row
    without an id is a request of its own, named by its position from 1.
    """
    if Path(path).is_file() and row_kind(Path(path)):
        return request_records(read_rows(Path(path), RequestRow))
    table = read_table(path, known=(*CONTENT, *REQUEST_NAMES))
    table.require("prompt", "messages")
    tags = zip(*(names(table, name).fill_null("") for name in REQUEST_NAMES), strict=True)
    texts = zip(*(table.text(name) for name in CONTENT), strict=True)
    records: list[RequestRecord] = []
    seen: dict[str, tuple[int, tuple[str | None, ...]]] = {}
    for index, ((name, session, *slices), cells) in enumerate(zip(tags, texts, strict=True)):
        first, earlier = seen.setdefault(name, (index, cells)) if name else (index, cells)
        if first != index:
            if cells != earlier and any(cells):
                raise table.error(
                    index,
                    "request_id",
                    f"{table.place(first)} has the same id but another prompt. Give each request "
                    "an id of its own.",
                )
            continue
        body = body_of(table, index, dict(zip(CONTENT, cells, strict=True))) or {"messages": []}
        name, request = name or str(index + 1), read_request(body)
        session = session or session_of(request, name)
        records.append(RequestRecord(name, request, body, session, *slices))
    return records
