"""Alembic's entry point. `Database.migrate` supplies the connection and owns the transaction."""

from alembic import context

context.configure(**context.config.attributes)
context.run_migrations()
