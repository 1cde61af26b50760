"""Turn what a team already has, a table of prompts or its logs, into request rows."""

from lrp.grading.collect.run import Collected, collect

__all__ = ["Collected", "collect"]
