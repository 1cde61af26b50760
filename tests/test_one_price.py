"""One call gets the same figure wherever it is costed."""

import random
import shutil

import httpx2
import pytest

import lrp
from lrp.demo.upstream import MockUpstream, Reply
from lrp.evaluate.evidence_file import read_evidence
from lrp.ledger.report.summary import summarise_ledger
from lrp.outcomes.load import load_outcomes
from lrp.outcomes.rows import JudgmentRow, write_rows
from tests.support.entries import CHEAP, STRONG, entry, write_ledger
from tests.support.ledgers import read_ledger
from tests.support.paid import Desk, request
from tests.support.workloads import topical_prompt

pytestmark = pytest.mark.slow

PRICES = """\
model,above_tokens,input_usd_per_million,output_usd_per_million,cached_input_usd_per_million,\
cache_write_usd_per_million,cache_write_1h_usd_per_million
cheap,,0.1,0.4,,,
strong,,2,10,0.2,2.5,4
strong,5000,4,15,0.4,5,8
"""
CALL = Reply(
    "Done.",
    input_tokens=10_000,
    output_tokens=50,
    cached_tokens=6000,
    cache_write_tokens=3000,
    cache_write_1h_tokens=1000,
)
BILL = (1000 * 4 + 6000 * 0.4 + 2000 * 5 + 1000 * 8 + 50 * 15) / 1e6
LONG = "word " * 8000


@pytest.fixture(scope="module")
def upstream():
    with MockUpstream(lambda call: CALL if call.prompt.startswith("word") else "Done.") as server:
        yield server


@pytest.fixture(scope="module")
def desk(tmp_path_factory, upstream):
    desk, dice = Desk(tmp_path_factory.mktemp("rows"), upstream), random.Random(0)
    prices = tmp_path_factory.mktemp("prices") / "prices.csv"
    prices.write_text(PRICES)
    short = [request(f"r{n}", topical_prompt(n % 2, dice)) for n in range(330)]
    desk.ask(request("long", LONG), *short)
    desk.aim(*({"model": model, "dialect": "anthropic"} for model in ("cheap", "strong")))
    desk.rows = desk.fanout(prices=prices, preflight=False)
    graded = {"source": "synthetic", "method": "verifier:exact:v1", "quality": 1}
    judged = [JudgmentRow(request_id=r.request_id, target=r.target, **graded) for r in desk.rows]
    write_rows(desk.judgments, judged)
    return desk


@pytest.fixture(scope="module")
def fitted(desk, tmp_path_factory):
    out = tmp_path_factory.mktemp("fit") / "policy"
    return lrp.fit(desk.folder, out, anchor="strong", synthetic=True).folder


def stored_cost(folder):
    """Return the long call's cost in a policy's evidence."""
    shipped = read_evidence(folder, lrp.Policy.load(folder).version).shipped
    return max(part.grades.cost_usd.max(initial=0) for part in (shipped.training, shipped.held_out))


def test_fanout_and_fit_give_the_providers_bill(desk, fitted):
    assert max(row.cost_usd for row in desk.rows) == pytest.approx(BILL)
    assert stored_cost(fitted) == pytest.approx(BILL)


def test_a_table_of_the_same_call_gives_it_too(tmp_path):
    (tmp_path / "prices.csv").write_text(PRICES)
    (tmp_path / "outcomes.csv").write_text(
        "prompt,model,quality,input_tokens,output_tokens,cached_input_tokens,cache_write_tokens,"
        "cache_write_1h_tokens\nHello,strong,1,10000,50,6000,3000,1000\n"
    )
    grades = load_outcomes(tmp_path / "outcomes.csv", prices=tmp_path / "prices.csv").grades
    assert grades.cost_usd.item() == pytest.approx(BILL)


def test_the_decision_estimates_in_the_tier_and_bills_the_call(fitted, upstream):
    policy = lrp.Policy.load(fitted)
    only_strong = lrp.Call(offers=[lrp.Offer(lrp.Target("", "strong"))])
    body = {"max_tokens": 100, "messages": [{"role": "user", "content": LONG}]}

    def ask(target, body):
        return httpx2.post(f"{upstream.url}/messages", json=body, trust_env=False).json()

    trace = policy.run(body, ask, only_strong)
    assert trace.cost_usd == pytest.approx(BILL)
    (estimate,) = trace.decision.estimates
    assert estimate.est_cost == pytest.approx(
        (10_000 * 4 + estimate.out_tokens * 15) / 1e6, rel=0.01
    )


def test_the_ledger_and_its_report_give_it_billed_and_estimated(desk, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    row = max(desk.rows, key=lambda row: row.cost_usd)
    offers = [lrp.Offer(CHEAP, lrp.Price(1, 1)), lrp.Offer(STRONG, row.pricing.price)]
    call = {"usage": row.usage, "offers": offers}
    traces = [
        entry(0, served=STRONG, cost_usd=row.pricing.price.bill(row.usage), project="paid", **call),
        entry(1, served=CHEAP, project="estimated", **call),
        entry(2, served=CHEAP, recommended=STRONG, mode="shadow", project="estimated", **call),
    ]
    ledger = write_ledger(tmp_path / "ledger.db", traces)
    estimated = summarise_ledger(ledger, project="estimated")
    assert [
        read_ledger(ledger)["cost_usd"][0],
        summarise_ledger(ledger, project="paid").spend_usd,
        estimated.saving.anchor_usd,
        estimated.shadow.recommended_usd,
    ] == pytest.approx([BILL] * 4)


def test_new_prices_reach_the_evidence_and_the_decision_whole(fitted, tmp_path):
    folder = shutil.copytree(fitted, tmp_path / "policy")
    (tmp_path / "new.csv").write_text(PRICES.replace("5000,4,15,0.4,5,8", "5000,8,30,0.8,10,16"))
    before = lrp.Policy.load(folder).route(LONG).estimates
    lrp.tune(folder, prices=tmp_path / "new.csv")
    after = lrp.Policy.load(folder).route(LONG).estimates
    assert stored_cost(folder) == pytest.approx(2 * BILL)
    assert max(e.est_cost for e in after) == pytest.approx(2 * max(e.est_cost for e in before))
