"""How much to sample once learning has settled."""

import msgspec

from lrp.lifecycle.auto.graded import GradedRequest
from lrp.lifecycle.auto.trials import Trial

# Shares of the saving. They leave a fifth of the tenth that is promised for errors of estimate.
_ON_AUDITS, _ON_LEARNING = 0.055, 0.025
# With nothing to save, this share of the anchor's bill goes on noticing a change.
_ON_WATCHING = 0.01
_LEAST_SAVING = 0.02  # sampling never stops, even while the saving is in doubt
_MEMORY = 500
# Audits come this much faster once they have this share of the evidence on a model. Few audits
# of a healthy policy are made in that state, so it costs little, and a real fall ends sooner.
_HASTE, _SUSPECT = 10, 0.35


class RecentMean(msgspec.Struct, array_like=True):
    """The mean of some values, in which the old ones fade."""

    count: int = 0
    mean: float = 0.0

    def add(self, value: float) -> None:
        """Count one more value."""
        self.count += 1
        self.mean += (value - self.mean) / min(self.count, _MEMORY)


class SampleCosts(msgspec.Struct):
    """What a request costs on the anchor, and what each kind of sample costs to grade, in USD."""

    anchor: RecentMean = msgspec.field(default_factory=RecentMean)
    fair: RecentMean = msgspec.field(default_factory=RecentMean)
    audit: RecentMean = msgspec.field(default_factory=RecentMean)

    def add(self, request: GradedRequest, anchor: str) -> None:
        """Count one sample."""
        (self.audit if request.audit else self.fair).add(request.spent_usd)
        if not request.audit and anchor in request.cost_usd:
            self.anchor.add(request.cost_usd[anchor])

    def watch_rate(self, most: float) -> float:
        """Return the rate of fair samples for a group with nothing to save."""
        return _rate(_ON_WATCHING * self.anchor.mean, self.fair.mean, most / 50)

    def settled_rates(self, live: Trial, share: float, most: float) -> tuple[float, float]:
        """Return the rates of fair samples and of audits, which together are at most `most`.

        Args:
            share: The share of the traffic that the live policy routes.
        """
        saved = max(1 - live.cost, _LEAST_SAVING) * self.anchor.mean
        learn = _rate(_ON_LEARNING * saved * share, self.fair.mean, most / 4)
        # An audit buys fewer answers than a fair sample, whose cost stands in at first.
        audit = self.audit if self.audit.count >= 20 else self.fair
        taken = live.now.kept.taken.mean or 1.0
        haste = _HASTE if live.now.suspicion >= _SUSPECT else 1
        return learn, _rate(haste * _ON_AUDITS * saved, audit.mean * taken, most - learn)


def _rate(allowed_usd: float, cost_usd: float, most: float) -> float:
    """Return the rate that spends what is allowed, to two digits so that it seldom changes."""
    return min(float(f"{allowed_usd / cost_usd:.2g}"), most) if cost_usd > 0 else most
