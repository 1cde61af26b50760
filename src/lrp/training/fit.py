"""`lrp.fit`: from graded outcomes to a policy folder."""

import difflib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import msgspec

from lrp.bundle.manifest import Manifest
from lrp.bundle.store import Bundle, write_bundle
from lrp.core.decision import ANY_GROUP
from lrp.core.files import read_yaml, staged, write_atomic, write_yaml
from lrp.core.notes import Note
from lrp.errors import ConfigError, InputError
from lrp.evaluate.assessment import assess
from lrp.evaluate.evidence import BundleEvidence
from lrp.evaluate.evidence_file import write_evidence
from lrp.evaluate.report.schema import NearDuplicates
from lrp.evaluate.tuning import DEFAULT_RETAIN
from lrp.features.builder import Featurizer
from lrp.features.spec import EmbeddingSpec
from lrp.model.train import LEARNERS
from lrp.outcomes.costs import notes_about
from lrp.outcomes.grades import Grades, Outcomes
from lrp.outcomes.load import load_outcomes
from lrp.outcomes.split import split_of
from lrp.policy.config import Config, load_config
from lrp.policy.source import BUNDLE_FOLDER, CONFIG_FILE
from lrp.training import facts
from lrp.training.cascade import NO_OPENER, calls_allowed, check_answers
from lrp.training.corpus import (
    Corpus,
    TargetChoice,
    check_anchor,
    choose_targets,
    find_anchor,
    without_models,
    without_test,
)
from lrp.training.earlier_config import keep_earlier_config
from lrp.training.folder import (
    REPORT_JSON,
    TRAINING_LOG,
    FitResult,
    write_report,
)
from lrp.training.learning import FittedModel, Recipe, cross_validate, learn
from lrp.training.memory import check_memory
from lrp.training.operating_point import (
    check_goal,
    groups_of,
    set_operating_point,
    set_workload_targets,
)
from lrp.training.outputs import check_fit
from lrp.training.pricing import list_free_targets

_HEADING = (
    "# Written by `lrp fit`. After an edit, run `lrp eval` on this folder to renew the report.\n"
)


def fit(
    outcomes: Any,
    out: Path | str,
    *,
    prices: Path | str | None = None,
    anchor: str | Mapping[str, str] | None = None,
    exclude: Sequence[str] = (),
    retain: float | None = None,
    retain_workloads: Mapping[str, float] | None = None,
    floor: float | None = None,
    cascade: bool = False,
    max_calls: int | None = None,
    learner: str = "shared",
    group: str = ANY_GROUP,
    seed: int = 42,
    embedding: EmbeddingSpec | None = None,
    synthetic: bool = False,
    ensemble_size: int = 5,
    near_dup_cosine: float | None = None,
    test_split: bool = False,
    config: Path | str | None = None,
    ray_address: str | None = None,
    progress: Callable[[str], None] = lambda message: None,
) -> FitResult:
    """Learn a policy from all the outcomes, cross-validate the procedure, and write to `out`.

    If anything fails, `out` is left as it was.

    Args:
        outcomes: An outcome table as a path or a data frame, a folder of row files, or promptfoo
            or Inspect results.
        prices: A price file. Without one, costs come from `cost_usd`, else from the catalogue.
        anchor: The model to compare with; by default the best one. A mapping gives one for each
            group, with ``"*"`` for all others.
        exclude: Models to leave out.
        retain: The share of the anchor's quality to keep; 0.97 unless only `floor` is given.
        retain_workloads: The same for single workloads, by name; 0.93 for the others.
        floor: The least predicted quality. Alone, it means the cheapest target that meets it.
        cascade: Also learn from the answers, or from `check_passed`, when to ask another model.
            The policy does so only if that is clearly cheaper than one call.
        max_calls: The most calls that a cascade may make for one request; 3 by default.
        synthetic: Short for the hashed embedding, which needs no model and is for trials only.
        near_dup_cosine: Drop each request that is more alike than this to an earlier one.
        test_split: Keep 15% of the sessions out of training and judge on those, as the stage
            commands do, in place of cross-validation.
        config: A configuration to start from, such as that of the policy being replaced.
        progress: Called with a line of text at each step.

    Raises:
        LrpError: With the cause and the cure, if the inputs cannot carry a policy.
    """
    started, out = time.monotonic(), Path(out)
    retain_workloads = retain_workloads or {}
    check_goal(retain, floor, retain_workloads)
    start = None if config is None else Path(config)
    # `config` is left out: starting from the one that is replaced is the way to fit again.
    check_fit(out, [outcomes, prices, *(embedding.paths if embedding else ())])
    recipe = checked_recipe(learner, ensemble_size, seed)
    if retain is None and (floor is None or retain_workloads):
        retain = DEFAULT_RETAIN
    calls = calls_allowed(cascade, max_calls, tuned=retain is not None)
    recipe = replace(recipe, max_calls=calls)
    anchors = dict(anchor) if isinstance(anchor, Mapping) else {ANY_GROUP: anchor} if anchor else {}
    document = _first_document(config, group, anchors, plain_floor=retain is None)
    loaded = outcomes
    if not isinstance(loaded, Outcomes):
        loaded = load_outcomes(outcomes, prices=prices, answers=calls > 1)
    paid = loaded.grading_cost()
    exclude = [exclude] if isinstance(exclude, str) else exclude
    grades = without_models(loaded.grades, exclude, anchors.values())
    notes = notes_about(loaded.notes, grades.targets)
    if config is None and set(anchors) <= {ANY_GROUP}:  # one group serves all of the table
        grades = grades.without_groups()
    elif config is None:
        _check_groups(anchors, grades)
    loaded = loaded.with_grades(grades)
    notes += check_answers(loaded) if calls > 1 else []
    set_workload_targets(document, retain_workloads, grades.workload)
    main = anchors.get(ANY_GROUP)  # the bundle's anchor, for each group that has none of its own
    if main is None and set(map(str, document["groups"])) <= set(anchors):
        main = next(iter(anchors.values()))

    def choose(grades: Grades) -> TargetChoice:
        split = split_of(grades.session_id, seed)
        split = split if test_split else without_test(split)
        found = choose_targets(grades, split, main, blind=retain is not None, held_out=test_split)
        _check_group_anchors(document, grades, found)
        return found

    chosen = choose(grades)  # before any wait
    check_memory(grades)
    progress(
        f"Read {len(grades):,} requests in {len(set(grades.session_id)):,} sessions, "
        f"and {len(grades.targets)} models."
    )

    spec = EmbeddingSpec("synthetic") if synthetic else embedding or EmbeddingSpec()
    seen = (split_of(grades.session_id, seed) != "test") | (not test_split)
    featurizer = Featurizer.open(spec).trained_on(
        compress(loaded.requests, seen), grades.session_id[seen]
    )
    corpus, removal = Corpus.of(loaded, featurizer, seed, ray_address), None
    corpus = corpus if test_split else corpus.without_test()
    del loaded, outcomes  # the texts are the largest thing in memory, and no longer needed
    if near_dup_cosine is not None:
        from lrp.outcomes.dedup import near_duplicates

        keep, counts = near_duplicates(corpus.features, near_dup_cosine)
        corpus, removal = corpus.take(keep), NearDuplicates(**counts)
        notes.append(Note(f"Near-duplicates removed: {removal.removed_rows:,} requests."))
        progress(notes[-1].text)
        chosen = choose(corpus.grades)

    progress("Training.")
    learned = learn(corpus.take(corpus.split != "test"), chosen, recipe)
    folds = [] if test_split else cross_validate(corpus, chosen, recipe, progress)
    if calls > 1 and learned.scorer is None:
        notes.append(NO_OPENER)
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
                facts.data_facts(corpus, manifest, paid), near_duplicates=removal
            ),
            notes=notes + facts.data_notes(corpus, manifest),
            training=facts.training_facts(learned, manifest),
        )
        report = assess(measured, Config.parse(document))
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
        feature_version=featurizer.version,
        feature_names=featurizer.feature_names,
        embedding={"backend": featurizer.kind, "max_seq_len": spec.max_seq_len},
        embedding_fingerprint=featurizer.fingerprint,
    )
    return write_bundle(
        folder, Bundle(manifest, featurizer, learned.predictor, scorer=learned.scorer)
    )


def _first_document(
    config: Path | str | None, group: str, anchors: Mapping[str, str], *, plain_floor: bool
) -> Any:
    """Return the configuration before tuning, with each named group's anchor."""
    named = {name: model for name, model in anchors.items() if name != ANY_GROUP}
    if config is None:
        rules = {"quality_floor": 0.0, "unfamiliar": "route" if plain_floor else "anchor"}
        names = [
            *named,
            *([group] if ANY_GROUP in anchors or group != ANY_GROUP or not named else []),
        ]
        document: Any = {"groups": {name: dict(rules) for name in names}}
        Config.parse(document, source="--group")
    else:
        load_config(Path(config))
        document = read_yaml(Path(config), keep_comments=True)
        document.pop("prices", None)  # they were for another bundle; this one has today's
    groups = dict(zip(map(str, document["groups"]), groups_of(document), strict=True))
    for name, model in named.items():
        if name not in groups:
            raise ConfigError(
                f"--anchor: {config} has no group {name!r}. It has {', '.join(groups)}."
            )
        groups[name]["anchor"] = model
    return document


def _check_groups(anchors: Mapping[str, str], grades: Grades) -> None:
    """Refuse a misspelt group, whose anchor would otherwise never apply."""
    known = sorted(set(grades.group.tolist()) - {""})
    for name in anchors:
        if known and name not in (*known, ANY_GROUP):
            nearest = ", ".join(difflib.get_close_matches(name, known, n=8, cutoff=0))
            raise InputError(
                f"--anchor: {grades.source} has no group {name!r}. Name one of: {nearest}."
            )


def _check_group_anchors(document: Any, grades: Grades, chosen: TargetChoice) -> None:
    """Hold each group's anchor to what the bundle's must meet, and spell it as the outcomes do."""
    parsed = Config.parse(document).groups.values()
    for rules, anchor in zip(groups_of(document), (each.anchor for each in parsed), strict=True):
        if anchor is not None:
            column = find_anchor(grades, str(anchor))
            if column not in chosen.trained:
                raise InputError(
                    f"The anchor {str(anchor)!r} has too few graded rows. Grade it on more."
                )
            check_anchor(grades, column)
            rules["anchor"] = str(grades.targets[column])
