import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import find_peaks

from scopewise_inference.tasks.colposcopy.analyser import (
    biopsy_hours,
    prominence,
    sector_weights,
    upright,
)
from scopewise_media.clock import Dial

shares = st.floats(0, 1)
rings = st.lists(shares, min_size=12, max_size=12)


def ring(**by_hour):
    return [by_hour.get(f"h{hour}", 0.0) for hour in range(1, 13)]


@pytest.mark.parametrize(
    ("dial", "top_right_bottom_left"),
    [
        (Dial(), [12, 3, 6, 9]),
        (Dial(rotation_deg=90), [9, 12, 3, 6]),
        (Dial(mirrored=True), [12, 9, 6, 3]),
        (Dial(rotation_deg=90, mirrored=True), [3, 12, 9, 6]),
    ],
)
def test_where_the_hours_lie(dial, top_right_bottom_left):
    hours = dial.hour_map(61, 41)
    assert [hours[0, 30], hours[20, 60], hours[40, 30], hours[20, 0]] == top_right_bottom_left


@given(st.floats(-360, 360), st.booleans())
def test_an_upright_dial_has_the_same_sectors_under_other_numbers(rotation_deg, mirrored):
    dial = Dial((0.41, 0.53), rotation_deg, mirrored)
    plain, order = upright(dial)
    assert abs(plain.rotation_deg) <= 15
    renumbered = np.array(order)[dial.hour_map(40, 30) - 1] + 1
    assert (renumbered == plain.hour_map(40, 30)).mean() > 0.99


@given(shares, shares, st.floats(0.5, 2))
def test_every_sector_has_weights_wherever_the_centre_is(x, y, aspect):
    np.testing.assert_allclose(sector_weights(Dial((x, y)), aspect, 8).sum(1), 1, rtol=1e-5)


def test_sectors_are_thirty_degrees_in_the_picture_and_not_in_the_squeezed_square():
    # A wide picture's top right corner is at 2 o'clock, and a tall one's at 1.
    corners = [sector_weights(Dial(), aspect, 8)[:, 7].argmax() + 1 for aspect in (1.8, 0.55)]
    assert corners == [2, 1]


@pytest.mark.parametrize(
    ("probabilities", "expected"),
    [
        (ring(h2=0.6, h3=0.9, h4=0.7, h9=0.95), [9, 3]),
        (ring(h11=0.6, h12=0.9, h1=0.8), [12]),
        (ring(h3=0.9, h4=0.6, h5=0.8), [3, 5]),
        (ring(h3=0.9, h4=0.85, h5=0.88), [3]),
        (ring(h1=0.6, h3=0.7, h5=0.8, h7=0.9, h9=0.95), [9, 7, 5, 3]),
        (ring(h6=0.4), []),
        ([0.9] * 12, [1]),
    ],
)
def test_biopsy_hours_are_the_ranked_peaks_of_separate_areas(probabilities, expected):
    assert biopsy_hours(probabilities, 0.5) == expected


@given(rings)
def test_biopsy_hours_are_few_apart_and_led_by_the_highest(probabilities):
    hours = biopsy_hours(probabilities, 0.5)
    assert len(hours) <= 4
    assert not any(hour % 12 + 1 in hours for hour in hours)
    assert bool(hours) == (max(probabilities) >= 0.5)
    assert not hours or probabilities[hours[0] - 1] == pytest.approx(max(probabilities))


@given(st.permutations(range(12)))
def test_a_peak_is_as_prominent_on_the_ring_as_scipy_finds_it_on_a_line(levels):
    peaks, found = find_peaks(3 * levels, prominence=0)
    middle = peaks // 12 == 1
    ours = [prominence(levels, peak - 12) for peak in peaks[middle]]
    assert ours == found["prominences"][middle].tolist()
