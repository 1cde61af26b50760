"""`featurize`, `train` and `eval`: the steps of `fit`, with files between them."""

import json
import shutil
import time
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from lrp.bundle.manifest import Manifest
from lrp.core.files import staged, write_atomic
from lrp.core.notes import Note
from lrp.core.outputs import check_output
from lrp.errors import InputError
from lrp.evaluate.assessment import assess
from lrp.evaluate.evidence import ADDED_COLUMNS, SHAPE, BundleEvidence, Fold, shapes_of
from lrp.evaluate.report.schema import Report
from lrp.features.builder import Featurizer
from lrp.features.file import read_features, write_features
from lrp.features.spec import EmbeddingSpec
from lrp.outcomes.from_rows import grades_from_rows, request_records
from lrp.outcomes.rows import JudgmentRow, RequestRow, ResponseRow, read_rows
from lrp.outcomes.split import split_of
from lrp.runtime.policy import Policy
from lrp.training import facts
from lrp.training.audit import aligned, predicted_evidence
from lrp.training.corpus import Corpus, TargetChoice, choose_targets
from lrp.training.fit import save_bundle
from lrp.training.learning import Recipe, learn
from lrp.training.outputs import NEAR_DUPLICATES_MARK, TRAINING_LOG_MARK
from lrp.training.pricing import at_configured_prices

_SHAPE_COLUMNS = {name: f"request_{name}" for name in SHAPE.names or ()}


def featurize(
    requests: Path,
    out: Path,
    *,
    embedding: EmbeddingSpec,
    seed: int = 42,
    near_dup_cosine: float | None = None,
    ray_address: str | None = None,
) -> int:
    """Write the features of a file of request rows as Parquet; return how many there are."""
    reads, counts = [requests, *embedding.paths], Path(f"{out}.near_dup.json")
    check_output(out, reads, mark=rb"\APAR1")
    if near_dup_cosine is not None:
        check_output(counts, reads, mark=NEAR_DUPLICATES_MARK, named=False)
    rows = sorted(read_rows(requests, RequestRow), key=lambda row: row.request_id)
    if not rows:
        raise InputError(f"{requests} has no requests. Make it with `lrp collect`.")
    records = request_records(rows)
    sessions = [record.session_id for record in records]
    seen = list(compress(records, split_of(sessions, seed) != "test"))
    featurizer = Featurizer.open(embedding).trained_on(
        (record.request for record in seen), (record.session_id for record in seen)
    )
    features = featurizer.batch([record.request for record in records], ray_address=ray_address)
    shapes = shapes_of(record.request for record in records)
    listed: dict[str, Any] = {
        "request_id": [row.request_id for row in rows],
        "session_key": sessions,
        "group": [record.group for record in records],
        "caller_project": [record.project for record in records],
        "workload": [record.workload for record in records],
        "source": [row.source for row in rows],
        "split": split_of(sessions, seed),
    }
    columns = {name: np.array(values, dtype=object) for name, values in listed.items()}
    columns["synthetic"] = (columns["source"] == "synthetic") | (featurizer.kind == "synthetic")
    columns["split_seed"] = np.full(len(rows), seed)
    columns |= {column: shapes[name] for name, column in _SHAPE_COLUMNS.items()}
    if near_dup_cosine is not None:
        from lrp.outcomes.dedup import near_duplicates

        keep, removal = near_duplicates(features, near_dup_cosine)
        features, columns = features.take(keep), {n: values[keep] for n, values in columns.items()}
        write_atomic(counts, json.dumps(removal) + "\n")
    write_features(out, features, columns, featurizer=featurizer)
    return len(features)


def train_bundle(
    features: Path,
    *,
    judgments: Path,
    responses: Path,
    out: Path,
    embedding: EmbeddingSpec,
    anchor: str | None,
    anchor_provider: str | None,
    recipe: Recipe,
    notes: list[Note],
) -> Manifest:
    """Train on the features' train and valid rows, and write the bundle to `out/VERSION`.

    Args:
        notes: Gains what the user should know about the data.
    """
    log_path = Path(f"{out.resolve()}.training.json")
    reads = [features, judgments, responses, *embedding.paths]
    check_output(log_path, reads, mark=TRAINING_LOG_MARK, named=False)
    started, featurizer = time.monotonic(), Featurizer.open(embedding)
    corpus, seed, featurizer = _read_corpus(features, judgments, responses, featurizer, notes)
    chosen = choose_targets(corpus.grades, corpus.split, anchor, anchor_provider)
    learned = learn(corpus.take(corpus.split != "test"), chosen, recipe)
    with staged(out) as stage:
        manifest = save_bundle(stage / "new", learned, featurizer, embedding, corpus, seed)
        if (out / manifest.version).exists():  # it is the same bundle, and may be signed by now
            shutil.rmtree(stage / "new")
        else:
            (stage / "new").rename(stage / manifest.version)
    log = facts.training_log(learned, manifest, time.monotonic() - started)
    write_atomic(log_path, log)
    notes += facts.left_out_notes(manifest)
    return manifest


def evaluate_bundle(policy: Policy, *, features: Path, judgments: Path, responses: Path) -> Report:
    """Evaluate a bundle on the test rows of the files that it was trained from."""
    manifest, notes = policy.bundle.manifest, list[Note]()
    own = policy.bundle.featurizer
    corpus, _, used = _read_corpus(features, judgments, responses, own, notes)
    if (used.finder and used.finder.template) != (own.finder and own.finder.template):
        raise InputError(
            f"{features} was not read as the bundle reads requests. Give the file that the bundle "
            "was trained from; to evaluate on new outcomes, use `lrp eval DIR --outcomes FILE`."
        )
    # The bundle's own split, whatever seed this file was made with: no test row was trained on.
    corpus = replace(corpus, split=split_of(corpus.grades.session_id, manifest.split_seed))
    ours = replace(corpus, grades=aligned(corpus.grades, policy.bundle.targets))
    training, test = ours.take(ours.split != "test"), ours.take(ours.split == "test")
    if not len(test) or (~np.isnan(training.grades.quality)).sum(axis=0).min() < 20:
        raise InputError(
            f"{features} lacks test rows or training rows. Give the files that the bundle was "
            "trained from; to evaluate on new outcomes, use `lrp eval DIR --outcomes FILE`."
        )
    # A bundle holds no out-of-fold predictions, which the floor sweep and the fixed mix need.
    targets = policy.bundle.targets
    chosen = TargetChoice(list(range(len(targets))), targets.index(manifest.anchor))
    again = learn(training, chosen, Recipe(manifest.learner, manifest.ensemble_size, manifest.seed))
    measured = BundleEvidence(
        Fold(manifest, again.training, predicted_evidence(policy.bundle, test)),
        data=facts.data_facts(corpus, manifest),
        notes=notes + facts.data_notes(corpus, manifest),
        training=facts.training_facts(again, manifest),
    )
    measured = at_configured_prices(measured, policy.config)
    return assess(measured, policy.config)


def _read_corpus(
    path: Path, judgments: Path, responses: Path, embedding: Featurizer, notes: list[Note]
) -> tuple[Corpus, int, Featurizer]:
    """Return the features with their grades, the seed of their split, and what made them."""
    features, columns, kind, made_with, finder = read_features(path)
    featurizer = embedding.finding_by(finder)
    if made_with != featurizer.fingerprint:
        raise InputError(
            f"{path} was made with another embedding ({kind}). Give `lrp featurize` and "
            "`lrp train` the same embedding flags."
        )
    columns = {_SHAPE_COLUMNS[name]: np.zeros(len(features)) for name in ADDED_COLUMNS} | columns
    if lacking := sorted({"split_seed", *_SHAPE_COLUMNS.values()} - set(columns)):
        raise InputError(f"{path} has no column {lacking[0]!r}. Make it with `lrp featurize`.")
    shapes = np.empty(len(features), dtype=SHAPE)
    for name, column in _SHAPE_COLUMNS.items():
        shapes[name] = columns[column]
    grades = grades_from_rows(
        list(columns["request_id"]),
        list(columns["session_key"]),
        responses=read_rows(responses, ResponseRow),
        judgments=read_rows(judgments, JudgmentRow),
        groups=list(columns["group"]),
        projects=list(columns["caller_project"]),
        workloads=list(columns["workload"]),
        source=responses.name,
        synthetic="synthetic" in set(columns["source"]),
        notes=notes,
    )
    seed = int(columns["split_seed"][0])
    return Corpus(features, shapes, grades, split_of(grades.session_id, seed)), seed, featurizer
