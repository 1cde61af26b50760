"""The library gives the right decision or an `InputError`, whatever it is handed."""

import subprocess
import sys
from dataclasses import dataclass

import pandas as pd
import polars as pl
import pydantic
import pytest

import lrp
from lrp.errors import InputError
from lrp.policy.config import Config
from tests.support.workloads import long_prompt, short_prompt

SHORT, LONG = short_prompt(), long_prompt()


class FrameworkMessage(pydantic.BaseModel):
    content: str
    type: str = "human"


@dataclass
class FrameworkRequest:
    parts: list


@pytest.fixture(scope="module")
def policy(policy_dir):
    return lrp.Policy.load(policy_dir)


@pytest.mark.parametrize(
    "body",
    [
        pytest.param([FrameworkMessage(content=LONG)], id="typed-message"),
        pytest.param({"messages": [{"type": "ai", "content": LONG}]}, id="typed-dict"),
        pytest.param([FrameworkRequest([LONG])], id="dataclass"),
        pytest.param([{"kind": "request", "parts": [{"content": LONG}]}], id="parts"),
        pytest.param([{"role": "user", "parts": [{"text": LONG}]}], id="gemini-message"),
        pytest.param([{"role": "user", "blocks": [{"text": LONG}]}], id="llama-index"),
        pytest.param([{"role": "user", "text": LONG}], id="text-for-content"),
        pytest.param([("human", LONG)], id="pair"),
        pytest.param({"contents": [LONG]}, id="gemini-body"),
        pytest.param({"role": "user", "content": LONG}, id="bare-message"),
        pytest.param({"prompt": 7}, id="number"),
        pytest.param(LONG.encode(), id="bytes"),
        pytest.param(None, id="none"),
    ],
)
def test_a_body_in_no_dialect_is_refused_unquoted(policy, body):
    for use in (policy.route, policy.explain, lambda body: policy.route_batch([SHORT, body])):
        with pytest.raises(InputError) as raised:
            use(body)
        assert "Review" not in str(raised.value)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_batch_is_a_column_and_never_a_frame_or_one_request(policy, frame):
    table = frame({"prompt": [SHORT, LONG]})
    assert [each.model for each in policy.route_batch(table["prompt"])] == ["cheap", "strong"]
    for wrong in (table, SHORT, {"prompt": SHORT}, 7):
        with pytest.raises(InputError, match="list of requests"):
            policy.route_batch(wrong)


@pytest.mark.parametrize("name", ["strong", "synthetic/strong", ["synthetic", "strong"]])
def test_an_offer_may_be_a_name(policy, name):
    for offer in (lrp.Offer(name), name):
        decision = policy.route(LONG, lrp.Call(offers=["cheap", offer]))
        assert (decision.index, decision.label) == (1, "lrp:cheapest-above-floor")


@pytest.mark.parametrize(
    "call",
    [
        lambda: "chat",
        lambda: lrp.Call(offers="cheap"),
        lambda: lrp.Call(offers=[{"model": "cheap"}]),
        lambda: lrp.Call(offers=[lrp.Offer("cheap", 0.1)]),
        lambda: lrp.Call(offers=[lrp.Offer("cheap", lrp.Price("0.1", "1"))]),
        lambda: lrp.Call(offers=[lrp.Offer("cheap", context_window="8k")]),
        lambda: lrp.Call(offers={"cheap": lrp.Price(1, 2)}),
        lambda: lrp.Call(offers=2),
        lambda: lrp.Call(offers=[lrp.Offer("cheap", 0)]),
        lambda: lrp.Call(offers=[lrp.Offer("cheap", lrp.Price(1, 2, "0.1"))]),
        lambda: lrp.Call(conversation_key=7),
        lambda: lrp.Call(cache=True),
    ],
)
def test_a_mistyped_call_is_refused(policy, call):
    with pytest.raises(InputError):
        policy.route(SHORT, call())


def test_offers_may_be_a_column(policy):
    offers = pd.Series(["cheap", "strong"])
    assert policy.route(LONG, lrp.Call(offers=offers)).model == "strong"


def test_a_mistyped_setting_or_report_is_refused(policy, policy_dir):
    with pytest.raises(InputError, match="config"):
        lrp.Policy.load(policy_dir, config={"groups": {"*": {"quality_floor": 1.0}}})
    with pytest.raises(InputError, match="status"):
        policy.observe(target="cheap", status="ok")


def test_a_project_gets_its_floor_in_any_letter_case(policy_dir):
    config = Config.parse({"groups": {"*": {"floors_by_project": {"legal": 1.0}}}})
    why = lrp.Policy.load(policy_dir, config=config).explain(SHORT, lrp.Call(project=" Legal"))
    assert (why["floor"], why["project_floor_override"]) == (1.0, True)


@pytest.mark.slow
def test_a_type_checker_knows_the_public_names(tmp_path):
    names = "".join(f"lrp.{name}\n" for name in lrp.__all__)
    (tmp_path / "use.py").write_text(f"import lrp\nlrp.Policy.observe\nlrp.Polcy\n{names}")
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", str(tmp_path / "use.py")]
    found = subprocess.run(command, capture_output=True, text=True).stdout
    assert [line.split(":")[1] for line in found.splitlines() if "error:" in line] == ["3"]
