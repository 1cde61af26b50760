"""What the user should hear about a judge, before it is called and after."""

from collections import Counter
from pathlib import Path

from lrp.graders.protocol import ABSTAINED, BAD_RESULT, EXITED, RAISED, TIMED_OUT
from lrp.grading.judging.cases import STATUS, Case
from lrp.grading.judging.questions import EXPECTED, PAIRWISE, RUBRIC
from lrp.grading.verifiers import isolation_problem
from lrp.grading.verifiers.types import OTHER_WORDS
from lrp.outcomes.rows import STOPPED, JudgmentRow
from lrp.providers.endpoint import Endpoint

GIVEN_UP = "grader_not_tried"
_MEND = "Mend the grader and run again."
_CURES = {
    "spend_limit_reached": "Raise --max-total-cost-usd and run again.",
    "malformed_verdict": "The judge twice gave no verdict; a stronger --judge may.",
    "undecided": "Their verifier could not be certain. Name a --judge to settle them, or have the "
    'prompt ask for a last line such as "Answer: ...".',
    "several_solutions": "They hold versions that pass and fail, and do not say which is meant.",
    ABSTAINED: "The grader returned None.",
    RAISED: _MEND,
    EXITED: _MEND,
    BAD_RESULT: "A grader returns a number from 0 to 1, a bool or None.",
    TIMED_OUT: "Mend the grader, or raise --timeout, and run again.",
    GIVEN_UP: "The grader hung on so many in a row that these were not tried. Run again.",
}
_ENOUGH_PAIRS, _POOR_AGREEMENT = 20, 0.7


def warnings(endpoints: list[Endpoint], cases: list[Case]) -> list[str]:
    """Say where content is about to go, and what may bias the grades."""
    judge = endpoints[0]
    messages = [f"Grading {len(cases):,} answers with {judge} at {judge.host}."]
    messages += [f"Asking {e} at {e.host} for its second answers." for e in endpoints[1:]]
    own = _bare(judge.target.model, judge.target.model_ref)
    targets = {case.response.target for case in cases}
    if same := sorted(str(t.identity) for t in targets if own & _bare(t.model, t.model_ref)):
        messages.append(
            f"Warning: the judge is also a candidate ({', '.join(same)}), and models favour their "
            "own answers. Name another with --judge."
        )
    if judge.pricing is None:
        messages.append(f"Warning: no price is known for {judge}; pass --prices to count its cost.")
    return messages


def findings(
    rows: list[JudgmentRow], causes: Counter[tuple[str | None, str]], sandbox_rootfs: Path | None
) -> list[str]:
    """Say which responses are left with no grade, and how far the judge can be trusted.

    Args:
        causes: Counts the failures of a team's grader by `error_class` and cause.
    """
    ungraded = [r for r in rows if r.quality is None and r.detail.error_class != STOPPED]
    reasons = Counter(row.detail.error_class for row in ungraded if row.method != STATUS)
    messages = []
    for reason, count in reasons.most_common():
        cure = _CURES.get(str(reason), "Run again to retry.")
        if reason == "isolation_unavailable":
            cure = isolation_problem(sandbox_rootfs) or cure
        own = [cause for (kind, cause), _ in causes.most_common() if kind == reason][:3]
        why = f"{reason}: {'; '.join(own)}" if own else reason
        models = Counter(str(r.target.identity) for r in ungraded if r.detail.error_class == reason)
        each = ", ".join(f"{number:,} of {model}" for model, number in models.most_common())
        messages.append(f"{count:,} answers have no grade ({why}): {each}. {cure}")
    if failed := len(ungraded) - reasons.total():
        messages.append(f"{failed:,} calls have no answer to grade. Run `lrp fanout` again.")
    if presumed := sum(row.detail.error_class == OTHER_WORDS.error_class for row in rows):
        messages.append(
            f"{presumed:,} answers are graded 0 because their words are not the expected ones. "
            "Name a --judge to find those that mean the same."
        )
    if unknown := sum(bool(row.judge_model) and row.judge_cost_usd is None for row in rows):
        messages.append(f"{unknown:,} grades have an unknown cost, which the spend leaves out.")
    methods = Counter(row.method for row in rows)
    if settled := sum(row.method == EXPECTED and row.final for row in rows):
        messages.append(f"The judge settled {settled:,} answers that their verifier could not.")
    if methods[PAIRWISE] and methods[RUBRIC]:
        messages.append(
            f"{methods[RUBRIC]:,} answers were scored on the rubric, as the anchor had given none."
        )
    agreed = [row.detail.swapped_agree for row in rows if row.detail.swapped_agree is not None]
    if len(agreed) >= _ENOUGH_PAIRS and (share := sum(agreed) / len(agreed)) < _POOR_AGREEMENT:
        messages.append(
            f"Warning: with the answers swapped, the judge kept only {share:.0%} of its verdicts. "
            "Check some with --audit-queue, or name a stronger --judge."
        )
    return messages


def _bare(*names: str | None) -> set[str]:
    """Return the names without what differs between catalogues: prefix, case and dots."""
    return {name.rpartition("/")[2].lower().replace(".", "-") for name in names if name}
