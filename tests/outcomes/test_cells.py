import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lrp.errors import InputError
from lrp.outcomes.cells import names, numbers, qualities, votes
from lrp.outcomes.grades import Status
from lrp.outcomes.status import statuses
from lrp.outcomes.table import ROW, Table


def table(**columns):
    return Table("t.csv", pl.DataFrame(columns).with_row_index(ROW, 2), typed=False)


@pytest.mark.parametrize(
    ("kind", "cells", "expected"),
    [
        ("count", ["1,234", "1 234 567", "12.0", "1'000", "5 tokens"], [1234, 1234567, 12, 1e3, 5]),
        ("count", ["1.234", "1.234.567"], [1234, 1234567]),
        ("usd", ["$0.15", "1,234.5", "2 USD", "1.5e-3"], [0.15, 1234.5, 2, 0.0015]),
        ("usd", ["0,15 $", "1,250", "1.234,5"], [0.15, 1.25, 1234.5]),
        ("usd", ["1.125", "3"], [1.125, 3]),
        ("ms", ["850 ms", "n/a", "#DIV/0!", "NaN", "-"], [850, None, None, None, None]),
    ],
)
def test_numbers_are_read_as_people_write_them(kind, cells, expected):
    assert numbers(table(x=cells), "x", kind).to_list() == expected


@pytest.mark.parametrize(("quality", "expected"), [("0.5", 1250), ("0,5", 1.25)])
def test_another_column_settles_which_mark_is_decimal(quality, expected):
    assert numbers(table(x=["1,250"], quality=[quality]), "x", "usd")[0] == expected


@pytest.mark.parametrize(
    ("kind", "cells", "said"),
    [
        ("usd", ["3", "1,250"], "thousands or decimals"),
        ("count", ["900", "1.250"], "thousands or decimals"),
        ("usd", ["3", "€0.15"], "US dollars"),
        ("ms", ["3", "1.2 s"], "milliseconds"),
        ("count", ["3", "-1"], "negative"),
        ("usd", ["3", "inf"], "infinite"),
    ],
)
def test_a_number_that_could_mislead_is_refused(kind, cells, said):
    with pytest.raises(InputError, match=f"row 3, column 'x'.*{said}"):
        numbers(table(x=cells), "x", kind)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(0, 10**11), st.sampled_from([",.", ".,", " ,", "'."]))
def test_an_amount_reads_back_in_any_convention(cents, marks):
    written = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert numbers(table(x=[written]), "x", "usd")[0] == cents / 100


def test_a_grade_may_be_a_word_a_share_or_a_percentage():
    cells = ["TRUE", " Pass", "fail", "no", "85%", "0,5", "1,000", None]
    assert qualities(table(quality=cells)).to_list() == [1, 1, 0, 0, 0.85, 0.5, 1, None]


def test_ids_that_look_like_numbers_stay_apart():
    cells = ["007", "7", "1.0", "1.10", "12345678901234567890"]
    assert names(table(id=cells), "id").to_list() == cells


@pytest.mark.parametrize(
    ("expected", "cells"),
    [
        (Status.OK, ["OK", "200", "200.0", "success", None, "length"]),
        (Status.OK, ["pass", "FAIL"]),
        (Status.FAILED, ["429", "503.0", "HTTP 500", "Timeout", "upstream_error", "failed"]),
        (Status.FAILED, ["RateLimitError", "rate limited"]),
        (Status.REFUSED, ["refused", "content_filter"]),
        (Status.MISSING, ["ineligible", "skipped"]),
    ],
)
def test_statuses_are_understood(expected, cells):
    assert set(statuses(table(status=cells))) == {expected}


@pytest.mark.parametrize(
    "pair", [("Up", "DOWN"), ("thumbs_up", "Thumbs down"), ("👍🏽", "👎"), ("+1", "-1"), ("1", "0")]
)
def test_a_users_vote_is_a_grade(pair):
    table = Table("votes.csv", pl.DataFrame({ROW: [2, 3, 4], "quality": [*pair, None]}))
    assert votes(table).to_list() == [1, 0, None]
