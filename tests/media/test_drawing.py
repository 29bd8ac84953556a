import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scopewise_media.clock import Dial, draw_clock
from scopewise_media.drawing import draw_difference, stamp_synthetic

PINK = (200, 110, 120)
BLUE = (86, 180, 233)
YELLOW = (240, 228, 66)
INK = (16, 16, 20)
NOTHING = [0.0] * 12


def tissue(width=600, height=400):
    return np.full((height, width, 3), PINK, np.uint8)


def painted(picture, colour):
    return np.abs(picture.astype(int) - colour).max(axis=2) < 25


def hour_of(mask, dial):
    rows, columns = np.nonzero(mask)
    return dial.hour_map(*mask.shape[::-1])[round(rows.mean()), round(columns.mean())]


@pytest.mark.parametrize(
    "dial", [Dial(), Dial((0.4, 0.6), rotation_deg=100), Dial((0.6, 0.45), -30, mirrored=True)]
)
def test_marks_land_in_their_hours_sectors(dial):
    probabilities = [float(hour == 7) for hour in range(1, 13)]
    drawn = draw_clock(tissue(), dial, probabilities, [2])
    assert hour_of(painted(drawn, BLUE), dial) == 2
    assert hour_of(painted(drawn, YELLOW), dial) == 7


def test_the_arc_grows_with_the_probability():
    none, quarter, full = (
        painted(draw_clock(tissue(1500, 1000), Dial(), [p] * 12, []), YELLOW).sum()
        for p in (0, 0.25, 1)
    )
    assert none == 0
    assert quarter / full == pytest.approx(0.25, abs=0.03)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.floats(0, 1), st.floats(0, 1), st.floats(-360, 360), st.booleans())
def test_all_twelve_numbers_are_whole_and_apart_wherever_the_centre_is(x, y, turn_deg, mirrored):
    drawn = draw_clock(tissue(), Dial((x, y), turn_deg, mirrored), NOTHING, [])
    # The outer ring of each plate is unbroken, so a plate that touches none is one blob.
    _, _, blobs, _ = cv2.connectedComponentsWithStats(painted(drawn, INK).astype(np.uint8))
    sizes = blobs[1:, 2:4][blobs[1:, 4] > 100]
    assert len(sizes) == 12
    assert sizes.min() >= 30


@pytest.mark.parametrize("size", [(200, 150), (300, 900), (1920, 1080)])
def test_the_clock_leaves_most_tissue_and_the_original_untouched(size):
    picture = tissue(*size)
    drawn = draw_clock(picture, Dial(), [0.5] * 12, [1, 4, 7, 10])
    assert drawn.shape == picture.shape
    assert 0.7 < (drawn == picture).all(axis=2).mean() < 0.99
    assert (picture == PINK).all()


@pytest.mark.parametrize("size", [(1, 1), (16, 16), (700, 8)])
def test_tiny_pictures_can_be_drawn_on(size):
    picture = tissue(*size)
    clock = draw_clock(picture, Dial(), [0.5] * 12, [3])
    assert clock.shape == stamp_synthetic(picture).shape == picture.shape


def test_a_difference_lights_up_where_and_as_much_as_it_is():
    observed, redrawn = tissue(), tissue()
    redrawn[:50, :50] -= 80
    redrawn[:50, 100:150] -= 30
    drawn = draw_difference(observed, redrawn).astype(int)
    unchanged = draw_difference(observed, observed)
    assert drawn[9, 9].sum() > drawn[9, 109].sum() > drawn[200, 200].sum()
    assert np.array_equal((drawn != unchanged).any(axis=2), (observed != redrawn).any(axis=2))
    assert unchanged.mean() < 0.6 * observed.mean()


@pytest.mark.parametrize("size", [(200, 150), (1920, 1080)])
def test_the_stamp_takes_one_small_corner(size):
    picture = tissue(*size)
    stamped = stamp_synthetic(picture)
    rows, columns = np.nonzero((stamped != picture).any(axis=2))
    assert rows.min() > 0.9 * size[1]
    assert columns.min() > 0.65 * size[0]
    assert (stamped.min(axis=2) > 200).any()
    assert (picture == PINK).all()
