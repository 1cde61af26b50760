"""Say what a group waits for, in sentences that a newcomer can act on."""

from collections.abc import Sequence
from typing import NamedTuple

from lrp.lifecycle.auto.fits import FitSchedule, FitSummary
from lrp.lifecycle.auto.reasons import as_target, confirmed
from lrp.lifecycle.auto.scorecard import floor_of
from lrp.lifecycle.auto.trials import Trial
from lrp.site.status import Stage


class Wait(NamedTuple):
    """A stage, what it waits for, and about how many grades that is."""

    stage: Stage
    sentence: str
    grades: int | None = None


PAUSED = Wait(
    "paused",
    "The anchor serves every request, and nothing is sampled. Run `lrp resume SITE` to go on.",
)


def for_fit(schedule: FitSchedule, newest: FitSummary | None, least_saving: float) -> Wait:
    """Wait for the grades of the next fit."""
    needed = schedule.grades_needed
    if not needed:
        return Wait("learning", "A policy is being fitted.", 0)
    sentence = f"The {'next' if newest else 'first'} fit needs {_more(needed)}."
    if schedule.problem:
        sentence += f" The last one failed: {schedule.problem}"
    elif newest and schedule.fitted_at:
        sentence += f" {_shortfall(newest, least_saving)}"
    return Wait("learning", sentence, needed)


def for_confirmation(challengers: Sequence[Trial], graded: int, retain: float) -> Wait:
    """Wait for fresh grades on the policy that is nearest to passing."""
    trial, needed = _nearest(challengers, graded)
    return Wait(
        "confirming",
        f"Policy {trial.name} should save {1 - trial.cost:.0%}. Before it routes anything, about "
        f"{_more(needed)} must show that it keeps over {as_target(floor_of(retain))} of the "
        f"anchor's quality. It was fitted to keep {as_target(retain)}.",
        needed,
    )


def for_approval(held: Trial, retain: float, *, distrusted: bool) -> Wait:
    """Wait for a person to let a confirmed policy go live."""
    why = " Feedback took back an earlier policy, so find out why first." if distrusted else ""
    sentence = f"Run `lrp approve SITE` to let policy {held.name} go live.{why}"
    return Wait("awaiting_approval", f"{sentence} {confirmed(held, retain)}")


def for_ramp(live: Trial, graded: int, share: float, next_share: float) -> Wait:
    """Wait for fresh grades on the live policy."""
    needed = live.grades_needed(graded)
    return Wait(
        "ramping",
        f"Policy {live.name} routes {share:.0%} of the conversations. That rises to "
        f"{next_share:.0%} if it holds up on about {_more(needed)}.",
        needed,
    )


def while_live(
    challengers: Sequence[Trial],
    graded: int,
    schedule: FitSchedule,
    *,
    settled: bool,
    tools_held: bool,
) -> Wait:
    """Say what could yet add to the saving."""
    needed: int | None = None
    if challengers:
        trial, needed = _nearest(challengers, graded)
        sentence = f"Policy {trial.name} may save more. Confirming it needs about {_more(needed)}."
    elif settled:
        sentence = "Nothing is needed. Audits go on, and take the policy back if its quality falls."
    else:
        needed = max(schedule.grades_needed, 1)
        sentence = f"The next fit may save more. It needs {_more(needed)}."
    if tools_held:
        sentence = (
            "Only half of the conversations with tools are routed, since a grade does not show "
            "whether a task was finished. To route more, post their outcomes to /lrp/feedback or "
            f"run `lrp approve SITE`.{'' if needed is None else f' {sentence}'}"
        )
    return Wait("live", sentence, needed)


def for_a_change(newest: FitSummary | None, retain: float, least_saving: float) -> Wait:
    """Say why nothing can be saved, and what would help."""
    why = f" {_shortfall(newest, least_saving)}" if newest else ""
    return Wait(
        "nothing_to_save",
        f"No policy was found that saves money and keeps {as_target(retain)} of the anchor's "
        f"quality.{why} Sampling has nearly stopped, and starts again on new prices or traffic. "
        "Add another --candidate, or lower --retain.",
    )


def _shortfall(fit: FitSummary, least_saving: float) -> str:
    opening = f"The last fit, on {fit.requests:,} graded requests,"
    if fit.cost > 1 - least_saving:
        return f"{opening} would save {max(1 - fit.cost, 0):.0%}, and {least_saving:.0%} is needed."
    if fit.objection:
        return f"{opening} did not pass its report's gates. {fit.objection}"
    return f"{opening} did not hold up on later ones."


def _nearest(challengers: Sequence[Trial], graded: int) -> tuple[Trial, int]:
    trial = min(challengers, key=lambda trial: trial.draws_needed)
    return trial, trial.grades_needed(graded)


def _more(grades: int) -> str:
    return f"{grades:,} more graded request{'s' * (grades != 1)}"
