"""`lrp demo --auto`: the real `lrp auto`, with invented callers and models."""
