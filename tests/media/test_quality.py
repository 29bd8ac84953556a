import cv2
import numpy as np
import pytest

from scopewise_media.fov import FovCropper
from scopewise_media.phantoms import phantom
from scopewise_media.quality import sharpness
from scopewise_schemas.base import Task
from tests.media import scenes
from tests.media.scenes import HEIGHT, WIDTH, flat, framed, noisy, scaled, tissue, with_panel


def blurred(picture, share):
    return cv2.GaussianBlur(picture, (0, 0), share * len(picture))


def mixed(picture, matrix):
    return cv2.transform(picture, np.float32(matrix))


def dyed(picture):
    pool = blurred(cv2.circle(np.zeros((HEIGHT, WIDTH)), (300, 200), 130, 1, -1), 0.03)
    return scaled(picture, 1 + pool[..., None] * (-0.7, 0.1, 0.3))


def fault_of(picture):
    return FovCropper().crop(picture, 0).fault


UNUSABLE = {
    "black": lambda: [flat(0), noisy(flat(12)), scaled(tissue(), 0.06)],
    "blank": lambda: [flat(255), flat(128), flat((0, 0, 200)), noisy(flat((200, 90, 90)))],
    "no_signal": lambda: [scenes.no_signal(colour) for colour in (0, 110, (0, 0, 200))],
    "colour_bars": lambda: [scenes.colour_bars()],
    "menu": lambda: [scenes.menu(colour) for colour in (0, 90, (20, 40, 140))],
    "noise": lambda: [scenes.snow(1), scenes.snow(3)],
    "out_of_body": lambda: [
        scenes.room(),
        scenes.drape((50, 110, 170)),
        scenes.drape((40, 130, 100)),
    ],
    "blurred": lambda: [blurred(tissue(), 0.03), noisy(blurred(tissue(), 0.08), 2)],
    "overexposed": lambda: [scaled(tissue(), 2.4)],
}
SETTINGS = {
    "alone": lambda picture: picture,
    "after H.264": scenes.after_h264,
    "in a circle": framed,
    "beside a panel": lambda picture: with_panel(framed(picture, "octagon", (16, 16, 16))),
}
LIGHTS = {
    "grey": lambda picture: mixed(picture, [(0.3, 0.59, 0.11)] * 3),
    "green filter": lambda picture: mixed(picture, [(0, 0.2, 0), (0, 1.1, 0), (0, 0.4, 0)]),
    "narrow band": lambda picture: mixed(picture, [(0.1, 0.6, 0), (0, 0, 1), (0, 0, 0.9)]),
    "iodine": lambda picture: scaled(picture, (0.45, 0.35, 0.1)),
    "blue dye": dyed,
    "smoke": lambda picture: cv2.addWeighted(picture, 0.4, flat(190), 0.6, 0),
    "dim": lambda picture: scaled(picture, 0.3),
}


@pytest.mark.parametrize("reason", UNUSABLE)
def test_each_kind_of_unusable_picture_gets_its_reason(reason):
    assert {fault_of(picture) for picture in UNUSABLE[reason]()} == {reason}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("reason", UNUSABLE)
def test_unusable_pictures_are_turned_away_in_any_setting(reason, setting):
    assert None not in [fault_of(SETTINGS[setting](picture)) for picture in UNUSABLE[reason]()]


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("light", LIGHTS)
def test_tissue_passes_under_any_light(light, setting):
    assert fault_of(SETTINGS[setting](LIGHTS[light](tissue()))) is None


@pytest.mark.parametrize("task", [Task.SURGERY, Task.COLONOSCOPY])
@pytest.mark.parametrize("seed", range(3))
def test_phantoms_pass(task, seed):
    recording = phantom(task, seed)
    times_s = np.linspace(0, recording.duration_s, 12, endpoint=False)
    assert {fault_of(recording.picture(time_s)) for time_s in times_s} == {None}


@pytest.mark.parametrize("size", [(256, 256), (3840, 2160)])
def test_blur_is_judged_against_the_size_of_the_picture(size):
    assert fault_of(tissue(*size)) is None
    assert fault_of(cv2.resize(blurred(tissue(), 0.03), size)) == "blurred"


def test_sharpness_falls_with_blur():
    values = [sharpness(blurred(tissue(), share)) for share in (0.001, 0.004, 0.01, 0.03)]
    assert np.all(np.diff(values) < 0)


def test_sharpness_ignores_brightness():
    assert sharpness(scaled(tissue(), 0.4)) == pytest.approx(sharpness(tissue()), rel=0.05)
