"""Reads and joins maps of acetowhite tissue that are made by hand."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

from scopewise_inference.tasks.colposcopy.analyser import biopsy_hours
from scopewise_inference.tasks.colposcopy.combining import agreements, combined
from scopewise_inference.tasks.colposcopy.findings import find, with_peak_added
from scopewise_inference.tasks.colposcopy.mapping import SIDE, CervixMap
from scopewise_media.clock import Dial
from scopewise_media.frame import Box, Frame

SIZE, BOX = (600, 400), Box(150, 50, 450, 350)
FRAME = Frame(0, np.zeros((1, 1, 3), np.uint8), Box(0, 0, *SIZE), whole_size=SIZE)
X, Y = np.meshgrid(*[(np.arange(SIDE) + 0.5) / SIDE] * 2)
QUADRANT_HOURS = {
    "12-3": {12, 1, 2, 3},
    "3-6": {3, 4, 5, 6},
    "6-9": {6, 7, 8, 9},
    "9-12": {9, 10, 11, 12},
}
shares = st.floats(0, 1)


def map_of(logits):
    cervix = np.hypot(X - 0.5, Y - 0.5) < 0.48
    return CervixMap(SIZE, BOX, cervix, np.float32(logits), None, np.array([300.0, 200.0]), None)


def spot(x, y, radius=0.05):
    return np.where(np.hypot(X - x, Y - y) < radius, 3, -3)


def read(mapped, dial, threshold=0.5):
    def probability(level):
        return round(float(expit(level)), 6)

    return find(mapped, FRAME, dial, probability, threshold, logit(threshold))


@pytest.mark.parametrize("threshold", [0.001, 0.5, 0.9])
@given(
    st.builds(Dial, st.tuples(shares, shares), st.floats(-360, 360), st.booleans()),
    st.integers(0, 999),
    st.sampled_from([3, 8, 40, SIDE]),
    st.floats(-6, 2),
)
def test_hours_lesions_sites_and_extent_agree(threshold, dial, seed, grid, offset):
    noise = np.random.default_rng(seed).normal(logit(threshold) + offset, 2, (grid, grid))
    mapped = map_of(cv2.resize(noise, (SIDE, SIDE)))

    found = read(mapped, dial, threshold)

    marked = {one.hour for one in found.hours if one.probability >= threshold}
    sites, extent = biopsy_hours(found.probabilities, threshold), found.extent
    scores = [lesion.score for lesion in found.lesions]
    assert set(mapped.sectors(dial)[found.area]) == marked >= set(sites)
    assert bool(marked) == bool(sites) == bool(scores) == (extent.share > 0)
    assert scores == sorted(scores, reverse=True)
    assert len(scores) <= 24
    assert not marked or scores[0] == max(found.probabilities)
    assert extent.circles_os == (len(marked) == 12)
    assert all(QUADRANT_HOURS[name] & marked for name in extent.quadrants)
    assert marked <= set().union(*(QUADRANT_HOURS[name] for name in extent.quadrants))


@pytest.mark.parametrize(
    ("rotation_deg", "mirrored", "hour", "quadrant"),
    [
        (0, False, 2, "12-3"),
        (0, True, 10, "9-12"),
        (90, False, 11, "9-12"),
        (90, True, 1, "12-3"),
        (-90, False, 5, "3-6"),
        (180, True, 4, "3-6"),
        (-150, True, 5, "3-6"),
        (210, False, 7, "6-9"),
    ],
)
def test_quadrants_turn_with_the_dial(rotation_deg, mirrored, hour, quadrant):
    found = read(map_of(spot(0.76, 0.35, 0.06)), Dial((0.5, 0.5), rotation_deg, mirrored))

    assert (biopsy_hours(found.probabilities, 0.5), found.extent.quadrants) == ([hour], [quadrant])
    assert found.lesions[0].box == pytest.approx((0.6, 0.3425, 0.66, 0.4325), abs=0.005)


def test_a_clear_lesion_takes_in_its_rim_and_the_rim_alone_is_none():
    rim = np.where(spot(0.7, 0.5, 0.15) > 0, -1, -5)
    with_core = np.maximum(rim, spot(0.7, 0.5, 0.07) * 2 - 4)

    alone, both = (
        read(map_of(with_peak_added(np.float32(one), map_of(one).cervix)), Dial())
        for one in (rim, with_core)
    )

    assert alone.lesions == []
    assert both.extent.share == pytest.approx(0.15**2 / 0.48**2, abs=0.02)


def test_a_ring_circles_the_os_as_one_lesion():
    found = read(map_of(spot(0.5, 0.5, 0.3) - spot(0.5, 0.5, 0.1) - 3), Dial())

    assert (len(found.lesions), found.extent.circles_os) == (1, True)
    assert found.extent.quadrants == list(QUADRANT_HOURS)
    assert found.extent.share == pytest.approx((0.3**2 - 0.1**2) / 0.48**2, abs=0.01)


def test_a_picture_from_closer_is_laid_os_on_os_and_size_for_size():
    key = map_of(spot(0.7, 0.4))
    # This crop is twice as large, and wider than its cervix, which lies to the left in it.
    closer = replace(
        key,
        box=Box(100, 0, 1000, 600),
        cervix=np.hypot(1.5 * X - 0.5, Y - 0.5) < 0.48,
        logits=np.float32(np.where(np.hypot(1.5 * X - 0.7, Y - 0.4) < 0.05, 3, -3)),
        os=np.array([400.0, 300.0]),
    )

    moved, lesion = closer.laid_over(key, closer.logits) > 0, key.logits > 0

    assert (moved & lesion).sum() / (moved | lesion).sum() > 0.85


def test_a_picture_with_a_misplaced_os_counts_only_where_it_overlaps():
    key = map_of(spot(0.8, 0.5))
    misplaced = replace(map_of(np.full((SIDE, SIDE), -3)), os=np.array([450.0, 200.0]))

    logits = combined(key, [misplaced]).logits

    assert np.isfinite(logits).all()
    assert logits[key.logits > 0] == pytest.approx(3)


@pytest.mark.parametrize(
    ("levels", "agree"),
    [
        ([0.9], [True]),
        ([0.55, 0.1], [True, True]),
        ([0.9, 0.1], [False, False]),
        ([0.65, 0.65, 0.02], [True, True, False]),
        ([0.9, 0.9, 0.1, 0.1], [False] * 4),
    ],
)
def test_the_pictures_that_most_others_contradict_disagree(levels, agree):
    assert agreements([[level] * 12 for level in levels], 0.5) == agree


def test_a_lesion_in_one_hour_of_one_picture_is_a_disagreement():
    clear = [0.1] * 12
    assert agreements([clear, [0.8, *clear[1:]], clear], 0.5) == [True, False, True]
