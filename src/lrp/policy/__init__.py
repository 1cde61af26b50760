"""The configuration, the pure decision, and the state around it."""
