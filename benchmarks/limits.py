"""Check each stated limit on input: a job at it finishes, and a file past it is soon refused.

    uv run python -m benchmarks.limits [CASE ...]

Every job runs in a process of its own, with its address space capped at 4 GB. The exit status is 1
if any job ends otherwise than it should.
"""

import argparse
import json
import multiprocessing
import random
import sys
import tempfile
import zipfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.processes import measure

CAP_BYTES = 4 * 10**9
MIB = 2**20
LOAD = "from lrp.outcomes.load import load_outcomes as job"
READ_YAML = "from lrp.core.files import read_yaml as job"
FIT = "import lrp; job = lambda path: lrp.fit(path, out=path.with_name('policy'))"
COLLECT = """
import lrp
job = lambda path: lrp.collect(path, path.with_name('rows'), approved_content=True)
"""
CAP = f"import resource; resource.setrlimit(resource.RLIMIT_AS, ({CAP_BYTES}, {CAP_BYTES}))\n"
REFUSED = 3
RUN = f"""
import pathlib, sys
from lrp.errors import LrpError
try:
    job(pathlib.Path(sys.argv[1]))
except LrpError as error:
    print(error)
    sys.exit({REFUSED})
"""


def models(path: Path, past: bool) -> None:
    from lrp.outcomes.identity import MAX_TARGETS

    _graded(path, 600, MAX_TARGETS + past)


def fitted_pairs(path: Path, past: bool, models: int) -> None:
    _graded(path, (3_000_000 if past else 1_000_000) // models, models)


def _graded(path: Path, requests: int, models: int) -> None:
    dice = random.Random(0)
    with path.open("w") as file:
        file.write("prompt,model,quality,output_tokens,cost_usd\n")
        for request in range(requests):
            hard = request % 2
            prompt = f"{'Prove the claim' if hard else 'Add the numbers'} {dice.random()}"
            for model in range(models):
                right = dice.random() < (0.2 + 0.7 * model / models if hard else 0.95)
                file.write(f"{prompt},m{model},{right},100,{(1 + model) / 1e4}\n")


def rows(path: Path, past: bool) -> None:
    import polars as pl

    from lrp.outcomes.table import MAX_ROWS

    row = pl.int_range(MAX_ROWS + past)
    table = pl.LazyFrame().select(prompt=(row // 200).cast(pl.String), model=row % 200, quality=1)
    table.sink_csv(path) if path.suffix == ".csv" else table.sink_parquet(path)


def pairs(path: Path, past: bool) -> None:
    from lrp.outcomes.pivot import MAX_CELLS

    lines = (f"Question {n},m{n % 250},1\n" for n in range(MAX_CELLS // 250 + past))
    path.write_text("prompt,model,quality\n" + "".join(lines))


def long_line(path: Path, past: bool) -> None:
    path.write_text("prompt\n" + "word " * ((32 * MIB + (5 if past else -2048)) // 5))


def document(path: Path, past: bool) -> None:
    row = json.dumps({"prompt": "Question %07d " + "word " * 200, "model": "a", "quality": 1})
    count = (256 * MIB - 2) // (len(row % 0) + 2) + past
    path.write_text("[" + ",\n".join(row % number for number in range(count)) + "]")


def far_cells(path: Path, past: bool) -> None:
    import xlsxwriter

    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["prompt", "model", "quality"])
        sheet.write_row(1, 0, ["Hi", "a", 1])
        sheet.write("XFD1048576", "stray")
    if past:
        with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("xl/worksheets/sheet2.xml", "<c/>" * 20 * MIB)


def inspect_log(path: Path, past: bool) -> None:
    """The densest JSON, which takes the most memory for its size."""
    sample = '{"id":1,"input":"Hi","events":[' + "{}," * ((65 if past else 63) * MIB // 3) + "{}]}"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("header.json", json.dumps({"eval": {"task": "t", "model": "m"}}))
        archive.writestr("samples/1.json", sample)


def aliases(path: Path, past: bool) -> None:
    doublings = (f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60 if past else 18))
    path.write_text("a0: &a0 [x]\n" + "".join(doublings))


CASES: dict[str, tuple[Callable[[Path, bool], None], str]] = {
    "models.csv": (models, FIT),
    "wide.csv": (partial(fitted_pairs, models=250), FIT),
    "long.csv": (partial(fitted_pairs, models=8), FIT),
    "rows.parquet": (rows, LOAD),
    "rows.csv": (rows, LOAD),
    "pairs.csv": (pairs, LOAD),
    "line.csv": (long_line, COLLECT),
    "document.json": (document, LOAD),
    "workbook.xlsx": (far_cells, LOAD),
    "log.eval": (inspect_log, LOAD),
    "aliases.yaml": (aliases, READ_YAML),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    wrong = 0
    # The files are written in another process, so that this one stays small while a job runs.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for name in parser.parse_args().cases:
            write, job = CASES[name]
            for past in (False, True):
                with tempfile.TemporaryDirectory() as folder:
                    pool.submit(write, path := Path(folder, name), past).result()
                    status, _, cpu, memory, output = measure(
                        "-c", CAP + job + RUN, path, check=False
                    )
                said = output.strip().rpartition("\n")[2].replace(f"{folder}/", "")
                right = status == REFUSED * past and "fit in memory" not in said
                wrong += not right
                print(
                    f"{name:14} {'past' if past else 'at':4} {'ok' if right else 'WRONG':5} "
                    f"{cpu:6.1f} s of CPU {memory:5.2f} GB  {said[:100] * bool(status)}",
                    flush=True,
                )
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
