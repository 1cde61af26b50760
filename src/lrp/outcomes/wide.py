"""Turn a table with a column per model into one with a row per request and model."""

import re
from pathlib import Path

import polars as pl

from lrp.core.notes import Note
from lrp.core.price_catalogue import catalogue
from lrp.core.price_sources import resolve_price
from lrp.core.targets import Target
from lrp.outcomes import cells
from lrp.outcomes.headings import QUALITIES
from lrp.outcomes.prices import read_prices
from lrp.outcomes.table import LINE, REST, ROW, Table, check_rows

# The words that a heading may join to a model's name. Those under "" are not read.
_MEASURES = {
    "check_passed": r"check.?passed",
    "quality": "|".join(name.replace("_", ".?") for name in QUALITIES),
    "cost_usd": r"(total.?)?cost(\W*_?usd)?",
    "input_tokens": r"(input|prompt).?tokens",
    "output_tokens": r"(output|completion).?tokens",
    "latency_ms": r"latency\W*_?ms",
    "response": r"(model.?)?response|output",
    "": r"answer|latency|time|seconds|price|tokens|confidence",
}
_SHARED = ("content", "prompt", "messages", "request_id", "session_id", "group", "project")
_ALSO_SHARED = ("workload", "input_tokens", "source", "synthetic")
# Columns that may hold only 0 to 1, or yes and no, and yet describe the request.
_NOT_A_MODEL = re.compile(
    r"((.*[\W_])?(id|index|idx|no|number|difficulty|label)|unnamed.*|(is|has|needs)[\W_].*|#|n|row"
    r"|turn|seed|epoch|fold|split|level|weight|temperature|cost|price|latency|time|expected.*"
    r"|reference.*|answer|target|gold|ground.?truth|hard|easy|reviewed|verified|checked"
    r"|total|sum|average|avg|mean|overall|best|oracle.*)\W*",
    re.IGNORECASE,
)
_LIKE_A_MODEL = re.compile(r"(?i)[/:]|[-.]v?\d|\d[-.b]|model|llm")


def to_long(table: Table, prices: Path | str | None, answers: bool) -> tuple[Table, list[Note]]:
    """Return a row for each grade. A table with under two columns of grades stays as it is.

    Args:
        table: Read with the rest of its columns.
        answers: Whether to keep the columns that a cascade learns from.
    """
    headings: dict[str, dict[str, str]] = {}
    for column in table.frame.columns:
        if column.startswith(REST):
            model, measure = _split(heading := column.removeprefix(REST))
            wanted = measure and (answers or measure not in ("response", "check_passed"))
            if wanted and not (_NOT_A_MODEL.fullmatch(model) or heading.lower().startswith("is_")):
                headings.setdefault(model, {})[measure] = heading
    models = {
        model: own
        for model, own in headings.items()
        if "quality" in own and cells.mostly_grades(table.frame[REST + own["quality"]])
    }
    if len(models) < 2:  # grades on another scale, as in `small_score`, then get their own error
        models = {m: own for m, own in headings.items() if own.get("quality", m) != m}
    if len(models) < 2:
        return table, []
    notes = []
    if len(known := _known(models, prices)) >= 2 and (others := sorted(models.keys() - known)):
        models = {model: own for model, own in models.items() if model in known}
        notes.append(
            Note(
                f"Not read as models, since they have no price: {', '.join(others[:12])}. If one "
                "is a model, give its price with --prices, or end its heading with `_score`."
            )
        )
    check_rows(table.source, len(table) * len(models))
    shared = table.frame.select(n for n in (ROW, LINE, *_SHARED, *_ALSO_SHARED) if n in table)
    parts = [
        shared.with_columns(*(_read(table, *each) for each in own.items()), model=pl.lit(model))
        for model, own in models.items()
    ]
    frame = pl.concat(parts, how="diagonal_relaxed")
    # An empty cell is a model that was not asked, and not an answer that lacks its grade.
    frame = frame.with_columns(status=pl.when(pl.col("quality").is_null()).then(pl.lit("skipped")))
    names = ", ".join(list(models)[:12]) + ", ..." * (len(models) > 12)
    note = Note(f"Read as a column of grades for each of {len(models)} models: {names}.")
    return table.with_frame(frame), [note, *notes]


def _known(models: dict[str, dict[str, str]], prices: Path | str | None) -> set[str]:
    """Return those of which more than their 0s and 1s says that they are models."""
    listed = None if prices is None else read_prices(prices)
    return {
        model
        for model, own in models.items()
        if own != {"quality": model}
        or _LIKE_A_MODEL.search(model)
        or resolve_price(Target("", model), listed, catalogue).price.known
    }


def _split(heading: str) -> tuple[str, str]:
    """Return the model and the measure in a heading such as `small`, or `small|cost`."""
    for measure, words in _MEASURES.items():
        after = re.fullmatch(rf"(?i)(?P<model>.+?)[\s_|:./(-]+({words})\)?", heading)
        if found := after or re.fullmatch(rf"(?i)({words})[\s_|:./(-]+(?P<model>.+?)\)?", heading):
            return found["model"], measure
    return heading, "quality"


def _read(table: Table, measure: str, heading: str) -> pl.Series:
    """Read a column under its own heading, which an error must name."""
    own = table.with_frame(table.frame.with_columns(table.frame[REST + heading].alias(heading)))
    if measure == "quality":
        return cells.qualities(own, heading).alias(measure)
    if measure == "check_passed":
        return cells.verdicts(own, heading).alias(measure)
    if measure == "response":
        return own.text(heading).alias(measure)
    return cells.numbers(own, heading, cells.KINDS[measure]).alias(measure)
