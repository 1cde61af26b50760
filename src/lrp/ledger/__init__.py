"""The ledger: a row per routed request and per attempt, in SQLite or PostgreSQL. Scalars only."""

from importlib.util import find_spec

from lrp.errors import ConfigError

if not (find_spec("sqlalchemy") and find_spec("alembic")):
    raise ConfigError('The ledger needs an extra. In the project folder: pip install ".[gateway]"')
