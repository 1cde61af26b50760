"""LiteLLM's complexity classifiers, the peer of the savings and speed benchmarks."""

import os
from collections.abc import Callable
from importlib.util import find_spec

from lrp.gateway.launch import OFFLINE

CLASSIFIERS = ("heuristic", "heuristic_v2")
TIERS = ("SIMPLE", "MEDIUM", "COMPLEX", "REASONING")


def complexity_classifiers() -> dict[str, Callable[[str], int]]:
    """Return, by name, functions from a prompt to its tier; none if LiteLLM is not installed."""
    if find_spec("litellm") is None:
        return {}
    os.environ.update(OFFLINE)
    from litellm import Router
    from litellm.router_strategy.complexity_router.complexity_router import ComplexityRouter

    def classifier(kind: str) -> Callable[[str], int]:
        config = {"classifier_type": kind, "tiers": dict.fromkeys(TIERS, "any")}
        router = ComplexityRouter("auto", Router(model_list=[]), config, default_model="any")

        def classify(prompt: str) -> int:
            try:  # it never waits, so it is driven by hand and no event loop is timed
                router.aclassify(prompt).send(None)
            except StopIteration as done:
                return TIERS.index(done.value.tier.value)
            raise RuntimeError(f"The {kind} classifier waited for something.")

        return classify

    return {f"LiteLLM {kind}": classifier(kind) for kind in CLASSIFIERS}
