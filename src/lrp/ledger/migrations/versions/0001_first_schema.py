"""Create the tables of requests and attempts. A released revision never changes."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_ROLES = ("recommended", "served", "anchor")
_USAGE = "status input_tokens output_tokens cached_input_tokens"
_MEASURES = "cost_usd latency_ms ttfb_ms"


def _columns(kind: Any, names: str, prefixes: tuple[str, ...] = ()) -> list[sa.Column[Any]]:
    starts = [f"{prefix}_" for prefix in prefixes] or [""]
    return [sa.Column(start + name, kind) for start in starts for name in names.split()]


def upgrade() -> None:
    op.create_table(
        "requests",
        sa.Column("request_id", sa.Text, primary_key=True),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False, index=True),
        *_columns(sa.Text, "group_name project conversation dialect mode outcome"),
        *_columns(sa.Text, "bundle_version label eligible error_class"),
        *_columns(sa.Text, "provider model", _ROLES),
        *_columns(sa.Boolean, "stream"),
        *_columns(sa.BigInteger, f"attempts {_USAGE} est_input_tokens user_turns tool_count topic"),
        *_columns(sa.Double, f"{_MEASURES} policy_ms probability difficulty novelty"),
        *_columns(sa.Double, "quality out_tokens est_cost", _ROLES),
        *_columns(sa.Double, "input_price output_price cached_price", _ROLES),
    )
    op.create_table(
        "attempts",
        sa.Column("request_id", sa.Text, primary_key=True),
        sa.Column("sequence", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        *_columns(sa.Text, "provider model deployment error_class"),
        *_columns(sa.BigInteger, _USAGE),
        *_columns(sa.Double, _MEASURES),
    )
