"""Turn what a team already has, a table of prompts or its logs, into request rows."""

from lrp.grading.collect.run import Collected, acollect, collect

__all__ = ["Collected", "acollect", "collect"]
