import json
from itertools import pairwise

import polars as pl
import pytest

from benchmarks.traffic.conversations import DIALECTS, chat
from benchmarks.traffic.sessions import agent_session
from benchmarks.traffic.tables import wrap_table
from benchmarks.traffic.wrappers import WRAPPERS
from benchmarks.traffic.writer import Writer
from tests.support.workloads import easy_and_hard

TASK = "Why does the queue lose jobs?"


@pytest.mark.parametrize("wrapper", WRAPPERS.values())
def test_a_wrapper_holds_the_task_once_and_depends_only_on_its_seed(wrapper):
    assert wrapper(TASK, Writer(1)) == wrapper(TASK, Writer(1))
    for dialect in DIALECTS.values():
        assert json.dumps(dialect(wrapper(TASK, Writer(1)))).count(TASK) == 1


def test_each_call_of_a_thread_extends_the_one_before():
    calls = list(agent_session([TASK, "Fix it."], Writer(0), title=True, delegated=["Look."]))
    assert {call.thread for call in calls} == {"main", "title", "sub-agent"}
    sent = [chat(call.conversation)["messages"] for call in calls if call.thread == "main"]
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(sent))


def test_a_wrapped_table_keeps_its_grades_and_pays_for_the_wrapper():
    table = pl.DataFrame(easy_and_hard(20))
    wrapped = wrap_table(table, ["fixed_template"])
    assert wrapped["quality"].equals(table["quality"])
    assert (wrapped["input_tokens"] - table["input_tokens"]).is_between(1100, 1150).all()
