"""Stories of one group, from no grades to a live policy and back."""

import msgspec
import pytest
from msgspec.structs import replace

from lrp.site.messages import Control
from tests.support.steering import World

THREE = {"large": 1.0, "medium": 1.0, "small": 1.0}


def live(**options):
    world = World(**options).send(600)
    assert world.stage == "live"
    world.changes.clear()
    return world


def test_plain_evidence_reaches_the_top_in_a_few_hundred_grades():
    world = World().send(260)
    assert [(c.action, c.share) for c in world.changes] == [
        ("promote", 0.25),
        ("ramp", 0.5),
        ("ramp", 0.95),
    ]
    assert "rules out keeping 92% or less" in world.changes[0].reason


@pytest.mark.parametrize(
    ("options", "requests", "stage", "words", "needs_grades"),
    [
        pytest.param({}, 40, "learning", "first fit needs 60 more", True, id="no-fit-yet"),
        pytest.param({}, 120, "confirming", "should save 90%", True, id="fitted"),
        pytest.param({}, 180, "ramping", "rises to 50%", True, id="promoted"),
        pytest.param({}, 280, "live", "next fit may save more", True, id="at-the-top"),
        pytest.param({}, 600, "live", "Audits go on", False, id="settled"),
        pytest.param({"approve": True}, 600, "awaiting_approval", "lrp approve", False, id="held"),
        pytest.param(
            {"right": {"large": 1.0, "small": 0.0}},
            120,
            "nothing_to_save",
            "Add another --candidate",
            False,
            id="useless-candidate",
        ),
        pytest.param(
            {"right": {"large": 1.0, "small": 0.6}},
            600,
            "nothing_to_save",
            "would save 0%",
            False,
            id="weak-candidate",
        ),
    ],
)
def test_each_stage_says_what_it_waits_for(options, requests, stage, words, needs_grades):
    progress = World(**options).send(requests).steering.progress()
    assert progress.stage == stage
    assert words in progress.waiting_for
    assert bool(progress.grades_needed) == needs_grades


def test_a_restart_changes_nothing():
    steady, restarted = (World(right={"large": 0.9, "small": 0.9}, taken=0.5) for _ in range(2))
    for _ in range(12):
        steady.send(100)
        restarted.send(100).restart()
    assert "promote" in steady.actions
    assert restarted.changes == steady.changes
    assert restarted.steering == steady.steering


def test_the_state_stays_small():
    world = live(right=THREE)
    world.send(10_000)
    assert len(msgspec.json.encode(world.steering)) < 100_000


@pytest.mark.parametrize("rate", [1.0, 0.3, 0.01])
def test_sampling_never_passes_the_rate_asked_for(rate):
    world = World(sample_rate=rate)
    for _ in range(7):
        control = world.send(int(100 / rate), batch=int(20 / rate)).steering.control()
        assert 0 < control.learn_rate + control.audit_rate <= rate + 1e-12


@pytest.mark.parametrize("taken", [1.0, 0.3])
def test_once_settled_sampling_costs_at_most_a_tenth_of_the_saving(taken):
    world = live(right=THREE, taken=taken)
    world.spent = 0.0
    world.send(20_000, batch=200)
    assert 0.05 < world.spent / (20_000 * 0.95 * taken * 0.9) <= 0.1


def test_the_wait_allows_for_requests_that_repeat_a_conversation():
    world = World().send(100)
    world.alter = lambda request: replace(request, conversation=f"c{request.at // 5}")
    said, began = world.send(60).steering.progress().grades_needed, world.clock
    world.send(2000, until="promote")
    assert 0.5 < said / (world.clock - began) < 2


def test_audits_hurry_once_they_suspect_a_fall():
    world = live(right=THREE).send(2000)
    usual, rates = world.steering.control().audit_rate, []
    world.right = dict(THREE, small=0.7)
    while world.steering.live:
        rates.append(world.send(20).steering.control().audit_rate)
    assert rates[0] < 1.5 * usual and max(rates) > 5 * usual


def test_with_nothing_to_save_it_nearly_stops_and_still_notices_a_new_candidate():
    world = World(right={"large": 1.0, "small": 0.0}).send(100)
    world.spent = 0.0
    world.send(2000)
    assert world.spent <= 0.012 * 2000
    world.right["medium"] = 1.0
    world.configure(candidates=("small", "medium")).send(400)
    assert world.model_of[world.steering.control().policy] == "medium"
    assert world.steering.to_buy == ("medium",)


def test_a_model_that_gets_worse_is_taken_back_and_its_old_grades_are_dropped():
    world = live(right=THREE)
    world.right["small"] = 0.5
    world.send(2000, until="rollback")
    [rollback] = world.changes
    assert (rollback.policy, rollback.share) == (None, 0.0)
    assert rollback.reason.startswith("small has got worse. In its last ")
    assert "earlier ones it scored 1.00 against 1.00" in rollback.reason
    world.send(400)
    assert world.orders[-1].since > 600
    assert world.model_of[world.steering.control().policy] == "medium"


def test_requests_that_get_harder_for_every_model_take_nothing_back():
    def harder(request):
        failed = world.random.random() < 0.4
        return replace(request, quality=dict.fromkeys(request.quality, 0.0)) if failed else request

    world = live(right={"large": 1.0, "small": 0.99})
    world.alter = harder
    assert "rollback" not in world.send(5000).actions


def test_a_policy_that_slides_under_the_target_too_slowly_to_show_a_change_is_taken_back():
    world = live()
    for step in range(1, 60):
        world.right["small"] = max(1 - step / 400, 0.93)
        if "rollback" in world.send(1000, until="rollback", batch=200).actions:
            break
    assert world.actions == ["rollback"]


def replaced():
    """Return a world whose second policy, on `small`, took over from one on `medium`."""
    world = live(right={"large": 1.0, "medium": 1.0})
    world.right["small"] = 1.0
    return world.configure(candidates=("medium", "small")).send(600)


def test_a_better_policy_is_confirmed_and_takes_over_the_ramp():
    world = replaced()
    [promotion] = world.changes
    assert (promotion.action, promotion.share) == ("promote", 0.95)
    assert world.model_of[promotion.policy] == "small"


@pytest.mark.parametrize("cause", ["got worse", "no longer a candidate"])
def test_a_rollback_goes_to_the_last_policy_that_does_without_the_model(cause):
    world = replaced()
    if cause == "got worse":
        world.right["small"] = 0.0
        world.send(1000, until="rollback")
    else:
        world.configure(candidates=("medium",))
    rollback = world.changes[-1]
    assert cause in rollback.reason
    assert (world.model_of[rollback.policy], rollback.share) == ("medium", 0.25)
    assert rollback.policy in world.steering.kept


def test_a_fixed_stock_of_prompts_still_shows_that_a_model_got_worse():
    world = World()
    world.alter = lambda r: replace(r, conversation=str(r.at % 60), prompt=str(r.at % 60))
    world.send(1500)
    assert world.steering.control().share == 0.95
    world.right["small"] = 0.0
    assert "rollback" in world.send(5000, until="rollback").actions


@pytest.mark.parametrize("field", ["conversation", "prompt"])
def test_a_few_conversations_or_prompts_do_not_count_as_many(field):
    world = World()
    world.alter = lambda request: replace(request, **{field: str(request.at % 5)})
    assert world.send(2000).changes == []


def test_later_turns_count_as_much_as_first_ones():
    def second_turns_fail(request):
        failed = request.at % 2
        quality = {"large": 1.0, "small": 0.0 if failed else 1.0}
        return replace(request, conversation=str(request.at // 2), quality=quality)

    world = World(reckless=True)
    world.alter = second_turns_fail
    assert set(world.send(1000).actions) == {"reject"}


def test_abstentions_neither_count_against_a_policy_nor_prove_it():
    def abstaining(share):
        world = World(taken=0.5, reckless=True)
        world.alter = lambda request: (
            replace(request, quality={"large": 1.0}) if world.random.random() < share else request
        )
        return world.send(600).actions

    assert "promote" in abstaining(0.3)
    assert "promote" not in abstaining(1.0)


def test_grades_from_before_a_fit_do_not_confirm_it():
    world = World().send(100)
    assert world.stage == "confirming"
    assert world.steering.progress().quality is None


def test_a_verdict_against_a_policy_keeps_it_from_being_tried():
    world = World()
    fit = world.fit
    world.fit = lambda order: replace(fit(order), objection="Quality is 0.9 of the anchor's.")
    assert world.send(300).changes == []
    assert "Quality is 0.9" in world.steering.progress().waiting_for


def test_a_failed_fit_is_shown_and_tried_again_on_more_grades():
    world = World().send(80)
    world.steering.schedule.due_at = 80
    world.steering.fit_failed("There are 3 sessions.")
    assert world.steering.fit_order() is None
    assert "There are 3 sessions." in world.steering.progress().waiting_for
    assert "promote" in world.send(200).actions


def test_a_fit_whose_grades_were_purged_while_it_ran_is_ignored():
    world = World().send(80)
    world.steering.schedule.due_at = 80
    summary = world.fit(world.steering.fit_order())
    world.tell("forget").steering.fitted(summary, world.clock)
    assert world.steering.watched == ()


def test_a_purge_leaves_no_hash_of_a_prompt_and_the_policy_live():
    world = World()
    world.alter = lambda request: replace(request, prompt=f"hashed-{request.at}")
    assert b"hashed" not in msgspec.json.encode(world.send(300).tell("forget").steering)
    assert world.send(600).steering.control().share == 0.95


def test_approval_holds_a_promotion_and_spends_little_meanwhile():
    world = World(approve=True).send(1000)
    control = world.steering.control()
    assert (control.policy, world.changes) == (None, [])
    assert control.learn_rate <= 0.05
    assert world.tell("approve").tell("approve").send(100).actions == [
        *("approve", "promote", "ramp", "ramp")
    ]
    assert world.steering.control().tool_share == 0.5


def test_a_pause_sends_all_to_the_anchor_until_it_is_ended():
    world = live()
    before = world.steering.control()
    assert world.tell("pause").tell("pause").steering.control() == Control()
    assert world.stage == "paused"
    assert world.tell("resume").tell("resume").steering.control() == before
    assert world.actions == ["pause", "resume"]


@pytest.mark.parametrize(
    ("act", "tool_share"),
    [
        pytest.param(lambda w: w, 0.5, id="grades-alone"),
        pytest.param(lambda w: w.tell("approve"), 0.95, id="approved"),
        pytest.param(lambda w: w.report(300, routed=1, control=1, tool_loop=True), 0.95, id="good"),
        pytest.param(lambda w: w.report(30, routed=1, control=1, tool_loop=True), 0.5, id="few"),
        pytest.param(lambda w: w.report(300, routed=1, control=1), 0.5, id="other-traffic"),
    ],
)
def test_tool_loops_stop_at_half_until_feedback_or_a_person_says_more(act, tool_share):
    world = World()
    world.alter = lambda request: replace(request, tools=True)
    progress = act(world.send(600)).steering.progress()
    assert (progress.share, progress.tool_share) == (0.95, tool_share)
    assert ("/lrp/feedback" in progress.waiting_for) == (tool_share == 0.5)


def test_bad_feedback_takes_a_policy_back_and_the_next_needs_a_person():
    world = live().report(200, routed=0.5, control=0.9)
    assert world.actions == ["rollback"]
    assert "100 routed conversations" in world.changes[0].reason
    assert world.send(1000).stage == "awaiting_approval"


def test_new_prices_bring_a_fit_at_once_and_a_loss_ends_the_policy():
    world = live(right=THREE)
    world.price["small"] = 2.0
    assert world.configure(prices="new").steering.fit_order().since == 0
    world.send(600)
    assert world.model_of[world.steering.control().policy] == "medium"
    world.price["medium"] = 2.0
    world.configure(prices="newer").send(1000)
    assert "no longer saves money" in world.changes[-1].reason
    assert world.stage == "nothing_to_save"


def test_new_prices_that_change_nothing_leave_the_audit_running():
    world = live().configure(prices="new").send(600)
    assert "rollback" not in world.actions
    assert world.steering.control().audit_rate > 0.03


@pytest.mark.parametrize("change", [{"anchor": "medium"}, {"method": "new"}, {"retain": 0.99}])
def test_a_new_yardstick_takes_the_policy_back(change):
    world = live(right=THREE).configure(**change)
    assert (world.actions, world.steering.control().policy) == (["rollback"], None)


def test_unfamiliar_traffic_starts_learning_again_once():
    world = live()
    world.new_from = fits = len(world.orders)
    world.send(2000)
    assert len(world.orders) >= fits + 3
    assert world.steering.control().learn_rate < 0.3
