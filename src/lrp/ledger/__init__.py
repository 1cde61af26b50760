"""The ledger: stored traces in SQLite or PostgreSQL, and the spend report. Scalars only."""
