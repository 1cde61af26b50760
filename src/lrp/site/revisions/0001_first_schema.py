"""Create the tables of a site. A released revision never changes."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def _columns(kind: Any, names: str, **options: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False, **options) for name in names.split()]


def upgrade() -> None:
    op.create_table(
        "documents",
        *_columns(sa.Text, "name", primary_key=True),
        *_columns(sa.LargeBinary, "body"),
    )
    op.create_table(
        "samples",
        *_columns(_SERIAL, "id", primary_key=True),
        *_columns(sa.Text, "group_name key"),
        *_columns(sa.Double, "at"),
        *_columns(sa.BigInteger, "size"),
        *_columns(sa.LargeBinary, "body"),
        sa.Index("ix_samples_key", "key", "id", "size", "group_name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "feedback",
        *_columns(sa.Text, "group_name conversation request_id", primary_key=True),
        *_columns(sa.Double, "at", index=True),
        *_columns(sa.LargeBinary, "body"),
        *_columns(sa.Boolean, "counted", server_default=sa.false(), index=True),
    )
    op.create_table(
        "changes",
        *_columns(_SERIAL, "id", primary_key=True),
        *_columns(sa.Text, "group_name"),
        *_columns(sa.LargeBinary, "body"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "policies",
        *_columns(sa.Text, "name", primary_key=True),
        *_columns(sa.Text, "sha256"),
        *_columns(sa.LargeBinary, "archive"),
    )
    op.create_table(
        "spending",
        *_columns(sa.Text, "purchase key", primary_key=True),
        *_columns(sa.Text, "group_name"),
        *_columns(sa.Double, "at", index=True),
        *_columns(sa.Boolean, "audit", primary_key=True),
        *_columns(sa.Double, "share usd"),
        *_columns(sa.Boolean, "settled"),
    )
    op.create_table(
        "graded",
        *_columns(_SERIAL, "id", primary_key=True),
        *_columns(sa.Text, "group_name method"),
        *_columns(sa.Double, "at", index=True),
        *_columns(sa.BigInteger, "size"),
        *_columns(sa.LargeBinary, "body"),
        sqlite_autoincrement=True,
    )
