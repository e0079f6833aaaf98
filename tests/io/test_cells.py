import datetime

import pytest

from edcli.io.dates import read_date
from edcli.io.numbers import read_number, read_open_ended


@pytest.mark.parametrize(
    ("text", "point", "comma"),
    [
        ("1,234", 1234, 1.234),
        ("1.234", 1.234, 1234),
        ("0,234", None, 0.234),
        ("1,234.5", 1234.5, None),
        ("1.234,5", None, 1234.5),
        ("1 234,5 €", None, 1234.5),
        ("CHF 1'234.50", 1234.5, None),
        ("Fr. 12.50", 12.5, None),
        ("5 k€", None, None),
        ("12,34,567", 1234567, None),
        ("(12.50)", -12.5, None),
        ("$(12.50)", -12.5, None),
        ("-$5", -5, -5),
        ("5-", -5, -5),
        ("−5", -5, -5),
        ("12.5%", 0.125, None),
        ("1,5E+03", None, 1500),
        (".5", 0.5, None),
        ("1,23,4", None, None),
        ("1.2.3", None, None),
        ("(5", None, None),
        ("--5", None, None),
        ("5 kg", None, None),
        ("12 34", None, None),
        ("-", None, None),
        ("3-5", None, None),
        ("1½", None, None),
    ],
)
def test_numbers(text, point, comma):
    values = read_number(text).by_mark
    assert (values.get("."), values.get(",")) == (point, comma)


@pytest.mark.parametrize(
    ("text", "day_first", "month_first"),
    [
        ("3/4/2025", "2025-04-03", "2025-03-04"),
        ("13-4-99", "1999-04-13", None),
        ("4/13/25 6:00 PM", None, "2025-04-13 18:00"),
        ("2025-04-13T02:00:00+02:00", "2025-04-13", "2025-04-13"),
        ("Sun, 13th April 2025", "2025-04-13", "2025-04-13"),
        ("Dec-2015", "2015-12-01", "2015-12-01"),
        ("3 Sept 55", "1955-09-03", "1955-09-03"),
        ("31/31/2025", None, None),
        ("13 Foo 2025", None, None),
    ],
)
def test_dates(text, day_first, month_first):
    def days(iso):
        return iso and (datetime.datetime.fromisoformat(iso) - datetime.datetime(1970, 1, 1)) / datetime.timedelta(1)

    assert (read_date(text).get("dmy"), read_date(text).get("mdy")) == (days(day_first), days(month_first))


@pytest.mark.parametrize(("text", "value"), [("3+", 3), (">4", 5), ("<1", 0), ("≥3", 3), (">100%", 1), ("<0.5", 0.5)])
def test_open_ended_cells(text, value):
    assert read_open_ended(text).by_mark["."] == value
