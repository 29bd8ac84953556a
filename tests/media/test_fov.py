import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scopewise_media.fov import LASTING_S, FovCropper
from scopewise_media.frame import Box
from scopewise_media.viewfinder import Viewfinder
from tests.media import scenes
from tests.media.scenes import FIELD, WIDTH, flat, framed, gap, scaled, tissue, with_panel

SMALLER = Box(310, 60, 550, 300)


def lit():
    return with_panel(framed(shape="octagon"))


def half_lit():
    fading = scaled(tissue(), np.linspace(-0.6, 1.4, WIDTH).clip(0, 1)[:, None])
    return with_panel(framed(fading, "octagon"))


def boxes(pictures, fps=1):
    cropper = FovCropper()
    return [cropper.crop(picture, index / fps).box for index, picture in enumerate(pictures)]


def test_the_first_frame_is_cropped():
    frame = FovCropper().crop(lit(), 3.5)
    assert (frame.time_s, frame.fault) == (3.5, None)
    assert gap(frame.box, FIELD) <= 4
    assert np.array_equal(frame.picture, frame.box.crop(lit()))


def test_the_crop_holds_through_a_long_dark_stretch():
    assert FovCropper().crop(half_lit(), 0).fault is None
    assert len(set(boxes([lit()] + [half_lit()] * 3 * LASTING_S + [lit()]))) == 1


def test_the_crop_ignores_jitter():
    assert len(set(boxes(np.roll(lit(), shift, axis=1) for shift in (0, 2, -3, 4, -1)))) == 1


def test_the_crop_grows_as_soon_as_more_lights_up():
    dark, bright = boxes([half_lit(), lit()])
    assert dark.left > FIELD.left + 50
    assert gap(bright, FIELD) <= 4


@pytest.mark.parametrize("picture", [flat(0), scenes.snow(3), scenes.menu(90), scenes.room()])
def test_unusable_frames_change_nothing(picture):
    cropper = FovCropper()
    assert cropper.crop(picture, 0).fault
    assert cropper == FovCropper()
    box = cropper.crop(lit(), 1).box
    before = cropper.state
    for time_s in (2, 30, 60, 90):
        frame = cropper.crop(picture, time_s)
        assert frame.fault
        assert frame.box == box
    assert cropper.state == before


def test_without_adapt_the_crop_stays():
    cropper = FovCropper()
    assert gap(cropper.crop(lit(), 0, adapt=False).box, FIELD) <= 4
    assert cropper == FovCropper()
    box = cropper.crop(framed(box=SMALLER), 0).box
    before = cropper.state
    assert cropper.crop(lit(), 0.5, adapt=False).box == box
    assert cropper.state == before


@pytest.mark.parametrize("fps", [1, 3])
@pytest.mark.parametrize("box", [SMALLER, Box(20, 60, 260, 300)])
def test_a_lasting_change_of_layout_is_followed(box, fps):
    seen = boxes([framed()] + [framed(box=box)] * (LASTING_S + 2) * fps, fps)
    assert seen[(LASTING_S - 1) * fps].right == seen[0].right
    assert gap(seen[-1], box) <= 4


def test_a_passing_change_is_not():
    pictures = ([framed()] + [framed(box=SMALLER)] * (LASTING_S - 2)) * 3
    assert len(set(boxes(pictures))) == 1


def test_the_crop_is_carried_over_to_a_new_resolution():
    first, second = boxes([lit(), cv2.resize(half_lit(), None, fx=2, fy=2)])
    assert second == tuple(2 * side for side in first)


def test_a_new_aspect_ratio_starts_afresh():
    assert boxes([lit(), tissue(400, 300)])[1] == (0, 0, 400, 300)


def test_a_cropper_resumes_from_its_state():
    cropper = FovCropper()
    box = cropper.crop(lit(), 0).box
    assert FovCropper(cropper.state).crop(half_lit(), 1).box == box


def test_the_released_names_crop_and_resume():
    first, second = Viewfinder(), Viewfinder()
    box = first.look(lit(), 0).box
    second.framing = first.framing
    assert second.look(half_lit(), 1).box == box
    assert Viewfinder(framing=first.framing).look(half_lit(), 1).box == box
    assert Viewfinder().look(half_lit(), 1).box != box


SIZES = st.sampled_from([1, 2, 9, 50, 257, 2000])


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.tuples(SIZES, SIZES), min_size=1, max_size=3))
def test_any_size_of_picture_gives_a_box_inside_it(sizes):
    cropper = FovCropper()
    for time_s, (width, height) in enumerate(sizes):
        box = cropper.crop(cv2.resize(lit(), (width, height)), time_s).box
        assert 0 <= box.left < box.right <= width
        assert 0 <= box.top < box.bottom <= height
