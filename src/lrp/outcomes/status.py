"""Read the `status` column: whether a call was answered, refused, failed or never made."""

import re
import unicodedata

import polars as pl

from lrp.outcomes.cells import names
from lrp.outcomes.grades import Status
from lrp.outcomes.table import Table

_PATTERNS = {
    Status.OK: r"ok|success(ful)?|succeeded|completed?|done|stop|length|end turn|tool (calls|use)"
    r"|max tokens|pass(ed)?|true|n a|none|null|(http )?2\d\d( .*)?",
    Status.REFUSED: r"refus(ed|al)|content filter(ed)?|blocked",
    Status.MISSING: r"ineligible|skipped|not run|missing|pending",
    Status.FAILED: r"(.* )?[45]\d\d( .*)?|.*(error|exception|time ?out|timed out|rate ?limit).*"
    r"|fail(ed|ure)?|overloaded|(service )?unavailable|too many requests|cancell?ed|false",
}


def statuses(table: Table) -> pl.Series:
    """Return a `Status` for each row. An empty status is OK."""
    written = names(table, "status")
    words = {
        text: re.sub(r"[\W_]+", " ", unicodedata.normalize("NFKC", text[:200]).lower()).strip()
        for text in written.drop_nulls().unique()
    }
    # Beside "pass", "fail" is a verdict on the answer, and not a call that failed.
    verdicts = {"fail", "failed"} if {"pass", "passed"} & set(words.values()) else set()
    meanings = {
        text: Status.OK.value if word in verdicts or not word else _meaning(word)
        for text, word in words.items()
    }
    status = written.fill_null("").replace_strict(
        {"": Status.OK.value, **meanings}, return_dtype=pl.Int8
    )
    table.refuse(
        status.is_null(),
        "status",
        "expected ok, refused, error, timeout, ineligible or an HTTP status code. If the column "
        "means something else, rename it.",
    )
    return status


def _meaning(word: str) -> int | None:
    found = (status for status, pattern in _PATTERNS.items() if re.fullmatch(pattern, word))
    return next((status.value for status in found), None)
