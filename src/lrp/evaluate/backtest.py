"""Run a policy and its baselines on held-out requests, and score them all alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lrp.bundle.manifest import Manifest
from lrp.core.decision import ANY_GROUP
from lrp.core.targets import find_target
from lrp.errors import ConfigError
from lrp.evaluate.baselines import baseline_shares, best_fixed_mix
from lrp.evaluate.evidence import Evidence, Fold
from lrp.evaluate.intervals import Floats
from lrp.evaluate.replay import Replay, replay, with_measured_latency
from lrp.evaluate.scores import Mask, Scores, score
from lrp.evaluate.tuning import Curve, value_curve
from lrp.policy.config import Config, resolve

DEFAULT_FLOOR = 0.8


@dataclass(frozen=True)
class GroupFold:
    """One trained model under the rules of one group, with that group's requests."""

    manifest: Manifest
    training: Evidence
    held_out: Evidence
    config: Config
    group: str

    @classmethod
    def of(cls, fold: Fold, config: Config, group: str) -> "GroupFold":
        """Narrow a fold to a group. One with no training rows of its own is tuned on all."""
        own = group_rows(fold.training, config, group)
        training = fold.training.take(own) if own.any() and not own.all() else fold.training
        held_out = fold.held_out.take(group_rows(fold.held_out, config, group))
        config = with_measured_latency(config, group, training)
        return cls(fold.manifest, training, held_out, config, group)

    def repeated_on(self, fold: Fold) -> "GroupFold":
        """Return another fold under the same rules, with the same targets on offer.

        It has fewer rows, so `min_train_rows` is lowered to match.
        """
        least = self.config.groups[self.group].min_train_rows
        cards = zip(fold.manifest.trained, self.manifest.trained, strict=True)
        rows = min((own.n_train for own, card in cards if card.n_train >= least), default=least)
        return self.of(fold, self.config.with_rules(self.group, min_train_rows=rows), self.group)

    @cached_property
    def anchor(self) -> int:
        """The column of the target to compare with."""
        wanted, targets = self.config.anchor, self.training.grades.targets
        column = find_target(resolve(wanted or self.manifest.anchor, targets), targets)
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
    def curve(self) -> Curve:
        """Cost and quality on the training requests, for every value of quality."""
        return value_curve(
            self.manifest, self.config, self.group, self.training, anchor=self.anchor
        )

    def fixed_mix(self, retain: float) -> Floats:
        """Return the best fixed mix, chosen on the training requests."""
        priced = [c for c, p in enumerate(self.training.grades.prices) if p.known]
        return best_fixed_mix(self.curve.scores, priced, retain)

    def tuned(self, retain: float) -> Config:
        """Return the configuration with the value of quality chosen for `retain`."""
        return self.config.with_rules(self.group, **self.curve.settings(retain))


@dataclass(frozen=True)
class Backtest:
    """Held-out requests, with what each policy chose and what each choice scores."""

    evidence: Evidence
    replayed: Replay
    shares: dict[str, Floats]
    scores: Scores


def run_backtest(folds: Sequence[GroupFold], retain: float, *, tune: bool = False) -> Backtest:
    """Replay each fold on its own held-out requests, and pool the results.

    Args:
        retain: The share of the anchor's quality that the fixed mix aims for.
        tune: Whether each fold is first tuned for that share too.
    """
    parts = [
        play(
            fold, fold.tuned(retain) if tune else fold.config, fold.held_out, fold.fixed_mix(retain)
        )
        for fold in folds
    ]
    evidence = Evidence.join([fold.held_out for fold in folds])
    replayed = Replay.join([replayed for replayed, _ in parts])
    shares = {name: np.concatenate([part[name] for _, part in parts]) for name in parts[0][1]}
    scores = score(evidence, replayed.est_cost, anchor=folds[0].anchor, floor=folds[0].floor)
    return Backtest(evidence, replayed, shares, scores)


def play(
    fold: GroupFold, config: Config, evidence: Evidence, mix: Floats
) -> tuple[Replay, dict[str, Floats]]:
    """Return the fold's decisions on some requests, and the shares of all seven policies."""
    manifest = fold.manifest
    replayed = replay(manifest, config, fold.group, evidence)
    return replayed, baseline_shares(
        manifest, config, evidence, replayed, anchor=fold.anchor, floor=fold.floor, mix=mix
    )


def group_rows(evidence: Evidence, config: Config, group: str) -> Mask:
    """Return a group's requests: those that name it or, failing that, no configured group."""
    named = evidence.grades.group
    own: Mask = named == group
    if own.any() and group != ANY_GROUP:
        return own
    return np.array([name == group or name not in config.groups for name in named], dtype=bool)
