"""`lrp.fit`: from graded outcomes to a policy folder."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from lrp.bundle.manifest import Manifest
from lrp.bundle.store import Bundle, write_bundle
from lrp.core.decision import ANY_GROUP
from lrp.core.files import read_yaml, staged, write_atomic, write_yaml
from lrp.core.notes import Note
from lrp.errors import ConfigError
from lrp.evaluate.evidence import BundleEvidence
from lrp.evaluate.evidence_file import write_evidence
from lrp.evaluate.report.schema import NearDuplicates
from lrp.evaluate.tuning import DEFAULT_RETAIN
from lrp.features.builder import FEATURE_VERSION, Featurizer
from lrp.features.spec import EmbeddingSpec
from lrp.model.train import LEARNERS
from lrp.outcomes.grades import Outcomes
from lrp.outcomes.load import load_outcomes
from lrp.outcomes.split import split_of
from lrp.policy.config import Config, load_config
from lrp.policy.source import BUNDLE_FOLDER, CONFIG_FILE
from lrp.training import facts
from lrp.training.corpus import Corpus, choose_targets
from lrp.training.earlier_config import keep_earlier_config
from lrp.training.folder import (
    REPORT_JSON,
    TRAINING_LOG,
    FitResult,
    check_goal,
    evaluate,
    set_operating_point,
    write_report,
)
from lrp.training.learning import FittedModel, Recipe, cross_validate, learn
from lrp.training.outputs import check_fit
from lrp.training.pricing import list_free_targets

CROSS_VALIDATE_BELOW = 2000
_HEADING = (
    "# Written by `lrp fit`. After an edit, run `lrp eval` on this folder to renew the report.\n"
)


def fit(
    outcomes: Any,
    out: Path | str,
    *,
    prices: Path | str | None = None,
    anchor: str | None = None,
    retain: float | None = None,
    floor: float | None = None,
    learner: str = "shared",
    group: str = ANY_GROUP,
    seed: int = 42,
    embedding: EmbeddingSpec | None = None,
    synthetic: bool = False,
    ensemble_size: int = 5,
    near_dup_cosine: float | None = None,
    config: Path | str | None = None,
    ray_address: str | None = None,
    progress: Callable[[str], None] = lambda message: None,
) -> FitResult:
    """Learn a policy, tune it, evaluate it on held-out requests, and write it to `out`.

    If anything fails, `out` is left as it was.

    Args:
        outcomes: An outcome table as a path or a data frame, a folder of row files, or promptfoo
            or Inspect results.
        prices: A price file. Without one, costs come from `cost_usd`, else from the catalogue.
        anchor: The model to compare with; by default the best one on the training rows.
        retain: The share of the anchor's quality to keep; 0.97 unless only `floor` is given.
        floor: The least predicted quality. Alone, it means the cheapest target that meets it.
        synthetic: Short for the hashed embedding, which needs no model and is for trials only.
        near_dup_cosine: Drop each request that is more alike than this to an earlier one.
        config: A configuration to start from, such as that of the policy being replaced.
        progress: Called with a line of text at each step.

    Raises:
        LrpError: With the cause and the cure, if the inputs cannot carry a policy.
    """
    started, out = time.monotonic(), Path(out)
    check_goal(retain, floor)
    start = None if config is None else Path(config)
    # `config` is left out: starting from the one that is replaced is the way to fit again.
    check_fit(out, [outcomes, prices, *(embedding.paths if embedding else ())])
    recipe = checked_recipe(learner, ensemble_size, seed)
    retain = DEFAULT_RETAIN if retain is None and floor is None else retain
    document = _first_document(config, group, plain_floor=retain is None)
    loaded = outcomes if isinstance(outcomes, Outcomes) else load_outcomes(outcomes, prices=prices)
    grades, notes = loaded.grades, list(loaded.notes)
    chosen = choose_targets(grades, split_of(grades.session_id, seed), anchor)  # before any wait
    progress(
        f"Read {len(grades):,} requests in {len(set(grades.session_id)):,} sessions, "
        f"and {len(grades.targets)} models."
    )
    if config is None:  # the one group that fit writes serves every request of the table
        loaded = replace(loaded, grades=grades.without_groups())

    spec = EmbeddingSpec("synthetic") if synthetic else embedding or EmbeddingSpec()
    featurizer = Featurizer.open(spec)
    corpus, removal = Corpus.of(loaded, featurizer, seed, ray_address), None
    del loaded, outcomes
    if near_dup_cosine is not None:
        from lrp.outcomes.dedup import near_duplicates

        keep, counts = near_duplicates(corpus.features, near_dup_cosine)
        corpus, removal = corpus.take(keep), NearDuplicates(**counts)
        notes.append(Note(f"Near-duplicates removed: {removal.removed_rows:,} requests."))
        progress(notes[-1].text)
        chosen = choose_targets(corpus.grades, corpus.split, anchor)

    progress("Training.")
    learned = learn(corpus.take(corpus.split != "test"), chosen, recipe)
    folds = cross_validate(corpus, chosen, recipe) if len(corpus) < CROSS_VALIDATE_BELOW else []
    progress("Tuning and evaluating.")
    with staged(out) as stage:
        manifest = save_bundle(stage / BUNDLE_FOLDER, learned, featurizer, spec, corpus, seed)
        shipped = replace(learned, manifest=manifest).hold_out(
            corpus.take(corpus.split == "test"), chosen
        )
        measured = BundleEvidence(shipped, folds, retain)
        list_free_targets(document, {c.target: c.price for c in manifest.trained if c.price.known})
        set_operating_point(document, measured, floor)
        write_yaml(stage / CONFIG_FILE, document, heading="" if start else _HEADING, like=start)
        notes += keep_earlier_config(out, stage)
        measured = replace(
            measured,
            data=msgspec.structs.replace(
                facts.data_facts(corpus, manifest), near_duplicates=removal
            ),
            notes=notes + facts.data_notes(corpus, manifest),
            training=facts.training_facts(learned, manifest),
        )
        report = evaluate(measured, Config.parse(document))
        write_report(stage / REPORT_JSON, report)
        write_evidence(stage, measured)
        log = facts.training_log(learned, manifest, time.monotonic() - started)
        write_atomic(stage / TRAINING_LOG, log)
    return FitResult(out, report)


def checked_recipe(learner: str, ensemble_size: int, seed: int) -> Recipe:
    """Return the recipe, or say which setting is wrong."""
    if learner not in LEARNERS:
        raise ConfigError(f"There is no learner {learner!r}. Use {' or '.join(LEARNERS)}.")
    if not 1 <= ensemble_size <= 5:
        raise ConfigError(f"ensemble_size is {ensemble_size}. Use 1 to 5.")
    return Recipe(learner, ensemble_size, seed)


def save_bundle(
    folder: Path,
    learned: FittedModel,
    featurizer: Featurizer,
    spec: EmbeddingSpec,
    corpus: Corpus,
    split_seed: int,
) -> Manifest:
    """Complete the manifest with how the features were made, and write the bundle."""
    manifest = msgspec.structs.replace(
        learned.manifest,
        synthetic=learned.manifest.synthetic or featurizer.kind == "synthetic",
        split_seed=split_seed,
        split_counts=facts.split_counts(corpus),
        feature_version=FEATURE_VERSION,
        feature_names=featurizer.feature_names,
        embedding={"backend": featurizer.kind, "max_seq_len": spec.max_seq_len},
        embedding_fingerprint=featurizer.fingerprint,
    )
    return write_bundle(folder, Bundle(manifest, featurizer, learned.predictor))


def _first_document(config: Path | str | None, group: str, *, plain_floor: bool) -> Any:
    if config is not None:
        load_config(Path(config))
        document = read_yaml(Path(config), keep_comments=True)
        document.pop("prices", None)  # they were for another bundle; this one has today's
        return document
    rules = {"quality_floor": 0.0, "unfamiliar": "route" if plain_floor else "anchor"}
    Config.parse({"groups": {group: rules}}, source="--group")
    return {"groups": {group: rules}}
