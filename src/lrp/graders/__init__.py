"""What every grader is, and how a team's own is run. See docs/judging.md."""

from lrp.graders.own import FileGrader, FunctionGrader
from lrp.graders.protocol import Grade, Grader

__all__ = ["FileGrader", "FunctionGrader", "Grade", "Grader"]
