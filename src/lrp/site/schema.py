"""The tables of a site's database as they are today. Every change needs one of the `revisions`."""

from pathlib import Path

import sqlalchemy as sa

from lrp.ledger.database import TableSet

SITE = TableSet(
    noun="site's database",
    maker="lrp auto",
    schema="lrp_site",
    version_table="site_version",
    revisions=Path(__file__).with_name("revisions"),
    private=True,
)
SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")

metadata = sa.MetaData()

documents = sa.Table(
    "documents",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("body", sa.LargeBinary, nullable=False),
)

samples = sa.Table(
    "samples",
    metadata,
    sa.Column("id", SERIAL, primary_key=True),
    sa.Column("group_name", sa.Text, nullable=False),
    sa.Column("key", sa.Text, nullable=False),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("body", sa.LargeBinary, nullable=False),
    sa.Index("ix_samples_key", "key", "id", "size", "group_name"),
    sqlite_autoincrement=True,
)

feedback = sa.Table(
    "feedback",
    metadata,
    sa.Column("group_name", sa.Text, primary_key=True),
    sa.Column("conversation", sa.Text, primary_key=True),
    sa.Column("request_id", sa.Text, primary_key=True),  # empty for a whole conversation
    sa.Column("at", sa.Double, nullable=False, index=True),
    sa.Column("body", sa.LargeBinary, nullable=False),
    sa.Column("counted", sa.Boolean, nullable=False, server_default=sa.false(), index=True),
)

changes = sa.Table(
    "changes",
    metadata,
    sa.Column("id", SERIAL, primary_key=True),
    sa.Column("group_name", sa.Text, nullable=False),
    sa.Column("body", sa.LargeBinary, nullable=False),
    sqlite_autoincrement=True,
)

policies = sa.Table(
    "policies",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("sha256", sa.Text, nullable=False),
    sa.Column("archive", sa.LargeBinary, nullable=False),
)

spending = sa.Table(
    "spending",
    metadata,
    sa.Column("purchase", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("group_name", sa.Text, nullable=False),
    sa.Column("at", sa.Double, nullable=False, index=True),
    sa.Column("audit", sa.Boolean, primary_key=True),
    sa.Column("share", sa.Double, nullable=False),
    sa.Column("usd", sa.Double, nullable=False),
    sa.Column("settled", sa.Boolean, nullable=False),
)

graded = sa.Table(
    "graded",
    metadata,
    sa.Column("id", SERIAL, primary_key=True),
    sa.Column("group_name", sa.Text, nullable=False),
    sa.Column("method", sa.Text, nullable=False),
    sa.Column("at", sa.Double, nullable=False, index=True),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("body", sa.LargeBinary, nullable=False),
    sqlite_autoincrement=True,
)
