"""The ledger's tables as they are today. Every change needs a revision in `migrations`."""

from typing import Any

import sqlalchemy as sa

from lrp.core.prices import TOKEN_LIMITS
from lrp.ledger.records import ROLES

metadata = sa.MetaData()


def _columns(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def _role(role: str) -> list[sa.Column[Any]]:
    numbers = "quality", "out_tokens", "est_cost", "input_price", "output_price", "cached_price"
    return [
        *_columns(sa.Text, f"{role}_provider", f"{role}_model", f"{role}_price"),
        *_columns(sa.Double, *(f"{role}_{name}" for name in numbers)),
    ]


def _result() -> list[sa.Column[Any]]:
    return [
        sa.Column("error_class", sa.Text),
        *_columns(sa.BigInteger, "status", *TOKEN_LIMITS),
        sa.Column("cost_unknown", sa.Boolean),
        *_columns(sa.Double, "cost_usd", "latency_ms", "ttfb_ms"),
    ]


requests = sa.Table(
    "requests",
    metadata,
    sa.Column("request_id", sa.Text, primary_key=True),
    sa.Column("started_at", sa.DateTime(timezone=True), nullable=False, index=True),
    *_columns(sa.Text, "group_name", "project", "conversation", "dialect", "mode", "outcome"),
    sa.Column("stream", sa.Boolean),
    *_columns(sa.Text, "bundle_version", "label", "eligible", "ruled_out"),
    *_columns(sa.Double, "probability", "policy_ms", "difficulty", "novelty", "lost_cache_share"),
    *_columns(sa.BigInteger, "est_input_tokens", "user_turns", "tool_count", "topic", "attempts"),
    *(column for role in ROLES for column in _role(role)),
    *_result(),
    *_columns(sa.Text, "arm", "session", "policy_name", "workload"),
    *_columns(sa.Boolean, "opening", "moved"),
    *_columns(sa.Double, "arm_chance", "added_ms"),
    sa.Column("final_attempt", sa.Integer),
)
_has_session = requests.c.session.is_not(None)
sa.Index(
    "ix_requests_session",
    requests.c.session,
    sqlite_where=_has_session,
    postgresql_where=_has_session,
)

attempts = sa.Table(
    "attempts",
    metadata,
    sa.Column("request_id", sa.Text, primary_key=True),
    sa.Column("sequence", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
    *_columns(sa.Text, "provider", "model", "deployment"),
    *_result(),
    sa.Column("discarded", sa.Boolean),
)
