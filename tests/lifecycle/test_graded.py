"""From rows, policies and reports to what the steering reads."""

import json

import msgspec
import pytest

import lrp
from lrp.core.targets import Target
from lrp.lifecycle.auto.fits import FitSummary
from lrp.lifecycle.auto.graded import graded_request, pick_of, plan_of
from lrp.outcomes.rows import JudgmentRow, RequestRow, ResponseRow, TargetRef
from lrp.site.messages import SampledTurn
from tests.support.workloads import long_prompt, short_and_long, short_prompt, write_table

CHEAP, STRONG = Target("synthetic", "cheap"), Target("synthetic", "strong")


def turn(prompt, allowed=(STRONG, CHEAP), **fields):
    messages = [{"role": "user", "content": prompt}]
    request = RequestRow(request_id="1", source="synthetic", messages=messages, **fields)
    return SampledTurn(
        at=1.0, request=request, served=None, key="k", conversation=prompt[:5], allowed=allowed
    )


def graded(sampled, answers=()):
    responses, judgments = [], []
    for target, status, quality in answers:
        cell = {"request_id": "1", "source": "synthetic", "target": TargetRef(*target)}
        responses.append(ResponseRow(**cell, status=status, content="secret", cost_usd=0.1))
        judgments.append(JudgmentRow(**cell, method="test", quality=quality))
    return graded_request(sampled, responses, judgments, picks={}, spent_usd=0, anchor=STRONG)


@pytest.mark.parametrize(
    ("target", "status", "quality", "expected"),
    [
        pytest.param(CHEAP, "ok", 0.5, 0.5, id="graded"),
        pytest.param(CHEAP, "ok", None, None, id="grader-abstained"),
        pytest.param(CHEAP, "timeout", None, 0.0, id="candidate-failed"),
        pytest.param(STRONG, "timeout", 0.0, None, id="anchor-failed"),
    ],
)
def test_only_a_candidates_own_failure_counts_against_it(target, status, quality, expected):
    request = graded(turn("Hello"), [(target, status, quality)])
    assert request.quality.get(str(target)) == expected
    assert (str(target) in request.cost_usd) == (status == "ok")


def test_a_graded_request_tells_repeats_apart_and_holds_no_content():
    first = graded(turn("Hello, secret"), [(CHEAP, "ok", 1.0)])
    assert b"secret" not in msgspec.json.encode(first)
    assert first.prompt == graded(turn("Hello, secret", max_tokens=5)).prompt
    assert first.prompt != graded(turn("Hello, other")).prompt


def test_picks_are_the_policys_own_among_the_targets_allowed(policy_dir):
    turns = [turn(short_prompt()), turn(long_prompt()), turn(short_prompt(), allowed=(STRONG,))]
    policy = lrp.Policy.load(policy_dir, live=False)
    picks = [pick_of(plan_of(policy, each, None)) for each in turns]
    assert [pick.target for pick in picks] == [str(CHEAP), str(STRONG), str(STRONG)]
    assert not any(pick.unfamiliar for pick in picks)


@pytest.mark.slow
def test_a_summary_has_the_reports_cost_models_and_objection(tmp_path, prices_file):
    table = write_table(tmp_path / "outcomes.csv", short_and_long(300))
    fitted = lrp.fit(
        table, tmp_path / "policy", prices=prices_file, anchor="strong", synthetic=True
    )
    summary = FitSummary.of("1", fitted.evaluation)
    report = json.loads((fitted.folder / "report.json").read_text())["groups"]["*"]
    assert summary.cost == pytest.approx(report["summary"]["cost_vs_anchor"]["value"], abs=0.05)
    assert (summary.requests, set(summary.models)) == (300, {str(CHEAP), str(STRONG)})
    assert "synthetic" in summary.objection
