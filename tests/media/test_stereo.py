import numpy as np
import pytest

from scopewise_media.frame import resize
from scopewise_media.recording import open_recording
from tests.media.recordings import HEIGHT, WIDTH, difference, scene, write_video

SIDE_BY_SIDE = {"options": {"x264-params": "frame-packing=3"}}
TOP_AND_BOTTOM = {"options": {"x264-params": "frame-packing=4"}}
RIGHT_FIRST = {"set_up": lambda stream: stream.metadata.update(stereo_mode="right_left")}


def eyes(tick):
    return [scene(tick), scene(999)[::-1]]


def side_by_side(tick):
    return np.hstack(eyes(tick))


@pytest.mark.parametrize(
    ("name", "flag", "draw"),
    [
        ("a.mp4", SIDE_BY_SIDE, side_by_side),
        ("a.ts", SIDE_BY_SIDE, lambda tick: resize(side_by_side(tick), WIDTH, HEIGHT)),
        ("a.mp4", TOP_AND_BOTTOM, lambda tick: np.vstack(eyes(tick))),
        ("a.mp4", TOP_AND_BOTTOM, lambda tick: np.vstack(eyes(tick)).repeat(2, axis=1)),
        ("a.mkv", RIGHT_FIRST, lambda tick: np.hstack(eyes(tick)[::-1])),
    ],
    ids=["side by side", "squeezed", "top and bottom", "flattened", "right first"],
)
def test_3d_video_gives_its_left_eye_in_its_true_shape(tmp_path, name, flag, draw):
    recording = open_recording([write_video(tmp_path / name, ticks=range(40), draw=draw, **flag)])
    pictures = [picture for _, picture in recording.pictures(2)]
    for tick, picture in zip((0, 13, 25, 38), pictures, strict=True):
        assert difference(picture, scene(tick)) < 5
    assert [warning.code for warning in recording.warnings] == ["stereo_video"]


def test_a_recorder_that_goes_back_to_flat_video_is_followed(tmp_path):
    stereo = {"draw": side_by_side, **SIDE_BY_SIDE}
    path = write_video(tmp_path / "a.ts", ticks=range(25), start=100, **stereo)
    flat = write_video(tmp_path / "b.ts", ticks=range(25, 50), start=100)
    path.write_bytes(path.read_bytes() + flat.read_bytes())
    (_, first), (_, second) = open_recording([path]).pictures(1)
    assert max(difference(first, scene(0)), difference(second, scene(25))) < 5
