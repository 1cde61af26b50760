import numpy as np
import polars as pl
import pytest

from lrp.core.prices import Price, PriceTier
from lrp.core.targets import Target
from lrp.errors import InputError
from lrp.outcomes.grades import TOKEN_COUNTS
from lrp.outcomes.load import load_outcomes
from lrp.outcomes.prices import read_prices, reprice

HEADER = (
    "model,input_usd_per_million,output_usd_per_million,cached_input_usd_per_million,provider\n"
)
PAID = Price(2.0, 10.0, 0.5)
COUNTS = [(1000, 100, 0), (2000, 50, 1500), (500, 400, 0), (800, 10, 100)]
CALLS = pl.DataFrame(
    {
        "request_id": number,
        "prompt": "word " * tokens[0],
        "model": "house-model",
        "quality": 1,
        **dict(zip(("input_tokens", "output_tokens", "cached_input_tokens"), tokens, strict=True)),
        "cost_usd": PAID.cost(*tokens),
    }
    for number, tokens in enumerate(COUNTS)
)


@pytest.fixture
def prices(write):
    return lambda rows: write(HEADER + rows, "prices.csv")


def test_a_price_file_overrides_the_bill_and_discounts_cached_tokens(prices):
    grades = load_outcomes(CALLS, prices=prices("house-model,$1,$4,0.1")).grades
    assert grades.cost_usd[1, 0] == pytest.approx((500 * 1 + 1500 * 0.1 + 50 * 4) / 1e6)
    assert grades.price_sources == ("file",)
    assert not grades.billed.any()


def test_the_price_is_worked_out_from_billed_costs():
    grades = load_outcomes(CALLS).grades
    assert (grades.prices, grades.price_sources) == ((PAID,), ("cost_usd",))
    assert grades.billed.all()


def test_cache_write_rates_are_worked_out_from_billed_costs_too():
    paid = Price(2.0, 10.0, 0.5, 2.5, 4.0)
    counts = np.random.default_rng(0).integers(
        [900, 1, 0, 200, 0], [2000, 99, 400, 400, 200], (9, 5)
    )
    calls = pl.DataFrame(counts, schema=TOKEN_COUNTS).with_columns(
        prompt=pl.int_range(9).cast(str),
        model=pl.lit("house-model"),
        quality=1,
        cost_usd=paid.costs(*counts.T),
    )
    assert load_outcomes(calls).grades.prices == (paid,)


def test_the_note_on_a_list_price_names_the_entry_and_a_namesake_gets_none():
    models = ["deepseek-r1-0528", "deepseek-r1:32b"] * 2
    calls = CALLS.drop("cost_usd").with_columns(model=pl.Series(models))
    outcomes = load_outcomes(calls)
    assert outcomes.grades.price_sources == ("genai-prices", "unknown")
    listed, unknown = (note.text for note in outcomes.notes)
    assert "'deepseek-r1-0528' (entry 'deepseek/deepseek-r1')" in listed
    assert "No price for 'deepseek-r1:32b'" in unknown


def test_a_flat_fee_does_not_make_long_prompts_free():
    calls = CALLS.with_columns(cost_usd=0.01, output_tokens=100).drop("cached_input_tokens")
    (price,) = load_outcomes(calls).grades.prices
    assert price.input > 0
    assert sum(price.cost(tokens[0], 100) for tokens in COUNTS) == pytest.approx(0.04)


def test_costs_alone_are_enough_to_estimate_costs():
    outcomes = load_outcomes(CALLS.select(pl.exclude("^.*_tokens$")))
    grades = outcomes.grades
    counts = zip(grades.input_tokens[:, 0], grades.output_tokens[:, 0], strict=True)
    estimates = [grades.prices[0].cost(*pair) for pair in counts]
    assert grades.cost_usd[:, 0].tolist() == CALLS["cost_usd"].to_list()
    assert sum(estimates) == pytest.approx(CALLS["cost_usd"].sum(), rel=0.1)
    assert "inferred from cost_usd" in " ".join(map(str, outcomes.notes))


def test_a_table_without_tokens_or_costs_says_what_was_assumed(prices):
    bare = CALLS.select("prompt", "model", "quality")
    outcomes = load_outcomes(bare, prices=prices("house-model,1,4"))
    sizes = np.array([request.input_tokens for request in outcomes.requests])
    assert outcomes.grades.cost_usd[:, 0] == pytest.approx((sizes + 256 * 4) / 1e6)
    assert "rest on an assumption" in " ".join(map(str, outcomes.notes))


def test_a_call_without_usage_has_an_unknown_cost(prices):
    calls = CALLS.drop("cost_usd").with_columns(output_tokens=pl.Series([None, 5, 5, 5]))
    costs = load_outcomes(calls, prices=prices("house-model,1,4")).grades.cost_usd
    assert np.isnan(costs[:, 0]).tolist() == [True, False, False, False]


def test_a_cached_answer_logged_at_no_cost_is_costed_like_the_rest():
    calls = CALLS.with_columns(cost_usd=pl.Series([0.0, *CALLS["cost_usd"][1:]]))
    grades = load_outcomes(calls).grades
    assert grades.cost_usd[0, 0] == pytest.approx(CALLS["cost_usd"][0])
    assert grades.billed[:, 0].tolist() == [False, True, True, True]


def test_a_paid_model_whose_costs_are_all_zero_is_not_free():
    grades = load_outcomes(CALLS.with_columns(model=pl.lit("gpt-4o"), cost_usd=0.0)).grades
    assert (grades.cost_usd > 0).all()


def test_a_model_is_free_only_if_the_price_file_says_so(prices):
    calls = CALLS.with_columns(cost_usd=0.0)
    assert np.isnan(load_outcomes(calls).grades.cost_usd).all()
    assert not load_outcomes(calls, prices=prices("house-model,0,0")).grades.cost_usd.any()


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ("house-modle,1,4", "Is 'house-modle' meant for it?"),
        ("house-model,-1,4", "input_usd_per_million of 'house-model' is empty, negative"),
        ("house-model,1,", "output_usd_per_million of 'house-model' is empty, negative"),
    ],
)
def test_a_model_with_no_price_stays_in_at_an_unknown_cost(rows, said, prices):
    outcomes = load_outcomes(CALLS.drop("cost_usd"), prices=prices(rows))
    assert np.isnan(outcomes.grades.cost_usd).all()
    assert outcomes.grades.prices == (Price(),)
    assert said in outcomes.notes[0].text


def test_a_row_with_a_threshold_is_a_tier_of_its_model(write):
    header = "Model;Above tokens;input_usd_per_million;output_usd_per_million;cache_write_per_m_usd"
    listed = read_prices(write(f"{header}\nM;200000;6;;7,5\nm;;3;15;3,75\n", "prices.csv"))
    tier = PriceTier(200_000, Price(6, cache_write=7.5))
    assert listed(Target("", "m")).price == Price(3, 15, cache_write=3.75, tiers=(tier,))
    with pytest.raises(InputError, match="row 2, column 'above_tokens': this model has no price"):
        read_prices(write(f"{header}\nm;200000;6;20;7\n", "prices.csv"))


def test_two_prices_for_one_target_are_refused(prices):
    with pytest.raises(InputError, match="row 3, column 'model': row 2"):
        read_prices(prices("m,1,2\nM,1,3"))
    with pytest.raises(InputError, match="several prices for 'm'"):
        read_prices(prices("m,1,2,,x\nm,1,3,,y"))(Target("", "m"))


def test_repricing_equals_loading_at_those_prices(prices):
    grades, path = load_outcomes(CALLS).grades, prices("house-model,1,4,0.1")
    loaded = load_outcomes(CALLS, prices=path).grades
    np.testing.assert_equal(reprice(grades, loaded.prices, "file").arrays(), loaded.arrays())
    assert grades.cost_usd[:, 0].tolist() == CALLS["cost_usd"].to_list()
