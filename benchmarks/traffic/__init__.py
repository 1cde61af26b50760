"""Seeded traffic: plain requests wrapped as real applications wrap them, for tests and benchmarks.

The shapes follow the docs and source of Codex, Claude Code, Cline, Aider, LlamaIndex and ReAct
agents. The words are our own.
"""
