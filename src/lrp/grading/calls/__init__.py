"""Paid calls to a model: dialects, retries, preflight and the spending limit."""
