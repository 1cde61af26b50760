import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from pytest import approx

from lrp.core.decision import Estimate, Exclusion, Offer, Signals
from lrp.core.prices import Price, PriceTier, Usage
from lrp.errors import InputError
from lrp.ledger import reader
from lrp.ledger.report.summary import summarise_ledger
from lrp.ledger.traffic import parse_since
from tests.support.entries import CHEAP, PRICES, START, STRONG, call, entry, write_ledger
from tests.support.ledgers import read_ledger


@pytest.fixture
def summarise(tmp_path):
    def summary(*entries, **filters):
        return summarise_ledger(write_ledger(tmp_path / "ledger.db", entries), **filters).as_json()

    return summary


def shadowed(number, **changes):
    usual = {"served": STRONG, "recommended": CHEAP, "outcome": "shadow_recommended"}
    return entry(number, mode="shadow", **usual | changes)


def test_the_saving_is_the_anchors_estimated_cost_less_the_real_one(summarise):
    report = summarise(entry(0), entry(1), entry(2), entry(3, served=STRONG))
    assert report["spend_usd"] == approx(0.013)
    assert report["saving"]["anchor_usd"] == approx(0.04)
    assert report["saving"]["saving_share"] == approx(0.675)
    assert [(row["target"], row["requests"]) for row in report["by_target"]] == [
        ("synthetic/cheap", 3),
        ("synthetic/strong", 1),
    ]


def test_each_reason_that_ruled_a_target_out_has_its_share_of_spend(summarise):
    both = {Exclusion.HOSTED_TOOL, Exclusion.OUTPUT_CAP}
    capped = entry(1, ruled_out={Exclusion.OUTPUT_CAP})
    report = summarise(entry(0, served=STRONG, ruled_out=both), capped, entry(2))
    assert [tuple(row.values()) for row in report["ruled_out"]] == [
        ("output_cap_too_small", 2, approx(0.011), approx(11 / 12), approx(10 / 12)),
        ("hosted_tool", 1, approx(0.01), approx(10 / 12), approx(10 / 12)),
    ]


def test_predictions_that_are_all_too_high_do_not_inflate_the_saving(summarise):
    lengths = [Estimate(0, *CHEAP, 0.9, 5000, 0.1), Estimate(1, *STRONG, 0.9, 10_000, 1.0)]
    saving = summarise(entry(0, estimates=lengths))["saving"]
    assert saving["anchor_usd"] == approx(0.011)  # 900 in, and twice the real 100 out
    assert saving["same_length_saving_usd"] == approx(0.009)


def test_a_cache_discount_is_not_a_saving_by_routing(summarise):
    saving = summarise(entry(0, usage=Usage(900, 100, 900)))["saving"]
    assert saving["anchor_usd"] == approx(0.0019)


def test_a_cache_that_a_switch_loses_counts_against_the_saving(summarise):
    offers = [Offer(CHEAP, Price(1, 0, 0.1, 1.25)), Offer(STRONG, Price(3, 0, 0.3, 3.75))]
    warm, cold = Usage(10_000, 0, 9000, 1000), Usage(10_000, 0, 1000, 9000)
    stayed, moved = offers[1].price.bill(warm), offers[0].price.bill(cold)
    both = shadowed(0, offers=offers, usage=warm, cost_usd=stayed)
    both = both, entry(1, offers=offers, usage=cold, cost_usd=moved)
    for trace in both:
        trace.decision.lost_cache_share = 0.8
    report = summarise(*both)
    assert stayed < moved
    assert report["shadow"]["saving_usd"] == approx(stayed - moved)
    assert report["saving"]["saving_usd"] == approx(stayed - moved)


def test_what_the_anchor_served_saves_nothing_whatever_it_was_billed(summarise):
    assert summarise(entry(0, served=STRONG, cost_usd=0.002))["saving"]["saving_usd"] == 0


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param({"cost_usd": None}, id="served-unpriced"),
        pytest.param({"offers": [Offer(CHEAP, PRICES[CHEAP])]}, id="anchor-not-eligible"),
        pytest.param({"offers": [Offer(CHEAP), Offer(STRONG, Price(-1, 1))]}, id="anchor-unpriced"),
        pytest.param({"usage": None}, id="no-usage"),
        pytest.param({"served": None, "status": 502}, id="no-answer"),
    ],
)
def test_a_request_that_cannot_be_compared_is_counted_apart(summarise, changes):
    saving = summarise(entry(0), entry(1, **changes))["saving"]
    assert (saving["saving_usd"], saving["requests_left_out"]) == (approx(0.009), 1)


def test_an_unknown_cost_is_never_free(summarise):
    report = summarise(entry(0, cost_usd=None))
    assert report["unknown_cost_requests"] == 1
    assert report["saving"]["saving_usd"] is None


def test_a_failed_attempt_is_a_fallback_and_its_cost_counts_against_routing(summarise):
    fallback = entry(0, served=STRONG, recommended=CHEAP)
    fallback.attempts.insert(0, call(CHEAP, 500, cost_usd=0.002))
    failure = entry(1, served=None, status=502, outcome="fail_closed", label=None)
    report = summarise(fallback, failure)
    assert report["spend_usd"] == approx(0.012)
    assert report["saving"]["saving_usd"] == approx(-0.002)
    assert {name: rate["share"] for name, rate in report["rates"].items()} == {
        "upstream_fallback": 0.5,
        "policy_error": 0.5,
        "degraded_decision": 0,
        "failed": 0.5,
    }
    assert report["attempts_by_target"][0] == {
        "target": "synthetic/cheap",
        "attempts": 1,
        "failed": 1,
    }


def test_shadow_saves_nothing_and_projects_what_it_would(summarise):
    report = summarise(shadowed(0), shadowed(1, recommended=STRONG, started_at=START + 86_400))
    assert report["saving"] is None
    assert report["shadow"]["would_change"] == 1
    assert report["shadow"]["saving_usd"] == approx(0.009)
    assert report["shadow"]["monthly_saving_usd"] == approx(0.27)


def test_one_moment_of_shadow_is_not_projected(summarise):
    assert summarise(shadowed(0))["shadow"]["monthly_saving_usd"] is None


def test_the_unfamiliar_share_is_of_spend_and_not_of_requests(summarise):
    novel = entry(9, served=STRONG, signals=Signals(900, 1, 0, 0.1, 1.5, 3))
    report = summarise(novel, *map(entry, range(5)))
    assert report["unfamiliar"] == {"requests": 1, "spend_share": approx(2 / 3)}


def test_predicted_tokens_are_set_against_the_real_ones_of_the_same_requests(summarise):
    unpredicted = entry(1, usage=Usage(9, 9), estimates=[], signals=None)
    (row,) = summarise(entry(0, usage=Usage(1000, 300)), unpredicted)["by_target"]
    assert (row["predicted_mean_output_tokens"], row["real_mean_output_tokens"]) == (100, 300)
    assert (row["predicted_mean_input_tokens"], row["real_mean_input_tokens"]) == (900, 1000)


def test_a_filter_keeps_its_requests_or_names_what_there_is(summarise):
    assert summarise(entry(0, project="a"), entry(1, project="b"), project="b")["requests"] == 1
    with pytest.raises(InputError, match=r"no project 'c'\. It has: 'a', 'b'"):
        summarise(project="c")


def test_since_is_an_age_or_a_date():
    assert parse_since("2027-01-15") == datetime(2027, 1, 15, tzinfo=UTC)
    assert parse_since("2027-01-15T02:00+02:00") == datetime(2027, 1, 15, tzinfo=UTC)
    assert parse_since("7D") <= datetime.now(UTC) - timedelta(days=7) < parse_since("6d")
    for text in ("01/02/2027", "9999999999d", ""):
        with pytest.raises(InputError, match="--since takes"):
            parse_since(text)


def priced(factor):
    long = Price(4 * factor, 15 * factor, 0.4 * factor, 5 * factor, 8 * factor)
    rates = (rate * factor for rate in (2, 10, 0.2, 2.5, 4))
    return Price(*rates, tiers=(PriceTier(5000, long),))


@pytest.mark.parametrize(
    ("usage", "cheap_usd"),
    [
        pytest.param(Usage(4000, 100, 0, 4000), 0.011, id="write"),
        pytest.param(Usage(4000, 100, 1000, 2000, 500), 0.00895, id="read-and-two-writes"),
        pytest.param(Usage(5000, 100), 0.011, id="at-the-threshold"),
        pytest.param(Usage(6000, 100, 0, 6000, 6000), 0.0495, id="write-in-a-tier"),
    ],
)
def test_shadow_and_enforce_give_one_saving_for_one_call(url, usage, cheap_usd):
    call = {"usage": usage, "offers": [Offer(CHEAP, priced(1)), Offer(STRONG, priced(3))]}
    both = [entry(0, cost_usd=cheap_usd, **call), shadowed(1, cost_usd=3 * cheap_usd, **call)]
    report = summarise_ledger(write_ledger(url, both))
    for part in (report.saving, report.shadow):
        assert (part.saving_usd, part.saving_share) == approx((2 * cheap_usd, 2 / 3))
    assert read_ledger(url)["anchor_input_price"].to_list() == [6, 6]


def test_each_request_is_repriced_at_the_price_of_its_time(summarise):
    dearer = [Offer(CHEAP, PRICES[CHEAP]), Offer(STRONG, Price(10, 10, 1, cache_write=20))]
    writes = {"usage": Usage(900, 100, 0, 900)}
    saving = summarise(entry(0, **writes), entry(1, offers=dearer, **writes))["saving"]
    assert saving["anchor_usd"] == approx(0.01 + 0.019)


@pytest.mark.parametrize("served", [STRONG, None])
def test_a_request_costs_the_sum_of_its_attempts_once(summarise, served):
    attempts = [
        call(CHEAP, 500, cost_usd=0.002),
        call(CHEAP, 503),
        call(STRONG, 200 if served else 500, usage=Usage(900, 100), cost_usd=0.01),
    ]
    trace = entry(0, served=served, attempts=attempts)
    report = summarise(trace)
    assert report["spend_usd"] == trace.cost_usd == approx(0.012)
    assert report["unknown_cost_requests"] == 0


@pytest.mark.parametrize("usage", [Usage(900, 5), Usage(10**18, 5)])
def test_a_failed_attempt_of_unknown_cost_is_not_free(summarise, usage):
    fallback = entry(0)
    fallback.attempts.insert(0, call(CHEAP, 500, usage=usage))
    report = summarise(fallback)
    assert (report["unknown_cost_requests"], report["saving"]["requests_left_out"]) == (1, 1)


@pytest.mark.parametrize(
    "absurd",
    [
        {"usage": Usage(900, 10**18)},
        {"usage": Usage(10**9, 100)},
        {"usage": Usage(900, 100, 0, 10**30)},
        {"usage": Usage(-900, 1000)},
        {"cost_usd": 1.5e13},
    ],
    ids=str,
)
def test_an_absurd_figure_is_unknown_and_never_booked(summarise, absurd, tmp_path):
    report = summarise(entry(0), entry(1, **absurd))
    assert (report["spend_usd"], report["unknown_cost_requests"]) == (approx(0.001), 1)
    assert report["saving"]["saving_usd"] == approx(0.009)
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as database:
        for table in ("requests", "attempts"):
            sums = f"SELECT sum(cost_usd), sum(cost_unknown) FROM {table}"
            assert database.execute(sums).fetchone() == (0.001, 1)


def test_an_absurd_estimate_is_no_saving(summarise):
    lengths = [Estimate(0, *CHEAP, 0.9, 1e-12, 0.1), Estimate(1, *STRONG, 0.9, 100, 1.0)]
    assert summarise(entry(0, estimates=lengths))["saving"]["saving_usd"] is None


def test_the_size_of_a_batch_changes_no_figure(url, monkeypatch):
    def varied(n):
        usage = Usage(900 + n, 7 * n, n)
        fields = {
            "started_at": START + 9000 * n,
            "project": f"p{n % 4}",
            "latency_ms": n * n % 37.0,
        }
        trace = (entry if n % 3 else shadowed)(n, usage=usage if n % 7 else None, **fields)
        trace.attempts[:0] = [call(CHEAP, 500, cost_usd=0.001)] * (n % 5 == 0)
        return trace

    def figures():
        text = json.dumps(summarise_ledger(url).as_json())
        return json.loads(text, parse_float=lambda number: float(f"{float(number):.9g}"))

    write_ledger(url, map(varied, range(40)))
    at_once = figures()
    monkeypatch.setattr(reader, "BATCH_ROWS", 3)
    assert figures() == at_once and at_once["requests"] == 40
