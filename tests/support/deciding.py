"""A decider over three targets, fed with predictions that a test states."""

from lrp.bundle.manifest import Manifest, TargetCard
from lrp.core.decision import Call
from lrp.core.prices import Price
from lrp.core.targets import Target
from lrp.dialects.request import read_request
from lrp.model.predictions import Prediction
from lrp.policy.config import Config
from lrp.policy.decider import Decider

SMALL, MEDIUM, LARGE, NEW, STRANGER = (
    Target("p", name) for name in ("small", "medium", "large", "new", "stranger")
)


def _card(target, strength, price, rows=1000):
    return TargetCard(
        provider=target.provider,
        model=target.model,
        n_train=rows,
        skipped=rows < 200,
        bt_strength=strength,
        mean_out_tokens=100,
        price=Price(price, price, price / 10),
    )


MANIFEST = Manifest(
    targets=[
        _card(SMALL, 0.2, 0.2),
        _card(MEDIUM, 0.4, 1),
        _card(LARGE, 1, 4),
        _card(NEW, 0.3, 0.1, 50),
    ],
    anchor=LARGE,
    typical_cost_usd=0.0005,
    high_cost_usd=0.002,
)


def decider(state=None, top=None, **rules):
    return Decider(MANIFEST, Config.parse({"groups": {"*": rules}, **(top or {})}), state)


def predicted(small, medium, large, spread=None, novelty=0.5):
    return Prediction([small, medium, large], [100.0] * 3, spread, novelty, 0)


def route(deciding, prediction, body="Give this a title.", degraded=None, commit=True, **call):
    request = read_request(body)
    return deciding.decide(request, Call(**call), prediction, degraded=degraded, commit=commit)


def outcome(decision):
    return decision.model, decision.label.removeprefix("lrp:")
