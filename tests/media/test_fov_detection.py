import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scopewise_media.fov_detection import find_fov
from scopewise_media.frame import Box
from scopewise_media.phantoms import phantom
from scopewise_schemas.base import Task
from tests.media import scenes
from tests.media.scenes import FIELD, HEIGHT, WIDTH, framed, gap, scaled, tissue, with_panel

SHAPES = ["round", "octagon", "box"]
BORDERS = [(0, 0, 0), (16, 16, 16), (14, 0, 0), (20, 40, 110), (128, 128, 128), (255, 255, 255)]
WHOLE = Box(0, 0, WIDTH, HEIGHT)


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("shape", SHAPES)
def test_borders_and_panels_go(shape, border):
    picture = with_panel(framed(shape=shape, border=border))
    for saved in (picture, scenes.noisy(picture), scenes.after_h264(picture)):
        assert gap(find_fov(saved).box, FIELD) <= 4


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.sampled_from(SHAPES), st.integers(0, 280), st.integers(0, 60), st.integers(150, 300))
def test_the_field_is_found_wherever_it_lies(shape, left, top, side):
    box = Box(left, top, left + side, top + side)
    assert gap(find_fov(framed(shape=shape, box=box)).box, box) <= 4


@pytest.mark.parametrize("task", [Task.SURGERY, Task.COLONOSCOPY, Task.COLPOSCOPY])
@pytest.mark.parametrize("seed", range(3))
def test_a_phantom_is_cropped_to_all_that_is_lit(task, seed):
    recording = phantom(task, seed)
    for time_s in np.linspace(0, recording.duration_s, 5, endpoint=False):
        picture = recording.picture(time_s)
        left, top, width, height = cv2.boundingRect(picture.max(axis=2))
        assert gap(find_fov(picture).box, (left, top, left + width, top + height)) <= 3


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("content", ["flat", "picture"])
@pytest.mark.parametrize("overlap", [-10, 0, 20])
def test_an_inset_beside_the_field_goes(shape, content, overlap):
    picture = framed(shape=shape, border=(16, 16, 16))
    inset = picture[220 : FIELD.bottom, 100 : FIELD.left + overlap]
    inset[:] = (50, 190, 150) if content == "flat" else tissue(*inset.shape[1::-1])
    assert gap(find_fov(picture).box, FIELD) <= 4


@pytest.mark.parametrize("colour", [(20, 40, 110), (200, 200, 200), (40, 40, 40)])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_panel_of_another_colour_than_the_border_goes(shape, colour):
    picture = framed(shape=shape)
    picture[:, : FIELD.left] = colour
    assert gap(find_fov(with_panel(picture)).box, FIELD) <= 4


@pytest.mark.parametrize("border", [(0, 0, 0), (6, 0, 0), (14, 0, 0), (30, 30, 30)])
@pytest.mark.parametrize(("across", "down"), [(112, 0), (0, 60), (33, 17)])
@pytest.mark.parametrize("shape", SHAPES)
def test_added_bars_change_nothing(shape, border, across, down):
    picture = framed(shape=shape, border=border)
    barred = np.pad(picture, ((down, down), (across, across), (0, 0)))
    shifted = np.add(find_fov(picture).box, (across, down, across, down))
    assert gap(find_fov(barred).box, shifted) <= 4


def test_the_unlit_part_of_a_circle_stays():
    fading = scaled(tissue(), np.linspace(-0.4, 1.2, WIDTH).clip(0, 1)[:, None])
    assert gap(find_fov(framed(fading)).box, FIELD) <= 4


def test_glare_outside_a_circle_goes():
    picture = framed()
    glare = cv2.GaussianBlur(cv2.circle(0 * picture, (270, 180), 60, (30, 30, 30), -1), (0, 0), 15)
    assert gap(find_fov(np.maximum(picture, glare)).box, FIELD) <= 4


@pytest.mark.parametrize("shape", SHAPES)
def test_a_black_instrument_does_not_split_the_field(shape):
    picture = cv2.line(framed(shape=shape), (280, 0), (420, HEIGHT), (0, 0, 0), 40)
    assert gap(find_fov(picture).box, FIELD) <= 4


def test_a_photograph_with_dark_sides_stays_whole():
    off_centre = np.hypot(np.linspace(-1, 1, WIDTH), np.linspace(-0.6, 0.6, HEIGHT)[:, None])
    picture = scaled(tissue(), (2 - 2.1 * off_centre).clip(0, 1)[..., None])
    assert picture[:, :10].max() == 0
    assert find_fov(picture).box == WHOLE


@pytest.mark.parametrize("scale", [0.4, 6])
def test_the_size_of_the_picture_does_not_matter(scale):
    picture = cv2.resize(with_panel(framed()), None, fx=scale, fy=scale)
    assert gap(np.divide(find_fov(picture).box, scale), FIELD) <= 4


@pytest.mark.parametrize("colour", [(0, 0, 0), (10, 30, 100)])
def test_a_panel_goes_whose_text_runs_up_to_the_picture(colour):
    panel = scenes.written(scenes.flat(colour), ["PATIENT NAME 0123"] * 7, (8, 30), 0.8)
    picture = scenes.after_h264(np.hstack([panel[:, :200], tissue()]))
    assert gap(find_fov(picture).box, (200, 0, 200 + WIDTH, HEIGHT)) <= 4


def test_a_circle_is_not_completed_into_the_banner_that_cuts_it():
    picture = framed(border=(12, 0, 0))
    picture[:60] = 0
    picture = scenes.written(picture, ["Patient name"], (360, 40))
    assert gap(find_fov(picture).box, FIELD._replace(top=60)) <= 4
