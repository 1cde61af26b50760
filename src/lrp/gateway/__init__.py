"""The LiteLLM hook and the ledger."""
