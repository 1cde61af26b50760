"""`fit(cascade=True)`, and the cascade that it ships."""

import json
import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import lrp
from lrp.core.decision import ANY_GROUP, Label, Offer
from lrp.dialects.answers import Answer
from lrp.dialects.to_chat import chat_call
from lrp.errors import ConfigError, InputError
from lrp.evaluate.backtest import GroupFold
from lrp.evaluate.evidence_file import read_evidence
from lrp.lifecycle.compare import compare
from lrp.outcomes.load import load_outcomes
from lrp.policy.config import CascadeConfig
from lrp.training.audit import audit, predicted_evidence, reevaluate
from lrp.training.cascade import calls_allowed
from lrp.training.corpus import Corpus
from tests.support.cascades import ANCHOR, MODELS, answered_table, follow, plan_of

pytestmark = pytest.mark.slow

PROMPT = "Work out the ledger invoice parcel tariff refund of case 9."
AGREEING = dict.fromkeys(MODELS, "The answer is 4711.")
DIFFERING = {name: f"The answer is {4711 + place}." for place, name in enumerate(MODELS)}


def fitted(table, folder, **options):
    options = {"anchor": ANCHOR, "synthetic": True, "ensemble_size": 1, "cascade": True} | options
    return lrp.fit(table, folder, **options)


def group_of(result):
    return result.evaluation.groups[ANY_GROUP]


def with_rules(result, **rules):
    config = result.load().config.with_rules(ANY_GROUP, **rules)
    return lrp.Policy.load(result.folder, config=config)


def served(policy, table):
    """Return the cost and the summed quality of following a policy on recorded answers."""
    spent = kept = 0.0
    for rows in table.partition_by("request_id"):
        texts, tokens, cost, quality, checks = (
            dict(rows.select("model", name).iter_rows()) if name in rows else None
            for name in ("response", "output_tokens", "cost_usd", "quality", "check_passed")
        )
        plan = plan_of(policy, rows["prompt"][0], checks=bool(checks))
        one = plan.decision.model, [plan.decision.model]
        accepted, asked = follow(plan, texts, tokens=tokens, checks=checks) if plan.cascade else one
        spent, kept = spent + sum(map(cost.get, asked)), kept + quality[accepted]
    return spent, kept


@pytest.fixture(scope="module")
def by_answers(tmp_path_factory):
    return fitted(answered_table().drop("check_passed"), tmp_path_factory.mktemp("answers"))


@pytest.fixture(scope="module")
def by_check(tmp_path_factory):
    """Whole tasks: no answers and no tokens, and a check that is sometimes missing."""
    table = answered_table().drop("response", "input_tokens", "output_tokens", "latency_ms")
    known = pl.col("request_id").str.ends_with("7").not_()
    table = table.with_columns(check_passed=pl.when(known).then("check_passed"))
    return fitted(table, tmp_path_factory.mktemp("check"))


def test_a_cascade_ships_where_it_is_clearly_cheaper(by_answers):
    group = group_of(by_answers)
    cascade, summary = group.cascade, group.summary
    costs = group.settings.cost_by_kind
    assert group.settings.kind == min(costs, key=costs.get) == "cascade"
    assert summary.cost_vs_anchor.value < 0.55 < cascade.one_call.cost_vs_anchor.value
    assert min(summary.quality_vs_anchor.value, cascade.one_call.quality_vs_anchor.value) >= 0.97
    assert 2 < cascade.calls_per_request < 3
    assert 0 < cascade.added_latency_mean_ms < cascade.added_latency_p95_ms
    assert "calls on average" in (by_answers.folder / "report.html").read_text()


def test_more_calls_than_members_are_not_promised():
    assert [calls_allowed(True, n, tuned=True) for n in (None, 2, 10**24)] == [3, 2, 6]


def test_no_cascade_ships_where_the_answers_say_nothing(tmp_path):
    table = answered_table(300).drop("check_passed").with_columns(response=pl.lit("Done."))
    result = fitted(table, tmp_path)
    assert group_of(result).cascade is None
    assert plan_of(result.load(), PROMPT).cascade is None


def test_the_cheap_answer_is_accepted_only_if_two_agree(by_answers):
    plan = plan_of(by_answers.load(), PROMPT)
    accepted, asked = follow(plan, AGREEING)
    assert accepted != ANCHOR
    assert sorted(asked) == ["small", "tiny"]
    assert follow(plan, DIFFERING) == (ANCHOR, [*asked, ANCHOR])
    assert (plan.decision.label, plan.decision.model) == (Label.CASCADE, asked[0])


def test_tool_calls_are_compared_whatever_their_ids_and_the_order_of_their_keys(tmp_path):
    table = answered_table(400, tools=True).drop("check_passed")
    plan = plan_of(fitted(table, tmp_path, test_split=True).load(), PROMPT)

    def calls(small):
        given = {"tiny": '{"unit":"kg","total":55123}', "small": small, ANCHOR: "{}"}
        return {m: Answer(tool_calls=[chat_call(m, "book", text)]) for m, text in given.items()}

    assert follow(plan, calls('{"total": 55123, "unit": "kg"}'))[0] != ANCHOR
    assert follow(plan, calls('{"total": 55124, "unit": "kg"}'))[0] == ANCHOR


def test_what_is_served_is_what_was_evaluated_with_every_call_billed(by_answers):
    fresh, policy = answered_table(150, seed=1).drop("check_passed"), by_answers.load()
    spent, kept = served(policy, fresh)
    report = audit(by_answers.folder, load_outcomes(fresh, answers=True)).groups[ANY_GROUP]
    assert report.cascade.calls_per_request > 2
    assert report.baselines["lrp"].cost_total_usd == pytest.approx(spent)
    assert report.baselines["lrp"].quality_mean == pytest.approx(kept / 150)


@pytest.mark.parametrize("floor", [0.0, 0.5])
@pytest.mark.parametrize("which", ["by_answers", "by_check"])
def test_tuning_follows_the_same_steps_as_serving(request, which, floor):
    """Some calls fail here, and some requests are the later steps of a tool loop."""
    result = request.getfixturevalue(which)
    policy, table = result.load(), answered_table(150, seed=2)
    failed = pl.Series(np.random.default_rng(0).random(len(table)) < 0.05)
    status = pl.when(failed & (pl.col("model") != ANCHOR)).then(pl.lit("error"))
    known = pl.int_range(pl.len()) % 7 > 0
    table = table.with_columns(status=status, check_passed=pl.when(known).then("check_passed"))
    corpus = Corpus.of(load_outcomes(table, answers=True), policy.bundle.featurizer, 0)
    evidence = predicted_evidence(policy.bundle, corpus)
    evidence.shapes[:10] = evidence.shapes[10:20]
    evidence.grades.session_id[:10] = evidence.grades.session_id[10:20]
    evidence.shapes["in_tool_loop"][:10] = 1
    evidence.shapes["input_tokens"][:10] += 50
    shipped = read_evidence(result.folder, policy.version).shipped
    rules = {"mix": {ANCHOR: 1.0}, "workload_values_usd": {}, "quality_floor": floor}
    config = policy.config.with_rules(ANY_GROUP, **rules, unfamiliar="route")
    fold = GroupFold.of(replace(shipped, training=evidence, held_out=evidence), config, ANY_GROUP)
    trials, names = fold.tuner.cascades, [str(target) for target in policy.bundle.manifest.openers]
    for first, point in ((0,), 45), ((1, 0), 20), ((0, 1), 50), ((0, 1), 90):
        value, runs = trials.values[point], trials.runs(first)
        cascade = CascadeConfig(first=[names[member] for member in first], quality_value_usd=value)
        replayed = fold.replay(config.with_rules(ANY_GROUP, cascade=cascade))
        assert runs.accepted[point].tolist() == replayed.choice.tolist()
        assert runs.spent[point] == pytest.approx(fold.tuner.scores.spend(replayed.routes))


def test_no_answer_reaches_the_policy_folder(by_answers):
    for path in by_answers.folder.rglob("*.*"):
        assert b"secret" not in path.read_bytes().lower(), path


def test_a_failed_step_leaves_the_best_answer_so_far(by_answers):
    plan = plan_of(by_answers.load(), PROMPT)
    first, second, _ = follow(plan, DIFFERING)[1]
    assert follow(plan, DIFFERING | {ANCHOR: None})[0] in (first, second)
    assert follow(plan, DIFFERING | {second: None}) == (ANCHOR, [first, second, ANCHOR])
    assert follow(plan, AGREEING | {first: None}) == (ANCHOR, [first, ANCHOR])
    assert follow(plan, {}) == (None, [first, ANCHOR, second])


@pytest.mark.parametrize("answer", [Answer("No.", refused=True), Answer("")])
def test_a_refusal_is_returned_only_if_there_is_no_answer(by_answers, answer):
    plan, refusals = plan_of(by_answers.load(), PROMPT), dict.fromkeys(MODELS, answer)
    assert follow(plan, refusals | {ANCHOR: "4"})[0] == ANCHOR
    assert follow(plan, DIFFERING | {ANCHOR: answer})[0] != ANCHOR
    assert follow(plan, refusals)[0] == ANCHOR


def test_an_empty_answer_leads_where_it_did_in_the_evaluation(tmp_path):
    empty = (pl.col("model") != ANCHOR) & (pl.int_range(pl.len()) % 5 == 0)
    known, fresh = (
        answered_table(size, seed=size).with_columns(
            response=pl.when(empty).then(pl.lit("")).otherwise("response"),
            quality=pl.when(empty).then(0).otherwise("quality"),
            check_passed=pl.col("check_passed") & ~empty,
        )
        for size in (500, 150)
    )
    result = fitted(known, tmp_path, test_split=True)
    report = audit(result.folder, load_outcomes(fresh, answers=True)).groups[ANY_GROUP]
    assert report.baselines["lrp"].cost_total_usd == pytest.approx(served(result.load(), fresh)[0])


def test_more_context_changes_no_step(by_answers):
    policy = with_rules(by_answers, unfamiliar="route")
    system = {"role": "system", "content": "Follow the house rules. " * 5000}
    long = plan_of(policy, [system, {"role": "user", "content": PROMPT}])
    for answers in (AGREEING, DIFFERING):
        assert follow(long, answers) == follow(plan_of(policy, PROMPT), answers)


def test_max_calls_and_a_workloads_value_hold(by_answers):
    cascade = by_answers.load().config.groups[ANY_GROUP].cascade
    changes = {"max_calls": 2, "workload_values_usd": {"legal": "anchor"}}
    policy = with_rules(by_answers, cascade=cascade.model_copy(update=changes))
    assert len(follow(plan_of(policy, PROMPT), DIFFERING)[1]) <= 2
    assert follow(plan_of(policy, PROMPT, claimed_workload="Legal"), AGREEING) == (ANCHOR, [ANCHOR])


@pytest.mark.parametrize(
    ("body", "call", "rules"),
    [
        pytest.param({"stream": True}, {}, {}, id="stream"),
        pytest.param({"web_search_options": {"search_context_size": "low"}}, {}, {}, id="hosted"),
        pytest.param({}, {"shadow": True}, {}, id="shadow"),
        pytest.param({}, {"offers": (Offer("tiny"), Offer(ANCHOR))}, {}, id="no-opener"),
        pytest.param({}, {}, {"always_anchor": True}, id="always-anchor"),
        pytest.param({}, {}, {"pin_ttl_s": 60}, id="pins"),
        pytest.param({}, {}, {"latency_p95_ms_max": 5000}, id="latency-cap"),
    ],
)
def test_some_requests_take_one_call(by_answers, body, call, rules):
    body = {"messages": [{"role": "user", "content": PROMPT}], **body}
    plan = plan_of(with_rules(by_answers, **rules), body, **call)
    assert plan.cascade is None
    assert plan.decision.label != Label.CASCADE


def test_a_check_alone_carries_a_cascade_and_is_measured_against_the_grades(by_check):
    group = group_of(by_check)
    check = group.cascade.check
    assert group.summary.cost_vs_anchor.value < group.cascade.one_call.cost_vs_anchor.value - 0.2
    measured = check.known_share, check.failures_caught, check.successes_rejected
    assert measured == pytest.approx((0.9, 0.9, 0.05), abs=0.04)
    assert group.cascade.added_latency_mean_ms is None
    plan = plan_of(by_check.load(), PROMPT, checks=True)
    assert ANCHOR not in follow(plan, AGREEING, checks=dict.fromkeys(MODELS, True))[1]
    assert follow(plan, AGREEING, checks={"tiny": False, "small": False})[0] == ANCHOR


def test_a_policy_that_learned_from_a_check_takes_the_one_call_rule_without_it(by_check):
    policy = by_check.load()
    assert plan_of(policy, PROMPT).cascade is None
    assert follow(plan_of(policy, PROMPT, checks=True), AGREEING)[0] == policy.route(PROMPT).model


def test_a_check_that_was_not_learned_sends_a_failed_answer_to_the_anchor(by_answers):
    plan = plan_of(by_answers.load(), PROMPT, checks=True)
    assert follow(plan, AGREEING, checks=dict.fromkeys(MODELS, False))[0] == ANCHOR
    assert follow(plan, DIFFERING, checks=dict.fromkeys(MODELS, True))[0] == ANCHOR
    assert follow(plan, DIFFERING, checks={ANCHOR: False})[0] != ANCHOR


def test_tuning_and_comparing_need_no_answers(by_answers, tmp_path):
    folder = shutil.copytree(by_answers.folder, tmp_path / "policy")
    again = reevaluate(folder, config=None, trust=None, require_signed=False)
    assert again.as_json() == by_answers.report
    lower = group_of(lrp.tune(folder, retain=0.9))
    assert lower.settings.kind == "cascade"
    assert lower.summary.cost_vs_anchor.value < group_of(by_answers).summary.cost_vs_anchor.value
    assert group_of(lrp.tune(folder, floor=0.9)).cascade is None
    total = group_of(by_answers).cross_validation.baselines["lrp"].cost_total_usd
    assert compare(by_answers.folder, folder)["a"]["cost_usd"] == pytest.approx(total / 600)


def test_an_audit_without_answers_is_of_one_call_and_says_so(by_answers):
    report = audit(by_answers.folder, load_outcomes(answered_table(100, seed=3)))
    assert report.groups[ANY_GROUP].cascade is None
    assert "so this is of one call" in json.dumps(report.data.notes)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        pytest.param({}, InputError, "`response`.*`check_passed`", id="nothing-to-learn-from"),
        pytest.param({"cascade": False, "max_calls": 2}, ConfigError, "Add --cascade", id="alone"),
        pytest.param({"max_calls": 0}, ConfigError, "from 1", id="no-calls"),
        pytest.param({"floor": 0.8}, ConfigError, "Add --retain", id="floor"),
    ],
)
def test_what_cannot_carry_a_cascade_is_refused(tmp_path, options, error, words):
    with pytest.raises(error, match=words):
        fitted(answered_table(100).drop("response", "check_passed"), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
