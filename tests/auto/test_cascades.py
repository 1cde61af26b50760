"""A learner with a cascade and a check, where no prompt tells when the cheap model is wrong."""

import zlib

import pytest
from msgspec.structs import replace

from lrp.core.targets import Target
from lrp.demo.upstream import Reply
from lrp.lifecycle.auto.cascades import replayed
from lrp.lifecycle.auto.draws import paired_draw
from lrp.lifecycle.auto.graded import graded_request, plan_of
from lrp.runtime.policy import Policy
from lrp.site.policies import unpack_policy
from tests.auto.test_learner import learning, state, stored, text_of, work_off
from tests.auto.world import CHEAP_USD, GRADER, setup_of, turn, until

pytestmark = pytest.mark.slow


def sometimes_wrong(call):
    wrong = call.model == "cheap" and zlib.crc32(call.prompt.encode()) % 4 == 0
    return Reply("Wrong." if wrong else "Right.", input_tokens=50, output_tokens=50)


def test_a_cascade_is_learned_and_judged_by_what_it_serves(database, folder, provider, monkeypatch):
    monkeypatch.setattr(provider, "answer", sometimes_wrong)
    (check := folder.path.parent / "check.py").write_text(GRADER)
    setup = setup_of(folder, provider.url, max_calls=3, check=f"{check}:grade")
    escalated = turn(cascades=True)
    rejected = replace(turn(served="cheap").served, request_id=escalated.request.request_id)
    escalated = replace(escalated, discarded=(replace(rejected, content="Wrong, at first."),))

    with learning(setup):
        work_off(database, [escalated])
        [rows] = stored(database)
        for _ in range(40):
            work_off(database, [turn(cascades=True) for _ in range(25)])
            until(lambda: not state(database).fit_order())
            if state(database).live:
                break

    assert text_of(escalated) not in [call.prompt for call in provider.calls]
    assert {r.target.model: r.check_passed for r in rows.responses} == {
        "strong": True,
        "cheap": False,
    }
    policy = Policy.load(unpack_policy(database, state(database).control().policy), live=False)
    assert policy.bundle.manifest.cascade.needs_check

    pick = replayed(plan_of(policy, escalated, None, checks=True), rows.responses)
    assert (pick.target, pick.discarded) == ("strong", ("cheap",))
    given = {"picks": {"p": pick}, "spent_usd": 0.0, "anchor": Target("", "strong")}
    graded = graded_request(escalated, rows.responses, rows.judgments, **given)
    draw = paired_draw(graded, 1, anchor="strong", policies=["p"], live=None)
    assert draw.pairs["p"].costs == pytest.approx((10 * CHEAP_USD, 11 * CHEAP_USD))

    streamed = plan_of(policy, replace(escalated, cascades=False), None, checks=True)
    assert (streamed.cascade, replayed(streamed, rows.responses).discarded) == (None, ())
