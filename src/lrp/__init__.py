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
    from lrp.core.prices import Price
    from lrp.core.targets import Target
    from lrp.features.spec import EmbeddingSpec
    from lrp.policy.policy import Policy
    from lrp.training.fit import fit
    from lrp.training.tune import tune

__all__ = [
    "CacheHit",
    "Call",
    "Decision",
    "EmbeddingSpec",
    "Estimate",
    "Label",
    "LrpError",
    "Offer",
    "Policy",
    "Price",
    "PriceTier",
    "Target",
    "fit",
    "tune",
]

_HOMES = {
    "EmbeddingSpec": "features.spec",
    "Policy": "policy.policy",
    "Price": "core.prices",
    "PriceTier": "core.prices",
    "Target": "core.targets",
    "fit": "training.fit",
    "tune": "training.tune",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'lrp' has no attribute {name!r}")
    with explain_missing():
        return getattr(import_module(f"lrp.{_HOMES.get(name, 'core.decision')}"), name)
