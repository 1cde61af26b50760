"""Grade an answer by a rule, with no judge: comparisons, schemas, tests and queries."""

from lrp.grading.verifiers.batch import verify_all
from lrp.grading.verifiers.sandbox.run import isolation_problem
from lrp.grading.verifiers.specs import KINDS, check_spec
from lrp.grading.verifiers.types import Job, Verdict

__all__ = ["KINDS", "Job", "Verdict", "check_spec", "isolation_problem", "verify_all"]
