"""Evaluate a policy folder again: after an edit of its configuration, or on new outcomes."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from lrp.bundle.store import Bundle
from lrp.core.arrays import Mask
from lrp.core.notes import Note
from lrp.core.price_sources import FROM_CATALOGUE, FROM_POLICY, UNKNOWN
from lrp.core.prices import Price
from lrp.core.targets import Target, find_target
from lrp.errors import InputError
from lrp.evaluate.assessment import assess
from lrp.evaluate.evidence import Evidence, digests
from lrp.evaluate.evidence_file import read_evidence
from lrp.evaluate.report.schema import Report
from lrp.outcomes.costs import renew_price_notes
from lrp.outcomes.grades import Grades, Outcomes
from lrp.outcomes.prices import reprice
from lrp.policy.config import load_config
from lrp.policy.source import locate, verify_policy
from lrp.runtime.policy import Policy
from lrp.training import facts
from lrp.training.cascade import score_answers
from lrp.training.corpus import Corpus
from lrp.training.pricing import at_configured_prices, policy_price

LACKS_ANSWERS = "lacks the `response` or `check_passed` values that the cascade learned from"


def reevaluate(
    folder: Path, *, config: Path | None, trust: Path | None, require_signed: bool
) -> Report:
    """Return the report on the stored test split, under the configuration as it is now."""
    location = locate(folder)
    path = config or location.config
    manifest, _ = verify_policy(
        location._replace(config=path), trust=trust, require_signed=require_signed, editing=True
    )
    measured, settings = read_evidence(location.config.parent, manifest.version), load_config(path)
    return assess(at_configured_prices(measured, settings), settings)


def audit(
    folder: Path,
    outcomes: Outcomes,
    *,
    config: Path | None = None,
    trust: Path | None = None,
    require_signed: bool = False,
) -> Report:
    """Return the report on new outcomes. Those that the policy was trained on are left out."""
    location = locate(folder)
    policy = Policy.load(
        folder, config=config, trust=trust, require_signed=require_signed, live=False
    )
    manifest = policy.bundle.manifest
    measured = read_evidence(location.config.parent, manifest.version)
    measured, outcomes = at_configured_prices(measured, policy.config), _priced(outcomes, policy)
    corpus = Corpus.of(outcomes, policy.bundle.featurizer, manifest.split_seed)
    fresh = corpus.take(~trained_on(measured.shipped.training, corpus))
    if not len(fresh):
        raise InputError(
            f"The policy was trained on every request of {corpus.grades.source}, so they prove "
            "nothing. Give outcomes of other requests."
        )
    notes = list(outcomes.notes)
    if seen := len(corpus) - len(fresh):
        notes.append(Note(f"Requests left out because the policy was trained on them: {seen:,}."))
    fresh = replace(fresh, split=np.full(len(fresh), "test"))
    evidence = predicted_evidence(policy.bundle, fresh)
    if evidence.shifts is None and any(group.cascade for group in policy.config.groups.values()):
        notes.append(Note(f"{corpus.grades.source} {LACKS_ANSWERS}, so this is of one call."))
    audited = replace(
        measured,
        shipped=replace(measured.shipped, held_out=evidence),
        folds=[],
        data=facts.data_facts(fresh, manifest),
        notes=notes + facts.data_notes(fresh, manifest),
    )
    return assess(audited, policy.config)


def _priced(outcomes: Outcomes, policy: Policy) -> Outcomes:
    """Where the outcomes do not say what was paid, prefer the policy's prices to list prices."""
    grades = outcomes.grades
    found: list[Price | None] = [None] * len(grades.targets)
    for card in policy.bundle.manifest.trained:
        column = find_target(card.target, grades.targets)
        if column is None or grades.billed[:, column].any():
            continue
        if grades.price_sources[column] in (FROM_CATALOGUE, UNKNOWN):
            found[column] = policy_price(policy.config, card).price
    priced = reprice(grades, found, FROM_POLICY)
    if priced.prices == grades.prices:
        return outcomes
    return replace(outcomes, grades=priced, notes=tuple(renew_price_notes(outcomes.notes, priced)))


def trained_on(training: Evidence, corpus: Corpus) -> Mask:
    """Mark the requests whose text, or whose session, was in training.

    An id alone proves nothing, since every table may count from 1. A session is the same one if
    it also shares a text, or the opening of a conversation, with a training request.
    """
    shapes, sessions = corpus.shapes, digests(corpus.grades.session_id)
    same_text = np.isin(shapes["view"], training.shapes["view"])
    if (featurizer := corpus.featurizer) and featurizer.version == 1:  # it hashed its own view
        views = digests(featurizer.view(request).view for request in corpus.requests)
        same_text |= np.isin(views, training.shapes["view"])
    goes_on = (shapes["user_turns"] > 1) & np.isin(shapes["opening"], training.shapes["opening"])
    same_id = np.isin(sessions, training.grades.session_id)
    return same_text | (same_id & (goes_on | np.isin(sessions, sessions[same_text])))


def predicted_evidence(bundle: Bundle, corpus: Corpus) -> Evidence:
    """Predict a corpus with a bundle, with its grades in the bundle's columns."""
    grades = aligned(corpus.grades, bundle.targets)
    unpriced = zip(grades.prices, bundle.prices, strict=True)
    grades = reprice(grades, [None if own.known else kept for own, kept in unpriced], FROM_POLICY)
    predictions = bundle.predictor.batch(corpus.features, spread=True)
    answers = corpus.only(_columns(corpus.grades, bundle.targets)).answers
    shifts = score_answers(bundle.scorer, bundle.manifest.cascade, predictions, answers)
    return Evidence.of(corpus.shapes, grades, predictions, shifts)


def aligned(grades: Grades, targets: list[Target]) -> Grades:
    """Return the outcomes of exactly these targets, in this order."""
    return replace(grades.only(_columns(grades, targets)), targets=tuple(targets))


def _columns(grades: Grades, targets: list[Target]) -> list[int]:
    columns = []
    for target in targets:
        column = find_target(target, grades.targets)
        if column is None:
            raise InputError(
                f"{grades.source} has no outcome of {target}, which the policy routes to. Grade "
                "the requests on every model of the policy, under the same names."
            )
        columns.append(column)
    return columns
