"""Flatten a trace into table rows that any database accepts."""

import hashlib
import json
import math
from typing import Any, NamedTuple

from lrp.core.prices import MAX_COST_USD, TOKEN_LIMITS, Price, known_price
from lrp.core.targets import Target, find_target
from lrp.core.trace import Attempt, Trace

ROLES = ("recommended", "served", "anchor")
MAX_TEXT = 256
SIGNAL_COLUMNS = ("est_input_tokens", "user_turns", "tool_count", "difficulty", "novelty", "topic")
_ROLLOUT_COLUMNS = ("arm", "arm_chance", "session", "policy_name", "opening", "workload")
_JSON_COLUMNS = {"eligible", *(f"{role}_price" for role in ROLES)}

Row = dict[str, Any]


class Record(NamedTuple):
    """The rows of one request, as JSON values."""

    request: Row
    attempts: list[Row]

    def plausible(self) -> "Record":
        """Return these rows with absurd figures made unknown."""
        return Record(_plausible(self.request), list(map(_plausible, self.attempts)))


def flatten(trace: Trace) -> Record:
    """Return the rows that store `trace`. The request's usage and cost are its answer's."""
    key, decision = trace.conversation_key, trace.decision
    final = trace.final_attempt
    billed = final if final and trace.is_billed(final) else None
    obeyable = decision is not None and decision.recommended_index is None
    request = {
        "request_id": trace.request_id,
        "group_name": trace.group,
        "project": trace.project or None,
        "conversation": conversation_hash(key) if key else None,
        "dialect": trace.dialect,
        "mode": trace.mode,
        "outcome": trace.outcome,
        "stream": bool(trace.stream),
        "bundle_version": trace.bundle_version,
        "label": (decision and str(decision.label)) or None,
        "probability": decision.probability if decision and obeyable else None,
        "eligible": _json([str(offer.target) for offer in trace.offers]),
        "lost_cache_share": decision.lost_cache_share if decision else None,
        "ruled_out": ",".join(sorted(trace.ruled_out)) or None,
        **{name: getattr(trace, name) for name in _ROLLOUT_COLUMNS},
        "policy_ms": trace.policy_ms,
        "attempts": len(trace.attempts),
        "final_attempt": next((n for n, a in enumerate(trace.attempts, 1) if a is final), None),
        "added_ms": trace.added_ms,
        "moved": trace.moved,
        **dict(zip(SIGNAL_COLUMNS, (decision and decision.signals) or [None] * 6, strict=True)),
        **_result(trace, billed, charged=trace.target is not None or billed is not None),
    }
    for role, target in zip(ROLES, (trace.recommended, trace.target, trace.anchor), strict=True):
        request |= _role(role, target, trace)
    attempts = [
        {
            "request_id": trace.request_id,
            "sequence": sequence,
            "provider": attempt.target.provider,
            "model": attempt.target.model,
            "deployment": attempt.deployment,
            "discarded": attempt.answered and attempt is not final,
            **_result(attempt, attempt, charged=trace.is_billed(attempt)),
        }
        for sequence, attempt in enumerate(trace.attempts, 1)
    ]
    return Record(_storable(request), list(map(_storable, attempts)))


def conversation_hash(key: str) -> str:
    """Return what the ledger stores in place of a conversation's key."""
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()[:32]


def _result(call: Trace | Attempt, billed: Attempt | None, *, charged: bool) -> Row:
    usage, cost = billed and billed.usage, billed and known_price(billed.cost_usd)
    row = {
        "started_at": call.started_at,
        "status": call.http_status,
        "error_class": call.error_class,
        **{name: usage and getattr(usage, name) for name in TOKEN_LIMITS},
        "cost_usd": cost,
        "cost_unknown": charged and cost is None,
        "latency_ms": call.duration_ms,
        "ttfb_ms": call.ttfb_ms,
    }
    return _plausible(row)


def _plausible(row: Row) -> Row:
    """One absurd count discredits the others, and the cost that was worked out from them."""
    if not all(0 <= (row.get(name) or 0) <= limit for name, limit in TOKEN_LIMITS.items()):
        absurd = dict.fromkeys([*TOKEN_LIMITS, "cost_usd"])
    else:
        absurd = {"cost_usd": None} if (row.get("cost_usd") or 0) > MAX_COST_USD else {}
    # Every row gets every column, whichever revision spooled it: a batch has one shape.
    unknown = bool(absurd or row.get("cost_unknown"))
    return dict.fromkeys(TOKEN_LIMITS) | row | absurd | {"cost_unknown": unknown}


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
        f"{role}_price": _whole_price(price),
    }


def _whole_price(price: Price) -> str | None:
    """Return the price as JSON, unless the three columns of rates say all of it."""
    rates = price.rates()
    tiers = [{"above_tokens": t.above_tokens, "price": t.price.rates()} for t in price.tiers]
    if not tiers and rates.keys() <= {"input", "output", "cached_input"}:
        return None
    return _json(rates | {"tiers": tiers})


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=float)


def _storable(row: Row) -> Row:
    """Callers and providers choose some of these values, and one bad one would fail a batch."""
    for name, value in row.items():
        if isinstance(value, str):
            text = value if name in _JSON_COLUMNS else value[:MAX_TEXT]
            row[name] = text.replace("\0", "?").encode(errors="replace").decode()
        elif isinstance(value, float):
            row[name] = float(value) if math.isfinite(value) else None
        elif isinstance(value, int) and abs(value) >= 2**53:
            row[name] = None
    return row
