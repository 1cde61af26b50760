"""Flatten an entry into table rows that any database accepts."""

import hashlib
import math
from typing import Any, NamedTuple

import msgspec

from lrp.core.prices import Price, known_price
from lrp.core.targets import Target, find_target
from lrp.ledger.rows import Attempt, Entry

ROLES = ("recommended", "served", "anchor")
MAX_TEXT = 256
_SIGNAL_COLUMNS = ("est_input_tokens", "user_turns", "tool_count", "difficulty", "novelty", "topic")

Row = dict[str, Any]


class Record(NamedTuple):
    """The rows of one request, as JSON values."""

    request: Row
    attempts: list[Row]


def flatten(entry: Entry) -> Record:
    """Return the rows that store `entry`."""
    key = entry.conversation_key
    request = {
        "request_id": entry.request_id,
        "group_name": entry.group,
        "project": entry.project or None,
        "conversation": key and hashlib.sha256(key.encode(errors="replace")).hexdigest()[:32],
        "dialect": entry.dialect,
        "mode": entry.mode,
        "outcome": entry.outcome,
        "stream": bool(entry.stream),
        "bundle_version": entry.bundle_version,
        "label": entry.label,
        "probability": entry.probability,
        "policy_ms": entry.policy_ms,
        "attempts": len(entry.attempts),
        **dict(zip(_SIGNAL_COLUMNS, entry.signals or [None] * 6, strict=True)),
        **_result(entry),
    }
    for role in ROLES:
        request |= _role(role, getattr(entry, role), entry)
    eligible = msgspec.json.encode([str(offer.target) for offer in entry.offers]).decode()
    attempts = [
        {
            "request_id": entry.request_id,
            "sequence": sequence,
            "provider": attempt.target.provider,
            "model": attempt.target.model,
            "deployment": attempt.deployment,
            **_result(attempt),
        }
        for sequence, attempt in enumerate(entry.attempts, 1)
    ]
    return Record(_storable(request) | {"eligible": eligible}, [_storable(a) for a in attempts])


def _result(call: Entry | Attempt) -> Row:
    return {
        "started_at": call.started_at,
        "status": call.status,
        "error_class": call.error_class,
        "input_tokens": call.usage.input_tokens,
        "output_tokens": call.usage.output_tokens,
        "cached_input_tokens": call.usage.cached_input_tokens,
        "cost_usd": known_price(call.cost_usd),
        "latency_ms": call.latency_ms,
        "ttfb_ms": call.ttfb_ms,
    }


def _role(role: str, target: Target | None, entry: Entry) -> Row:
    price, estimate = Price(), None
    if target is not None:
        if (at := find_target(target, [offer.target for offer in entry.offers])) is not None:
            # The bundle may name no provider; one spelling lets the roles be compared in SQL.
            target, price = entry.offers[at].target, entry.offers[at].price or price
        estimate = next((each for each in entry.estimates if each.target == target), None)
    return {
        f"{role}_provider": target and target.provider,
        f"{role}_model": target and target.model,
        f"{role}_quality": estimate and estimate.quality,
        f"{role}_out_tokens": estimate and estimate.out_tokens,
        f"{role}_est_cost": estimate and estimate.est_cost,
        f"{role}_input_price": known_price(price.input),
        f"{role}_output_price": known_price(price.output),
        f"{role}_cached_price": known_price(price.cached_input),
    }


def _storable(row: Row) -> Row:
    """Callers and providers choose some of these values, and one bad one would fail a batch."""
    for name, value in row.items():
        if isinstance(value, str):
            row[name] = value[:MAX_TEXT].replace("\0", "?").encode(errors="replace").decode()
        elif isinstance(value, float):
            row[name] = float(value) if math.isfinite(value) else None
        elif isinstance(value, int) and abs(value) >= 2**53:
            row[name] = None
    return row
