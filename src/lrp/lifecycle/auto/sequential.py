"""Tests and intervals that stay valid however often they are read.

The tests are bets. If a value is at least -1 and its mean is at most 0, then staking a fixed share
of one's wealth on it, over and over, multiplies that wealth by 1/p or more with a chance of at
most p, at any time (Ville's inequality).
"""

import math

import msgspec

from lrp.evaluate.intervals import LEVEL, Measure

_STAKES = (0.25, 0.4, 0.6, 0.95)
_TIGHTEST_AT = 100  # about a tenth of the sample size at which an interval is at its best


class Bet(msgspec.Struct):
    """Evidence that the mean of some values is above 0. None of them may be under -1."""

    log_wealth: list[float] = msgspec.field(default_factory=lambda: [0.0] * len(_STAKES))

    def add(self, value: float) -> None:
        """Stake on one more value."""
        for place, stake in enumerate(_STAKES):
            self.log_wealth[place] += math.log1p(stake * value)

    def evidence(self, since: "Bet | None" = None) -> float:
        """Return the logarithm of the wealth won, from the start or since an earlier copy."""
        won = [a - b for a, b in zip(self.log_wealth, (since or Bet()).log_wealth, strict=True)]
        most = max(won)
        return most + math.log(sum(math.exp(each - most) for each in won) / len(won))


class ChangeDetector(msgspec.Struct, array_like=True):
    """A bet that begins again whenever it is behind (a CUSUM), so a long past cannot hide a fall.

    Attributes:
        evidence: The logarithm of what it has won since then.
        length: How many values ago that was, which is about when the change came.
    """

    evidence: float = 0.0
    length: int = 0

    def add(self, winnings: float) -> None:
        """Win this share of the wealth. It is above -1, and while nothing changes, 0 on average."""
        self.evidence = max(self.evidence + math.log1p(winnings), 0.0)
        self.length = self.length + 1 if self.evidence else 0


class Moments(msgspec.Struct, array_like=True):
    """Running sums of values that are about the size of a grade."""

    count: int = 0
    total: float = 0.0
    squares: float = 0.0

    def add(self, value: float) -> None:
        """Count one more value."""
        self.count += 1
        self.total += value
        self.squares += value * value

    @property
    def mean(self) -> float:
        """The mean, or 0 if there are no values."""
        return self.total / max(self.count, 1)

    @property
    def variance_of_mean(self) -> float:
        """It allows for one more value that is off by 1, so that it is never 0."""
        return (max(self.squares - self.total * self.mean, 0.0) + 1) / max(self.count, 1) ** 2


def at_any_time(value: float, variance: float, count: int, level: float = LEVEL) -> Measure:
    """Return an interval that holds the truth at all sample sizes at once, with chance `level`.

    It is Robbins's normal mixture, so it rests on the estimate being about normal.
    """
    grown = 1 + count / _TIGHTEST_AT
    errors = grown / (grown - 1) * (math.log(grown) - 2 * math.log(1 - level))
    reach = math.sqrt(errors * variance)
    return Measure(value, value - reach, value + reach)
