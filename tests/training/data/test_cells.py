from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scopewise_training.data import cells
from scopewise_training.data.cells import CellError
from scopewise_training.tasks.colposcopy.data import parse_hours, parse_stage
from scopewise_training.tasks.mammography.data import birads_above_3

HOUR = st.integers(1, 12)


@pytest.mark.parametrize(
    ("typed", "hours"),
    [
        ("3, 9", {3, 9}),
        ("3,9", {3, 9}),
        ("11-1", {11, 12, 1}),
        ("11 – 1 o’clock", {11, 12, 1}),
        ("3 o'clock", {3}),
        ("At 3 O'Clock and 9 oclock.", {3, 9}),
        ("from 5 to 7; 12", {5, 6, 7, 12}),
        ("3:00, 09:00", {3, 9}),
        ("3h & 4h", {3, 4}),
        ("3.0", {3}),
        ("None", set()),
        ("all", set(range(1, 13))),
    ],
)
def test_hours_as_they_are_typed(typed, hours):
    assert parse_hours(typed) == hours


@pytest.mark.parametrize(
    "typed",
    [
        "11-Jan",
        "Nov-01",
        "1. Nov",
        "01.11.2026",
        "11/1/26",
        "2026-11-01 00:00:00",
        "46327",
        "11-01",
    ],
)
def test_hours_that_became_a_date(typed):
    with pytest.raises(CellError, match="is a date"):
        parse_hours(typed)


@pytest.mark.parametrize("typed", ["3.9", "3.10", "0", "13", "3:30", "3-3", "3-", "3 or 9", ","])
def test_doubtful_hours_are_refused(typed):
    with pytest.raises(CellError):
        parse_hours(typed)


@pytest.mark.parametrize("typed", ["1 500", "1\xa0500,0", "1\u202f500", "１５００．０"])
@pytest.mark.parametrize("parse", [cells.number, cells.whole_number, cells.seconds])
def test_numbers_with_spaced_thousands_or_wide_digits(typed, parse):
    assert parse(typed) == 1500


@given(st.lists(HOUR, min_size=1), st.sampled_from([", ", ",", ";", " ", " and "]))
def test_any_list_of_hours(hours, between):
    assert parse_hours(between.join(map(str, hours))) == set(hours)


@given(HOUR, st.integers(1, 11))
def test_a_range_runs_clockwise(first, length):
    hours = [(first + step - 1) % 12 + 1 for step in range(length + 1)]
    assert parse_hours(f"{first}-{hours[-1]}") == set(hours)


@given(st.integers(0, 12 * 3600), st.sampled_from(["", ".5", ",5"]))
def test_every_way_to_write_a_time(whole, fraction):
    minutes, second = divmod(whole, 60)
    spellings = [
        f"{whole}{fraction}",
        f"{minutes}:{second:02}{fraction}",
        f"{minutes // 60}:{minutes % 60:02}:{second:02}{fraction}",
        f"{minutes} min {second}{fraction} s",
    ]
    assert {cells.seconds(typed) for typed in spellings} == {whole + 0.5 * bool(fraction)}


def test_minutes_that_excel_shows_as_more_than_a_day():
    assert cells.seconds("25:30:00") == 25 * 60 + 30


@pytest.mark.parametrize("typed", ["1,234", "-5", "1:75", "1:75:00", "nan", "1.2.3", "2:30 PM"])
def test_doubtful_times_are_refused(typed):
    with pytest.raises(CellError):
        cells.seconds(typed)


def test_numbers_as_programs_write_them():
    assert cells.whole_number("2.500000000000000000e+01") == cells.seconds("2.5E1") == 25
    assert cells.identity("1001.0") == cells.identity("１００１") == "1001"


@pytest.mark.parametrize("typed", ["1.23457E+11", "#N/A", "NaN", "?"])
def test_what_cannot_tell_patients_apart(typed):
    with pytest.raises(CellError):
        cells.identity(typed)


def test_birads():
    grades = ["1", "3", "4a", "BI-RADS 4C", "6"]
    assert [birads_above_3(grade) for grade in grades] == [False, False, True, True, True]
    with pytest.raises(CellError, match="from 1 to 6"):
        birads_above_3("0")


@given(st.text(min_size=1) | st.text("0123456789:,.-/ hms²٣", min_size=1))
def test_no_text_crashes_a_parser(typed):
    for parse in (parse_hours, cells.seconds, cells.whole_number, cells.share, parse_stage):
        with suppress(CellError):
            parse(typed)


def test_closing_punctuation_makes_no_new_label():
    assert cells.key("Clipping, cutting. ") == cells.key("clipping,cutting")
    assert cells.key("Step 1.1") != cells.key("Step 11")
