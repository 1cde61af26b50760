"""The sentences that explain each step, with the figures that led to it."""

from collections.abc import Sequence

from lrp.lifecycle.auto.draws import ConversationDraw, GradePair
from lrp.lifecycle.auto.scorecard import floor_of
from lrp.lifecycle.auto.task_outcomes import TASK_TOLERANCE, ArmOutcomes
from lrp.lifecycle.auto.trials import Trial


def confirmed(trial: Trial, retain: float) -> str:
    """Say what confirmation showed, and no more."""
    return (
        f"Policy {trial.name} was fitted on {trial.fit.requests:,} graded requests to keep "
        f"{as_target(retain)} of the anchor's quality. On {trial.now.draws:,} later conversations "
        f"it {_result(trial)}. That rules out keeping {as_target(floor_of(retain))} or less."
    )


def ramped(trial: Trial) -> str:
    """Say why the routed share rose."""
    return (
        f"Policy {trial.name} held up on {trial.fresh_draws:,} more conversations. On all "
        f"{trial.now.draws:,} since its fit, it {_result(trial)}."
    )


def rejected(trial: Trial, why: str) -> str:
    """Say why a policy will not go live, or stay so."""
    return (
        f"Policy {trial.name} {why}. On the {trial.now.conversations:,} conversations graded since "
        f"its fit, it {_result(trial)}."
    )


def fell(trial: Trial, recent: Sequence[ConversationDraw], retain: float) -> str:
    """Say what the audit found."""
    audits = [pair for pair in trial.pairs(recent) if pair.quality is not None]
    if (model := trial.now.culprit) is None:
        last = audits[-trial.now.fall.length :]
        return (
            f"Policy {trial.name} no longer keeps {as_target(retain)} of the anchor's quality. In "
            f"the last {len(last):,} audits, the models that it chose {_scored(last)}."
        )
    record = trial.now.models[model]
    last = [pair for pair in audits if pair.model == model][-record.fall.length :]
    own, anchor = (total / max(record.past.loss.count, 1) for total in record.past.totals)
    return (
        f"{model} has got worse. In its last {len(last):,} audits it {_scored(last)}. In "
        f"{record.past.loss.count:,} earlier ones it scored {own:.2f} against {anchor:.2f}."
    )


def harmed(arms: ArmOutcomes) -> str:
    """Say what the feedback showed."""
    return (
        f"Feedback is clearly worse where the policy routes: {_outcomes(arms)}. The grades did not "
        "show this, so the next policy needs a person's approval."
    )


def cleared(arms: ArmOutcomes) -> str:
    """Say why tool loops may pass half of the traffic."""
    return (
        f"Feedback on tool loops rules out a loss of {TASK_TOLERANCE:.2f} or more in their "
        f"outcome: {_outcomes(arms)}."
    )


def new_yardstick(anchor: str, old_anchor: str) -> str:
    """Say why earlier grades no longer count."""
    if anchor != old_anchor:
        return f"The anchor is now {anchor}, and no longer {old_anchor}."
    return "The way that answers are made or graded has changed."


def _result(trial: Trial) -> str:
    saving, kept = trial.now.spend.saving, trial.now.kept.measure()
    cost = f"cost {abs(saving):.0%} {'less' if saving >= 0 else 'more'} than the anchor"
    if kept is None:
        return cost
    return f"{cost} and kept {kept.value:.1%} of its quality ({kept.low:.1%} to {kept.high:.1%})"


def _scored(audits: Sequence[GradePair]) -> str:
    count = max(len(audits), 1)
    own = sum(pair.quality or 0.0 for pair in audits) / count
    return f"scored {own:.2f} against the anchor's {sum(p.anchor for p in audits) / count:.2f}"


def _outcomes(arms: ArmOutcomes) -> str:
    return (
        f"{arms.routed.mean:.2f} in {arms.routed.count:,} routed conversations, against "
        f"{arms.control.mean:.2f} in {arms.control.count:,} on the anchor"
    )


def as_target(share: float) -> str:
    """Write a target, with no needless digits."""
    return f"{share * 100:.3g}%"
