"""Which requests are one conversation, and that its dialect changes no decision."""

import random
import re

import polars as pl
import pytest

import lrp
from benchmarks.traffic.conversations import DIALECTS, Assistant, Conversation, chat, user
from benchmarks.traffic.sessions import agent_session
from benchmarks.traffic.tables import wrap_table
from benchmarks.traffic.wrappers import TOOLS, TUNED, WRAPPERS, few_shot, fixed_template
from benchmarks.traffic.writer import Writer
from lrp.policy.config import Config
from lrp.policy.memory import conversation_id
from tests.support.deciding import decider, outcome, predicted, route
from tests.support.workloads import PRICES, easy_and_hard, topical_prompt, write_table

EASY, HARD = predicted(0.9, 0.9, 0.9), predicted(0.1, 0.2, 0.9)
KEYS = [{}, {"conversation_key": "a", "key_from_opening": True}]


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wrapped")
    table = wrap_table(pl.DataFrame(easy_and_hard(440)), list(TUNED)).drop("session_id", "wrapper")
    prices = write_table(folder / "prices.csv", PRICES)
    return lrp.fit(table, folder / "policy", prices=prices, synthetic=True, retain=0.95)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2 * len(WRAPPERS)))
def test_a_conversation_gets_the_same_decisions_in_every_dialect(fitted, seed):
    dice, wrapper = random.Random(seed), list(WRAPPERS.values())[seed // 2]
    tasks = [topical_prompt(dice.random() < 0.5, dice) for _ in range(4)]
    calls = agent_session(tasks[:3], Writer(seed), wrapper=wrapper, title=True, delegated=tasks[3:])
    rules = {"quality_value_usd": 0.02, "quality_floor": 0.5, "pin_ttl_s": 60 * (seed % 2)}
    config = Config.parse({"groups": {"*": rules}})
    policies = {write: lrp.Policy.load(fitted.folder, config=config) for write in DIALECTS.values()}
    serving = {}
    for call in calls:
        first, *others = (p.route(write(call.conversation)) for write, p in policies.items())
        assert others == [first, first]
        assert (first.label == "lrp:tool-loop") == (call.step > 0)
        assert serving.setdefault((call.thread, call.task), first.model) == first.model


@pytest.mark.slow
@pytest.mark.parametrize("wrapper", TUNED)
def test_a_policy_fitted_on_wrapped_requests_tells_hard_from_easy(fitted, wrapper):
    policy, dice = lrp.Policy.load(fitted.folder), random.Random(1)
    for hard in (False, True):
        body = chat(TUNED[wrapper](topical_prompt(hard, dice), Writer(1)))
        cheap = next(e for e in policy.route(body).estimates if e.model == "cheap")
        assert (cheap.quality < 0.5) == hard


@pytest.mark.parametrize("wrapper", [few_shot, fixed_template])
@pytest.mark.parametrize("key", KEYS, ids=["no-key", "key-from-opening"])
def test_requests_that_only_open_alike_do_not_share_a_pin(wrapper, key):
    deciding = decider(pin_ttl_s=60)
    easy, hard = (wrapper(task, Writer(0)) for task in ("Say hello.", "Prove the lemma."))
    assert route(deciding, EASY, chat(easy), **key).model == "small"
    assert route(deciding, HARD, chat(hard), **key).model == "large"
    for number in range(6):
        easy = easy.then(Assistant("Done."), user(f"And number {number}?"))
        assert outcome(route(deciding, HARD, chat(easy), **key)) == ("small", "pinned")


@pytest.mark.parametrize("key", [*KEYS, {"conversation_key": "a"}])
@pytest.mark.parametrize("tools", [TOOLS, ()])
def test_a_call_for_a_title_does_not_pin_the_task(key, tools):
    deciding, main = decider(pin_ttl_s=60), Conversation((user("Fix it."),), "Code well.", tools)
    title = chat(Conversation(main.steps, "Give this chat a title."))
    assert route(deciding, EASY, title, **key).model == "small"
    assert route(deciding, HARD, chat(main), **key).model == "large"
    assert route(deciding, EASY, title, **key).model == "small"
    later = chat(main.then(Assistant("Done."), user("Thanks.")))
    assert outcome(route(deciding, EASY, later, **key)) == ("large", "pinned")


@pytest.mark.parametrize("system", ["Code well.", "Search the repository."])
def test_a_sub_agent_does_not_inherit_the_pin(system):
    deciding, main = decider(pin_ttl_s=60), Conversation((user("Fix it."),), "Code well.", TOOLS)
    route(deciding, HARD, chat(main), conversation_key="a")
    helper = chat(Conversation((user("List the files."),), system, TOOLS))
    assert route(deciding, EASY, helper, conversation_key="a").model == "small"
    later = chat(main.then(Assistant("Done."), user("Thanks.")))
    assert outcome(route(deciding, EASY, later, conversation_key="a")) == ("large", "pinned")


@pytest.mark.parametrize(
    ("opening", "system"),
    [("Fix it.", "Code well. It is Tuesday."), ("A summary of the work so far.", "Code well.")],
    ids=["new-system-prompt", "history-cut"],
)
def test_a_keyed_pin_outlasts_a_change_to_the_start(opening, system):
    deciding, main = decider(pin_ttl_s=60), Conversation((user("Fix it."),), "Code well.", TOOLS)
    route(deciding, HARD, chat(main), conversation_key="a")
    later = Conversation((user(opening), Assistant("Done."), user("Thanks.")), system, TOOLS)
    assert outcome(route(deciding, EASY, chat(later), conversation_key="a")) == ("large", "pinned")


@pytest.mark.slow
def test_a_mix_is_drawn_by_the_first_turn_after_the_worked_examples(fitted):
    rules = {"quality_floor": 0, "mix": {"cheap": 0.5, "strong": 0.5}}
    policy = lrp.Policy.load(fitted.folder, config=Config.parse({"groups": {"*": rules}}))
    asked = [few_shot(f"What is {n} plus 2?", Writer(n)) for n in range(200)]
    first = [policy.route(chat(each)).model for each in asked]
    assert 70 < first.count("cheap") < 130
    later = (each.then(Assistant("Five."), user("Are you sure?")) for each in asked)
    assert [policy.route(chat(each)).model for each in later] == first


def test_what_is_stored_of_a_message_differs_by_a_key_that_is_not_stored():
    def stored(key):
        policy, found = decider(pin_ttl_s=60), []
        policy.memory.state.put = lambda *record: found.append(record[:2])
        route(policy, EASY, "Yes.", conversation_key=key)
        assert len(found) == 2
        assert conversation_id("*", key) not in str(found)
        return set(re.findall(r"(?<![\d.])\d{7,}(?![\d.])", str(found)))

    assert stored("a") == stored("a") != set()
    assert stored("a").isdisjoint(stored("b"))
