import cv2
import numpy as np
import pytest

from scopewise_training.tasks.colposcopy.fills import filled

HEIGHT, WIDTH = 300, 400


def strokes(*lines):
    picture = np.zeros((HEIGHT, WIDTH), np.uint8)
    return cv2.polylines(picture, [np.int32(line) for line in lines], False, 1, 2).astype(bool)


def area(*corners):
    return cv2.fillPoly(np.zeros((HEIGHT, WIDTH), np.uint8), [np.int32(corners)], 1).astype(bool)


def overlap(found, expected):
    return (found & expected).sum() / (found | expected).sum()


def arc(first, last):
    return cv2.ellipse2Poly((200, 150), (100, 100), 0, first, last, 5).tolist()


def test_a_closed_loop_is_filled():
    assert overlap(filled(strokes(arc(0, 360))), area(*arc(0, 360))) > 0.95


def test_a_concave_loop_keeps_its_bay():
    outer = [(80, 50), (80, 250), (320, 250), (320, 50)]
    corners = [*outer, (250, 50), (250, 180), (150, 180), (150, 50)]

    found = filled(strokes([*corners, corners[0]]))

    assert overlap(found, area(*corners)) > 0.93
    assert not found[50:170, 160:240].any()


def test_an_arc_is_closed_through_a_near_os_and_else_straight():
    stroke = arc(-50, 50)

    assert overlap(filled(strokes(stroke), (0.5, 0.5)), area(*stroke, (200, 150))) > 0.93
    for os in (None, (0.05, 0.5)):
        assert overlap(filled(strokes(stroke), os), area(*stroke)) > 0.8


def test_what_lies_between_two_strokes_that_leave_the_picture_is_filled():
    left, right = [(150, 0), (120, 150), (150, 299)], [(260, 299), (290, 150), (260, 0)]

    assert overlap(filled(strokes(left, right), (0.5, 0.5)), area(*left, *right)) > 0.95


def test_a_filled_area_stays_as_it_is():
    ring = area(*arc(0, 360)) & ~area((180, 130), (220, 130), (220, 170), (180, 170))

    assert np.array_equal(filled(ring), ring)


@pytest.mark.parametrize("shape", [(HEIGHT, WIDTH), (1, 1), (2, 3), (1, 900)])
@pytest.mark.parametrize("marked", [False, True])
def test_a_blank_or_full_mask_of_any_size_stays_so(shape, marked):
    assert np.array_equal(filled(np.full(shape, marked), (0.5, 0.5)), np.full(shape, marked))
