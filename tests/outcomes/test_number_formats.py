from datetime import datetime, time, timedelta

import pytest

from lrp.outcomes.formats.number_formats import shown

MOMENT = datetime(2024, 3, 5, 15, 4, 9)


@pytest.mark.parametrize(
    ("value", "form", "expected"),
    [
        (0.1 + 0.2, "General", "0.3"),
        (1200.0, "General", "1200"),
        (12, "@", "12"),
        (2.5, "0", "3"),
        (1.005, "0.00", "1.01"),
        (1.5, "0.0##", "1.5"),
        (0.075, "0.0%", "7.5%"),
        (42, "00000", "00042"),
        (12345678, "000-00-0000", "012-34-5678"),
        (-1234.5, '"$"#,##0.00_);[Red]\\("$"#,##0.00\\)', "-$1,234.50"),
        (9.5, "0.00\\ [$€-407]", "9.50 €"),
        (5, '0 "km"', "5 km"),
        (2_500_000, '0.0,,"M"', "2.5M"),
        (602e21, "0.00E+00", "6.02E+23"),
        (3.5, "# ?/?", "3 1/2"),
        (MOMENT, "mm-dd-yy", "2024-03-05"),
        (MOMENT, "dd.mm.yy hh:mm", "05.03.24 15:04"),
        (MOMENT, "[$-409]dddd, mmmm d, yyyy;@", "Tuesday, March 5, 2024"),
        (time(15, 4), "h:mm AM/PM", "3:04 PM"),
        (time(0, 4, 9, 500_000), "mm:ss.0", "04:09.5"),
        (timedelta(hours=26, minutes=5), "[h]:mm", "26:05"),
    ],
)
def test_a_value_is_written_as_its_cell_shows_it(value, form, expected):
    assert shown(value, form) == expected
