"""What the report says about the data and the training. None of it is content."""

import json
import platform
from collections import Counter
from datetime import UTC, datetime
from importlib.metadata import distributions

import numpy as np
from msgspec.structs import asdict

from lrp.bundle.manifest import MIN_TRAIN_ROWS, Manifest
from lrp.core.notes import Note
from lrp.evaluate.conversations import cached_conversations
from lrp.evaluate.evidence import digests
from lrp.evaluate.report.schema import DataFacts, ModelCounts, TrainingFacts
from lrp.outcomes.grades import Grades, GradingCost, Status
from lrp.training.corpus import Corpus
from lrp.training.learning import FittedModel

_LIBRARIES = ("lrp", "lrp-slim", "numpy", "scikit-learn", "lightgbm", "tokenizers", "onnxruntime")


def split_counts(corpus: Corpus) -> dict[str, int]:
    """Return the number of requests in each split."""
    counts = Counter(corpus.split.tolist())
    return {name: counts[name] for name in ("train", "valid", "test")}


def data_facts(corpus: Corpus, manifest: Manifest, paid: GradingCost | None = None) -> DataFacts:
    """Count the outcomes, so that failed calls and unknown costs stay in sight."""
    grades, unknown = corpus.grades, unknown_costs(corpus.grades)
    trained = [card.target for card in manifest.trained]
    graded = (~np.isnan(grades.quality)).sum(axis=0)
    ungraded = (np.isnan(grades.quality) & (grades.status == Status.OK)).sum(axis=0)
    scored = np.nansum(grades.quality, axis=0)
    low, high = np.array([scored, scored + ungraded]) / np.maximum(graded + ungraded, 1)
    return DataFacts(
        grading_cost=paid,
        source=grades.source,
        requests=len(corpus),
        sessions=len(set(grades.session_id)),
        split_counts=split_counts(corpus),
        methods=sorted(set(grades.method[~np.isnan(grades.quality)].tolist()) - {""}),
        models=[
            ModelCounts(
                *target,
                trained=target in trained,
                graded=int(graded[column]),
                ungraded=int(ungraded[column]),
                quality_range=(float(low[column]), float(high[column])),
                failed=int((grades.status[:, column] == Status.FAILED).sum()),
                refused=int((grades.status[:, column] == Status.REFUSED).sum()),
                unknown_cost=unknown[column],
            )
            for column, target in enumerate(grades.targets)
        ],
    )


def data_notes(corpus: Corpus, manifest: Manifest) -> list[Note]:
    """Return what the user should know of the outcomes, beyond how they were read."""
    return [*left_out_notes(manifest), *_repeat_notes(corpus), *_cache_notes(corpus)]


def unknown_costs(grades: Grades) -> list[int]:
    """Count each target's answers whose cost is unknown."""
    answered = np.isin(grades.status, (Status.OK, Status.REFUSED))
    return [int(count) for count in (answered & np.isnan(grades.cost_usd)).sum(axis=0)]


def left_out_notes(manifest: Manifest) -> list[Note]:
    """Name the targets that have too few rows."""
    return [
        Note(
            f"{card.target} is left out: it has {card.n_train} training rows, and {MIN_TRAIN_ROWS} "
            "are needed."
        )
        for card in manifest.targets
        if card.skipped
    ]


def training_facts(learned: FittedModel, manifest: Manifest) -> TrainingFacts:
    """Return the learner's log, with the names of the targets that its lists are about."""
    return TrainingFacts(
        embedding=manifest.embedding.get("backend"),
        seed=manifest.seed,
        targets=[str(card.target) for card in manifest.trained],
        rows=[card.n_train for card in manifest.trained],
        **learned.log,
    )


def training_log(learned: FittedModel, manifest: Manifest, seconds: float) -> str:
    """Return the training log as JSON. It stays out of the bundle, as it differs on each run."""
    log = {
        "bundle_version": manifest.version,
        "finished_at": datetime.now(UTC).isoformat(timespec="seconds").replace("+00:00", "Z"),
        "seconds": round(seconds, 1),
        "versions": {"python": platform.python_version()}
        | {name: found.version for name in _LIBRARIES for found in distributions(name=name)},
        "split_counts": manifest.split_counts,
        **asdict(training_facts(learned, manifest)),
    }
    return json.dumps(log, indent=1) + "\n"


def _cache_notes(corpus: Corpus) -> list[Note]:
    count = int((cached_conversations(corpus.shapes, corpus.grades) >= 0).sum())
    text = (
        f"{count:,} requests are calls of longer conversations. They are costed with prompt "
        "caches, as if each followed the last within five minutes, and a change of model pays to "
        "send the conversation again. If you do not cache, give --prices with no cached rate."
    )
    return [Note(text)] if count else []


def _repeat_notes(corpus: Corpus) -> list[Note]:
    pairs = np.unique(
        np.column_stack((corpus.shapes["view"], digests(corpus.grades.session_id))), axis=0
    )
    views, sessions = np.unique(pairs[:, 0], return_counts=True)
    repeats = np.isin(corpus.shapes["view"], views[(sessions > 1) & (views != 0)])
    if (corpus.split == "test").all() or repeats.mean() < 0.05:
        return []
    return [
        Note(
            f"{repeats.mean():.0%} of the requests are repeated under another session id, which "
            "flatters the result. Unless live traffic repeats as much, "
            "fit with --near-dup-cosine 0.98."
        )
    ]
