"""Say whether a file of requests, or a ledger, still looks like the training set."""

import sys
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from lrp.core.arrays import Floats
from lrp.core.decision import ANY_GROUP, Label, Signals
from lrp.dialects.request import Request
from lrp.errors import InputError
from lrp.grading.collect.routable import load_requests
from lrp.ledger.records import SIGNAL_COLUMNS
from lrp.ledger.traffic import read_traffic, with_own_rows
from lrp.policy import drift
from lrp.policy.decider import passthrough_label, signals_of
from lrp.runtime.policy import Policy

FORMAT = "lrp.drift.v1"
_CHUNK = 2048


def signals_for(policy: Policy, requests: Sequence[Request]) -> Floats:
    """Return a row of `Signals` per request, as serving would compute them."""
    signals: list[Signals] = []
    for start in range(0, len(requests), _CHUNK):
        chunk = requests[start : start + _CHUNK]
        predictions = policy.bundle.predictor.batch(policy.bundle.featurizer.batch(chunk))
        signals += map(signals_of, chunk, predictions.rows())
    return np.array(signals, dtype=float).reshape(-1, len(Signals._fields))


def drift_of_file(policy: Policy, path: Path, *, group: str | None = None) -> dict[str, Any]:
    """Compare a table of requests, or a capture, with the training set."""
    records = load_requests(path)
    chosen = [record for record in records if group is None or record.group in ("", group)]
    if not any(_serves(policy, name) for name in {record.group for record in chosen}):
        groups = ", ".join(sorted({repr(record.group) for record in records})[:5])
        raise InputError(
            f"{path} does not belong to this policy: its requests are of the groups {groups}, "
            f"and not of {repr(group) if group else ', '.join(map(repr, policy.config.groups))}."
        )
    usable = [
        record
        for record in chosen
        if _serves(policy, record.group)
        and not (passthrough_label(record.request) or record.request.in_tool_loop)
    ]
    signals = signals_for(policy, [record.request for record in usable])
    return _verdict(policy, signals, [record.group for record in usable], len(chosen), group)


def drift_of_ledger(
    policy: Policy, ledger: str | Path, *, since: datetime | None = None, group: str | None = None
) -> dict[str, Any]:
    """Compare the requests that this bundle decided with the training set."""
    columns = ["bundle_version", "label", "group_name", *SIGNAL_COLUMNS]
    batches = read_traffic(ledger, columns, since=since, group=group)
    read, signals, groups = 0, [], list[str]()
    # Difficulty, novelty and topic are one bundle's opinion, and mean nothing to another.
    for rows, own in with_own_rows(batches, policy.version):
        usable = own.drop_nulls(SIGNAL_COLUMNS)
        usable = usable.filter(pl.col("label").ne_missing(Label.TOOL_LOOP.value))
        read += rows.height
        signals.append(usable.select(SIGNAL_COLUMNS).cast(pl.Float64).to_numpy())
        groups += map(sys.intern, usable["group_name"].fill_null(""))
    matrix = np.concatenate(signals)
    del signals
    return _verdict(policy, matrix, groups, read, group)


def _serves(policy: Policy, group: str) -> bool:
    return not group or group in policy.config.groups or ANY_GROUP in policy.config.groups


def _verdict(
    policy: Policy, signals: Floats, groups: list[str], read: int, group: str | None
) -> dict[str, Any]:
    """Judge the traffic of each configured group by its own thresholds, as the monitors do."""
    config = policy.config
    unnamed = config.group_name(group or ANY_GROUP) if "" in groups else ""
    names = {
        name: config.group_name(name) if name else unnamed
        for name in set(groups)
        if _serves(policy, name)
    }
    configured = np.array([names.get(name, "") for name in groups], dtype=object)
    results = {
        name: _judge(policy, name, sample)
        for name in config.groups
        if len(sample := signals[configured == name]) >= drift.MIN_SAMPLE
    }
    if not results:
        raise InputError(
            f"Only {len(signals):,} of {read:,} requests can be compared, and a group needs "
            f"{drift.MIN_SAMPLE}. Empty requests, images and steps of tool loops do not count."
        )
    compared = sum(result["requests"] for result in results.values())
    drifted = any(result["drifted"] for result in results.values())
    return {
        "schema_version": FORMAT,
        "status": "drifted" if drifted else "ok",
        "drifted": drifted,
        "bundle_version": policy.version,
        "requests": compared,
        "requests_left_out": read - compared,
        "groups": results,
    }


def _judge(policy: Policy, group: str, signals: Floats) -> dict[str, Any]:
    rules = policy.config.groups[group]
    reference = drift.Reference(
        drift.of_group(policy.bundle.manifest.traffic, group, policy.config.groups)
    )
    parts = np.array_split(signals, len(signals) // 100_000 + 1)  # counting makes many copies
    sample = drift.Sample.join(list(map(drift.Sample.of, parts)))
    scores = reference.scores(sample)
    limits = drift.limits(rules.psi_threshold, rules.embedding_drift_threshold)
    medians = dict(zip(Signals._fields, np.median(signals, axis=0).tolist(), strict=True))
    return {
        "drifted": any(scores[name] > limits[name] for name in scores),
        "requests": len(signals),
        "unfamiliar_share": sample.unfamiliar_share,
        "training_unfamiliar_share": reference.training.unfamiliar_share,
        "signals": {
            name: {
                "score": score,
                "threshold": limits[name],
                "drifted": score > limits[name],
                "median": medians.get(name),
                "training_median": reference.medians.get(name),
            }
            for name, score in scores.items()
        },
    }
