"""Load graded outcomes from whatever the user has."""

import os
from pathlib import Path
from typing import Any

from lrp.errors import InputError
from lrp.outcomes.formats.text import reading
from lrp.outcomes.from_rows import outcomes_from_folder, row_kind
from lrp.outcomes.from_table import read_outcome_table
from lrp.outcomes.grades import Outcomes
from lrp.outcomes.importers import lm_eval
from lrp.outcomes.importers.results import outcomes_from_results, read_result_file


def load_outcomes(
    source: Any, *, prices: Path | str | None = None, answers: bool = False
) -> Outcomes:
    """Read graded outcomes. The result depends on neither the format nor the order of rows.

    Args:
        source: An outcome table, as a file or a pandas or polars data frame; a result file of
            promptfoo, Inspect or lm-eval; or a folder of such, or of the pipeline's row files.
        prices: A price file. Without one, costs come from `cost_usd`, else from the catalogue.
        answers: Also read the answers and the verdicts of a check, from which a cascade learns.

    Raises:
        InputError: With the file, row and column at fault, and never their content.
    """
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        with reading(path):
            if path.is_dir():
                return _load_folder(path, prices, answers)
            if row_kind(path):
                raise InputError(
                    f"{path} is one file of the pipeline's rows. Give the folder that holds the "
                    "requests, the responses and the judgments."
                )
            if (results := read_result_file(path)) is not None:
                return outcomes_from_results(path, [results], prices)
    return read_outcome_table(source, prices, answers)


def _load_folder(folder: Path, prices: Path | str | None, answers: bool) -> Outcomes:
    files = sorted(p for p in folder.iterdir() if p.is_file() and not p.name.startswith("."))
    if any(map(row_kind, files)):
        return outcomes_from_folder(folder, files, prices, answers)
    files += sorted(folder.glob(f"*/**/{lm_eval.FILES}"))  # it keeps a folder for each model
    if results := [rows for path in files if (rows := read_result_file(path)) is not None]:
        return outcomes_from_results(folder, results, prices)
    raise InputError(
        f"{folder} holds no requests, responses and judgments, and no results of promptfoo, "
        "Inspect or lm-eval. For an outcome table, give the file rather than its folder."
    )
