"""The ledger: a row per routed request and per attempt, in SQLite or PostgreSQL. Scalars only."""
