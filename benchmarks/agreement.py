"""How often the verifiers agree with published verdicts, through the whole pipeline.

    uv run python -m benchmarks.agreement DATA_FOLDER [--disagreements]

Each Parquet file in DATA_FOLDER has a row per request and model: `request_id`, `prompt`, `model`,
`answer`, `reference`, `correct`, and `tools` if the answers are tool calls. A mock provider gives
the recorded answers to `lrp collect`, `fanout` and `judge`, and `lrp fit` reads what they wrote.
The baseline compares each answer with its reference as plain text.

It first measures the `answer` verifier on hard_answers*.csv. Those cases are model-labelled, and
are for measuring only: a rule that is changed to suit one of them needs new cases.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl

from lrp.demo.upstream import MockUpstream, ReceivedCall, Reply
from lrp.grading.verifiers import Job, verify_all
from lrp.grading.verifiers.extract import extract
from lrp.grading.verifiers.types import OTHER_WORDS
from lrp.outcomes.rows import JudgmentRow, read_rows

LENIENT = ("--verifier-options", '{"normalize": ["case", "spaces", "punctuation"]}')


def lrp(*arguments: object) -> None:
    command = [sys.executable, "-m", "lrp", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"lrp {arguments[0]} failed:\n{done.stderr}")


def replay(answers: pl.DataFrame, options: tuple[str, ...], folder: Path) -> pl.DataFrame:
    """Run the pipeline, and return the answers with our verdict as `ours`."""
    recorded = {(r["request_id"], r["model"]): r["answer"] for r in answers.iter_rows(named=True)}

    def reply(call: ReceivedCall) -> Reply:
        text = recorded[call.body["messages"][0]["content"], call.model]
        if "tools" not in answers.columns:
            return Reply(text)
        calls = [(made["name"], made["arguments"]) for made in json.loads(text)]
        return Reply("" if calls else "No tool suits this request.", tool_calls=calls)

    # Prompts may repeat, so the system message tells the mock which request this is.
    prompts, targets, rows = folder / "prompts.parquet", folder / "targets.yaml", folder / "rows"
    answers.drop("answer", "correct", "model").with_columns(system="request_id").write_parquet(
        prompts
    )
    models = answers["model"].unique().sort()
    price = {"input_usd_per_million": 1, "output_usd_per_million": 1}
    targets.write_text(json.dumps([{"provider": "mock", "model": m, **price} for m in models]))
    requests, responses, judgments = (
        rows / f"{n}.ndjson" for n in ("requests", "responses", "judgments")
    )
    lrp("collect", prompts, "--out", requests, "--approved-content", *options)
    with MockUpstream(reply, record=False) as upstream:
        lrp(
            *("fanout", "--requests", requests, "--targets", targets, "--out", responses),
            *("--via", "direct", "--base-url", upstream.url, "--max-tokens", 8192),
            *("--no-preflight", "--approved-content"),
        )
        lrp(
            *("judge", "--requests", requests, "--responses", responses, "--out", judgments),
            *("--via", "direct", "--base-url", upstream.url, "--approved-content"),
        )
    lrp("fit", rows, "--out", folder / "policy", "--synthetic")
    verdicts = pl.DataFrame(
        {"request_id": row.request_id, "model": row.target.model, "ours": row.detail.passed}
        | {"presumed": row.detail.error_class == OTHER_WORDS.error_class}
        for row in read_rows(judgments, JudgmentRow)
    )
    return answers.join(verdicts, on=["request_id", "model"], how="left", maintain_order="left")


def report_hard_cases(path: Path) -> None:
    cases = pl.read_csv(path, infer_schema=False)
    jobs = [Job("answer", {"expected": expected}, reply) for expected, reply, _ in cases.rows()]
    pairs = list(zip(verify_all(jobs), cases["correct"] == "true", strict=True))
    decided = [(v.error_class, v.passed == right) for v, right in pairs if v.passed is not None]
    certain = [agrees for doubt, agrees in decided if doubt != OTHER_WORDS.error_class]
    left = [right for verdict, right in pairs if verdict.passed is None]
    print(
        f"{path.stem}: of {len(pairs)}, {len(left)} are undecided, and {sum(left)} of those right."
    )
    for name, given in ("certain", certain), ("with no judge", [agrees for _, agrees in decided]):
        wrong = given.count(False)
        print(f"  {name}: {len(given)} verdicts, {wrong} wrong ({wrong / len(given):.1%})")


def report(name: str, graded: pl.DataFrame, show: bool) -> None:
    """Print how many answers got a verdict, how many of those agree, and any bias by model."""
    decided = graded.drop_nulls("ours")
    differing = decided.filter(pl.col("ours") != pl.col("correct"))
    plain = (graded["answer"].str.strip_chars() == graded["reference"]) == graded["correct"]
    shift = pl.col("correct").filter(pl.col("ours").is_not_null()).mean() - pl.col("correct").mean()
    shifts = graded.group_by("model").agg(shift).sort("model")["correct"]
    print(
        f"{name}: {len(decided):,} of {len(graded):,} decided ({len(decided) / len(graded):.1%}), "
        f"{decided['presumed'].sum()} by presumption, "
        f"of which {1 - len(differing) / len(decided):.1%} agree (plain text {plain.mean():.1%}). "
        f"Only we pass {differing['ours'].sum()}; only the source {differing['correct'].sum()}. "
        f"Leaving out the rest moves each model by {', '.join(f'{s:+.3f}' for s in shifts)}."
    )
    for row in differing.iter_rows(named=True) if show else ():
        print(f"  {row['request_id']} {row['model']}: ours {row['ours']}, source {row['correct']}")
        print(
            f"    reference: {row['reference']}\n    answer:    {extract(row['answer'], 'final')}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--disagreements", action="store_true", help="print each one")
    options = parser.parse_args()
    for path in sorted(Path(__file__).parent.glob("hard_answers*.csv")):
        report_hard_cases(path)
    for path in sorted(options.data.glob("*.parquet")):
        answers = pl.read_parquet(path)
        runs = {"defaults": (), "normalized": LENIENT} if "tools" in answers else {"defaults": ()}
        for label, flags in runs.items():
            with tempfile.TemporaryDirectory() as folder:
                graded = replay(answers, flags, Path(folder))
            report(f"{path.stem}, {label}", graded, options.disagreements)


if __name__ == "__main__":
    main()
