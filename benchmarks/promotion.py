"""Whether a policy fitted with default settings is promoted with no waiver.

    uv run python -m benchmarks.promotion DATA_FOLDER... [--anchor DATA=MODEL]

42 is the default seed. Other seeds show how much of the verdict is the luck of the folds.
"""

import tempfile
from pathlib import Path

import lrp
from benchmarks.corpora import anchor_of, parser_of
from lrp.lifecycle.promote import promote
from lrp.outcomes.load import load_outcomes


def main() -> None:
    parser = parser_of(__doc__)
    parser.set_defaults(seeds=[42, 1, 2, 3, 4])
    options = parser.parse_args()
    for folder in options.data:
        outcomes = load_outcomes(folder / "outcomes.parquet", prices=folder / "prices.csv")
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as scratch:
                fitted = lrp.fit(
                    outcomes, Path(scratch, "policy"), anchor=anchor_of(folder, options), seed=seed
                )
                verdict = promote(fitted.folder, Path(scratch, "store"))
            group = fitted.evaluation.groups["*"]
            summary = group.summary
            print(
                f"{folder.name}, seed {seed}: {verdict.status}; {group.settings.kind}; saves "
                f"{summary.saving.value:.3f}, keeps {summary.quality_vs_anchor.value:.4f}; "
                f"failed gates: {', '.join(verdict.failed_gates) or 'none'}",
                flush=True,
            )


if __name__ == "__main__":
    main()
