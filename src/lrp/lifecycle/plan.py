"""Choose the requests on which to grade a new target.

The choice is random: no cleverer one did better in `benchmarks/new_target.py`, and only a random
sample lets the next report estimate the new target's results without bias.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from lrp.bundle.manifest import MIN_TRAIN_ROWS
from lrp.core.arrays import Codes
from lrp.core.outputs import check_output
from lrp.dialects.request import read_request
from lrp.errors import InputError
from lrp.evaluate.evidence import digests, shapes_of
from lrp.evaluate.evidence_file import read_evidence
from lrp.grading.collect import collect
from lrp.lifecycle.loading import NO_TRUST_STORE, Signing
from lrp.outcomes.from_rows import row_kind
from lrp.outcomes.rows import RequestRow, read_rows, write_rows
from lrp.outcomes.split import split_of
from lrp.policy.source import locate, verify_policy

DEFAULT_OUT = Path("plan.jsonl")


def plan(
    policy: Path,
    requests: Path,
    count: int,
    out: Path | None = None,
    *,
    seed: int = 42,
    signing: Signing = NO_TRUST_STORE,
) -> dict[str, Any]:
    """Write `count` request rows for `lrp fanout`, and describe them.

    Requests that the policy's targets were graded on come first, since the learner carries what
    it knows over to a new target through those. A larger plan starts with the smaller one.

    Args:
        out: By default `DEFAULT_OUT`, which is replaced only by a plan that holds all its rows.
    """
    named, out = out is not None, out or DEFAULT_OUT
    check_output(out, [requests, policy, signing.trust], mark=rb'"lrp\.request\.v')
    if out.is_file() and out.stat().st_size and row_kind(out) != "lrp.request":
        raise InputError(f"{out} exists, and is not a plan. Name another file with --out.")
    location = locate(policy)
    manifest, _ = verify_policy(
        location, trust=signing.trust, require_signed=signing.required, editing=True
    )
    shipped = read_evidence(location.config.parent, manifest.version).shipped
    rows = _read(requests)
    shapes = shapes_of(read_request(row.body()) for row in rows)
    # A model is not asked about an image or an empty request, and a repeat teaches nothing new.
    routable = np.flatnonzero((shapes["view"] != 0) & (shapes["image_count"] == 0))
    views, first = np.unique(shapes["view"][routable], return_index=True)
    rows = [rows[index] for index in routable[first]]
    if not rows:
        raise InputError(f"{requests} has no request of text alone. Give one that has.")

    trained, tested = (
        np.isin(views, e.shapes["view"]) for e in (shipped.training, shipped.held_out)
    )
    graded = trained | tested
    splits = split_of((row.session_key or row.request_id for row in rows), manifest.split_seed)
    trains = np.where(graded, trained, (splits != "test") | (len(shipped.held_out) == 0))
    chosen = draw(digests(f"{seed} {view}" for view in views), trains, graded)[:count]
    planned = [rows[index] for index in chosen]
    if not named and out.is_file():
        by_key = {row.key: row for row in planned}
        if any(by_key.get(row.key) != row for row in read_rows(out, RequestRow)):
            raise InputError(
                f"{out} holds other requests, which would be lost. Name a file with --out."
            )
    write_rows(out, planned)
    found = {
        "requests": len(chosen),
        "candidates": len(rows),
        "training_rows": int(trains[chosen].sum()),
        "graded_on_other_targets": int(graded[chosen].sum()),
    }
    return found | {
        "method": "random",
        "notes": _notes(count, **found),
        "request_ids": [rows[index].request_id for index in chosen],
    }


def draw(keys: Codes, trains: Any, graded: Any) -> Codes:
    """Order requests by their random keys: the graded ones first, and the two splits in proportion.

    Left to chance, a plan of 250 would now and then have too few training rows.
    """
    progress = np.zeros(len(keys))
    strata = 2 * graded + trains
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata == stratum)
        progress[members[np.argsort(keys[members])]] = (np.arange(len(members)) + 0.5) / len(
            members
        )
    return np.lexsort((keys, progress, ~graded))


def _read(path: Path) -> list[RequestRow]:
    """Read whatever `lrp collect` does, so that verifiers and settings come along."""
    with tempfile.TemporaryDirectory() as private:
        collect([path], rows := Path(private, "requests.jsonl"), approved_content=True)
        return read_rows(rows, RequestRow)


def _notes(
    count: int, requests: int, candidates: int, training_rows: int, graded_on_other_targets: int
) -> list[str]:
    notes = []
    if requests < count:
        notes.append(f"The file has only {candidates:,} distinct requests; all are in the plan.")
    if training_rows < MIN_TRAIN_ROWS:
        notes.append(
            f"{training_rows} of these are training rows, and a target needs {MIN_TRAIN_ROWS} to "
            "be routed to. Plan 250 or more."
        )
    if new := requests - graded_on_other_targets:
        notes.append(
            f"{new:,} of these are not among the policy's own graded requests. Grade them on its "
            "other targets too, or give the requests that it was fitted on."
        )
    return notes
