"""The HTTP sidecar: a routing listener in each worker, and one admin listener for all."""
