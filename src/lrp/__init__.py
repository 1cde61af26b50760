"""A learned routing policy for LLM traffic.

`lrp.fit` learns a policy from graded outcomes, and `lrp.Policy` routes by it. Names are imported
on first use, so that routing never loads a training library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lrp.errors import LrpError
from lrp.install import explain_missing

if TYPE_CHECKING:
    from lrp.core.decision import CacheHit, Call, Decision, Estimate, Label, Offer
    from lrp.core.prices import Price, PriceTier, Usage
    from lrp.core.targets import Target
    from lrp.core.trace import Attempt, Trace
    from lrp.features.spec import EmbeddingSpec
    from lrp.graders import Grade, Grader
    from lrp.grading.collect import acollect, collect
    from lrp.grading.fanout_api import afanout, fanout
    from lrp.grading.judge_api import ajudge, judge
    from lrp.runtime.policy import Policy
    from lrp.training.fit import fit
    from lrp.training.tune import tune

__all__ = [
    "Attempt",
    "CacheHit",
    "Call",
    "Decision",
    "EmbeddingSpec",
    "Estimate",
    "Grade",
    "Grader",
    "Label",
    "LrpError",
    "Offer",
    "Policy",
    "Price",
    "PriceTier",
    "Target",
    "Trace",
    "Usage",
    "acollect",
    "afanout",
    "ajudge",
    "collect",
    "fanout",
    "fit",
    "judge",
    "tune",
]

_HOMES = {
    "Attempt": "core.trace",
    "EmbeddingSpec": "features.spec",
    "Grade": "graders",
    "Grader": "graders",
    "Policy": "runtime.policy",
    "Price": "core.prices",
    "PriceTier": "core.prices",
    "Target": "core.targets",
    "Trace": "core.trace",
    "Usage": "core.prices",
    "acollect": "grading.collect",
    "afanout": "grading.fanout_api",
    "ajudge": "grading.judge_api",
    "collect": "grading.collect",
    "fanout": "grading.fanout_api",
    "fit": "training.fit",
    "judge": "grading.judge_api",
    "tune": "training.tune",
}


if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'lrp' has no attribute {name!r}")
        with explain_missing():
            return getattr(import_module(f"lrp.{_HOMES.get(name, 'core.decision')}"), name)
