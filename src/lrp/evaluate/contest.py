"""Run a policy and its baselines on held-out requests, and score them all alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lrp.core.decision import ANY_GROUP
from lrp.core.targets import find_target
from lrp.errors import ConfigError
from lrp.evaluate.baselines import baseline_shares, best_fixed_mix
from lrp.evaluate.evidence import Evidence, Trial
from lrp.evaluate.intervals import Floats
from lrp.evaluate.replay import Replay, replay, with_measured_latency
from lrp.evaluate.scores import Mask, Scores, score
from lrp.evaluate.tuning import Curve, value_curve
from lrp.outcomes.prices import usable
from lrp.policy.config import Config, resolve

DEFAULT_FLOOR = 0.8


@dataclass(frozen=True)
class Entrant:
    """One trained model under the rules of one group, with that group's requests."""

    trial: Trial
    config: Config
    group: str

    @classmethod
    def of(cls, trial: Trial, config: Config, group: str) -> "Entrant":
        """Narrow a trial to a group. One with no training rows of its own is tuned on all."""
        own = group_rows(trial.training, config, group)
        training = trial.training.take(own) if own.any() and not own.all() else trial.training
        held_out = trial.held_out.take(group_rows(trial.held_out, config, group))
        config = with_measured_latency(config, group, training)
        return cls(Trial(trial.manifest, training, held_out), config, group)

    @cached_property
    def anchor(self) -> int:
        """The column of the target to compare with."""
        wanted, targets = self.config.anchor, self.trial.training.grades.targets
        column = find_target(resolve(wanted or self.trial.manifest.anchor, targets), targets)
        if column is None:
            raise ConfigError(
                f"anchor: {str(wanted)!r} is not a trained target of the bundle. "
                f"Use one of: {', '.join(map(str, targets))}."
            )
        return column

    @property
    def floor(self) -> float:
        """The quality under which an answer is a violation: the operator's floor, if any."""
        return self.config.groups[self.group].quality_floor or DEFAULT_FLOOR

    @cached_property
    def _traced(self) -> tuple[Curve, Scores]:
        trial = self.trial
        return value_curve(
            trial.manifest, self.config, self.group, trial.training, anchor=self.anchor
        )

    @property
    def curve(self) -> Curve:
        """Cost and quality on the training requests, for every value of quality."""
        return self._traced[0]

    @property
    def training_scores(self) -> Scores:
        """What each target scored on the training requests."""
        return self._traced[1]

    def fixed_mix(self, retain: float) -> Floats:
        """Return the best fixed mix, chosen on the training requests."""
        priced = [c for c, p in enumerate(self.trial.training.grades.prices) if usable(p)]
        return best_fixed_mix(self.training_scores, priced, retain)

    def tuned(self, retain: float) -> "Entrant":
        """Return this entrant with the value of quality chosen for `retain`."""
        config = self.config.with_rules(self.group, **self.curve.settings(retain))
        tuned = replace(self, config=config)
        vars(tuned)["_traced"] = self._traced  # the curve does not depend on the value
        return tuned


@dataclass(frozen=True)
class Contest:
    """Held-out requests, with what each policy chose and what each choice scores."""

    evidence: Evidence
    replayed: Replay
    shares: dict[str, Floats]
    scores: Scores


def run_contest(entrants: Sequence[Entrant], retain: float) -> Contest:
    """Replay each entrant on its own held-out requests, and pool the results.

    Args:
        retain: The share of the anchor's quality that the fixed mix aims for.
    """
    parts = [play(e, e.trial.held_out, e.fixed_mix(retain)) for e in entrants]
    evidence = Evidence.join([entrant.trial.held_out for entrant in entrants])
    replayed = Replay.join([replayed for replayed, _ in parts])
    shares = {name: np.concatenate([part[name] for _, part in parts]) for name in parts[0][1]}
    scores = score(evidence, replayed.est_cost, anchor=entrants[0].anchor, floor=entrants[0].floor)
    return Contest(evidence, replayed, shares, scores)


def play(entrant: Entrant, evidence: Evidence, mix: Floats) -> tuple[Replay, dict[str, Floats]]:
    """Return the entrant's decisions on some requests, and the shares of all seven policies."""
    manifest, config = entrant.trial.manifest, entrant.config
    replayed = replay(manifest, config, entrant.group, evidence)
    return replayed, baseline_shares(
        manifest, config, evidence, replayed, anchor=entrant.anchor, floor=entrant.floor, mix=mix
    )


def group_rows(evidence: Evidence, config: Config, group: str) -> Mask:
    """Return a group's requests: those that name it or, failing that, no configured group."""
    named = evidence.grades.group
    own: Mask = named == group
    if own.any() and group != ANY_GROUP:
        return own
    return np.array([name == group or name not in config.groups for name in named], dtype=bool)
