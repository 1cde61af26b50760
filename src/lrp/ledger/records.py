"""Flatten a trace into table rows that any database accepts."""

import hashlib
import math
from typing import Any, NamedTuple

import msgspec

from lrp.core.prices import Price, known_price
from lrp.core.targets import Target, find_target
from lrp.core.trace import Attempt, Trace

ROLES = ("recommended", "served", "anchor")
MAX_TEXT = 256
_SIGNAL_COLUMNS = ("est_input_tokens", "user_turns", "tool_count", "difficulty", "novelty", "topic")

Row = dict[str, Any]


class Record(NamedTuple):
    """The rows of one request, as JSON values."""

    request: Row
    attempts: list[Row]


def flatten(trace: Trace) -> Record:
    """Return the rows that store `trace`. The request's usage and cost are its answer's."""
    key, decision = trace.conversation_key, trace.decision
    last = trace.attempts[-1] if trace.attempts else None
    obeyable = decision is not None and decision.recommended_index is None
    request = {
        "request_id": trace.request_id,
        "group_name": trace.group,
        "project": trace.project or None,
        "conversation": hashlib.sha256(key.encode(errors="replace")).hexdigest()[:32]
        if key
        else None,
        "dialect": trace.dialect,
        "mode": trace.mode,
        "outcome": trace.outcome,
        "stream": bool(trace.stream),
        "bundle_version": trace.bundle_version,
        "label": (decision and str(decision.label)) or None,
        "probability": decision.probability if decision and obeyable else None,
        "policy_ms": trace.policy_ms,
        "attempts": len(trace.attempts),
        **dict(zip(_SIGNAL_COLUMNS, (decision and decision.signals) or [None] * 6, strict=True)),
        **_result(trace, last if last and (trace.target or last.cost_usd) else None),
    }
    for role, target in zip(ROLES, (trace.recommended, trace.target, trace.anchor), strict=True):
        request |= _role(role, target, trace)
    eligible = msgspec.json.encode([str(offer.target) for offer in trace.offers]).decode()
    attempts = [
        {
            "request_id": trace.request_id,
            "sequence": sequence,
            "provider": attempt.target.provider,
            "model": attempt.target.model,
            "deployment": attempt.deployment,
            **_result(attempt, attempt),
        }
        for sequence, attempt in enumerate(trace.attempts, 1)
    ]
    return Record(_storable(request) | {"eligible": eligible}, [_storable(a) for a in attempts])


def _result(call: Trace | Attempt, billed: Attempt | None) -> Row:
    usage = billed and billed.usage
    return {
        "started_at": call.started_at,
        "status": call.http_status,
        "error_class": call.error_class,
        "input_tokens": usage and usage.input_tokens,
        "output_tokens": usage and usage.output_tokens,
        "cached_input_tokens": usage and usage.cached_input_tokens,
        "cost_usd": billed and known_price(billed.cost_usd),
        "latency_ms": call.duration_ms,
        "ttfb_ms": call.ttfb_ms,
    }


def _role(role: str, target: Target | None, trace: Trace) -> Row:
    price, estimate = Price(), None
    estimates = trace.decision.estimates if trace.decision else ()
    if target is not None:
        if (at := find_target(target, [offer.target for offer in trace.offers])) is not None:
            # The bundle may name no provider; one spelling lets the roles be compared in SQL.
            target, price = trace.offers[at].target, trace.offers[at].price or price
        estimate = next((each for each in estimates if each.target == target), None)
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
