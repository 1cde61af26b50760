"""Add cache writes, whole prices, unknown costs, exclusions, arms and cascades.

No row is rewritten.
"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for table in ("requests", "attempts"):
        op.add_column(table, sa.Column("cache_write_tokens", sa.BigInteger))
        op.add_column(table, sa.Column("cache_write_1h_tokens", sa.BigInteger))
        op.add_column(table, sa.Column("cost_unknown", sa.Boolean))
    op.add_column("requests", sa.Column("ruled_out", sa.Text))
    for role in ("recommended", "served", "anchor"):
        op.add_column("requests", sa.Column(f"{role}_price", sa.Text))
    op.add_column("requests", sa.Column("lost_cache_share", sa.Double))
    for name in ("arm", "session", "policy_name", "workload"):
        op.add_column("requests", sa.Column(name, sa.Text))
    op.add_column("requests", sa.Column("opening", sa.Boolean))
    op.add_column("requests", sa.Column("arm_chance", sa.Double))
    op.add_column("requests", sa.Column("moved", sa.Boolean))
    op.add_column("requests", sa.Column("added_ms", sa.Double))
    op.add_column("requests", sa.Column("final_attempt", sa.Integer))
    op.add_column("attempts", sa.Column("discarded", sa.Boolean))
    some = sa.text("session IS NOT NULL")
    op.create_index(
        "ix_requests_session", "requests", ["session"], sqlite_where=some, postgresql_where=some
    )
