"""Frames that are not decoded, and pictures that are reduced, change nothing that is given."""

import av
import cv2
import numpy as np
import pytest
from av.video.reformatter import VideoReformatter

from scopewise_media.decoding import video
from scopewise_media.decoding.conversion import video_to_rgb
from scopewise_media.frame import resize
from scopewise_media.recording import open_recording
from scopewise_media.stills import decode_picture
from tests.media.recordings import difference, image_bytes, read, scene, write_video

B_FRAMES = {"bf": "3", "b_strategy": "0", "g": "50"}


@pytest.mark.parametrize("fps", [1, 3, 5, 25])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_sampled_frames_are_those_of_a_whole_decode(tmp_path, monkeypatch, name, fps):
    path = write_video(tmp_path / name, ticks=range(98), options=B_FRAMES)
    frames, recording = read(path, fps=fps)
    monkeypatch.setattr(video, "skip_unsampled", lambda codec, packets, share_a_slot: packets)
    expected, whole = read(path, fps=fps)

    assert [one.time_s for one in frames] == [one.time_s for one in expected]
    for frame, other in zip(frames, expected, strict=True):
        assert np.array_equal(frame.picture, other.picture)
    assert recording.input == whole.input


def test_frames_that_nothing_refers_to_are_not_decoded(tmp_path):
    path = write_video(tmp_path / "a.mp4", options=B_FRAMES)
    with av.open(path) as container:
        assert sum(1 for _ in container.decode(video=0)) == 100
    source = open_recording([path])._source
    assert 40 < len([*source.lazy_frames(int)]) < 70


def test_a_reduced_frame_still_leads_to_the_whole_one(tmp_path):
    def bordered(number):
        return np.pad(resize(scene(number), 480, 400), [(40, 40), (80, 80), (0, 0)])

    recording = open_recording([write_video(tmp_path / "a.mp4", ticks=range(30), draw=bordered)])
    for small, whole in zip([*recording.frames(1, 200)], recording.frames(1), strict=True):
        assert small.picture.shape[:2] == pytest.approx((200, 240), abs=4)
        restored = small.in_full()
        assert restored.box == pytest.approx(whole.box, abs=4)
        assert difference(resize(restored.picture, *small.picture.shape[1::-1]), small.picture) < 3


@pytest.mark.parametrize(("kind", "height"), [("JPEG", 270), ("PNG", 1080)])
def test_only_a_jpeg_frame_is_reduced_and_never_below_the_least_side(kind, height):
    file = image_bytes(resize(scene(), 1440, 1080), kind)
    assert decode_picture(file, 200).shape == (height, height * 4 // 3, 3)


@pytest.mark.parametrize("least_side", [360, 180])
@pytest.mark.parametrize("matrix", [1, 2, 6], ids=["BT.709", "untagged", "BT.601"])
@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuvj420p"])
def test_a_halved_frame_has_the_colours_of_the_whole_one(pix_fmt, matrix, least_side):
    frame = av.VideoFrame.from_ndarray(resize(scene(), 1280, 720)).reformat(format=pix_fmt)
    frame.colorspace = matrix
    halved, whole = (video_to_rgb(frame, VideoReformatter(), side) for side in (least_side, None))
    assert difference(halved, resize(whole, least_side * 16 // 9, least_side)) < 0.6


@pytest.mark.parametrize("size", [(196, 196), (224, 224), (640, 406), (1, 7)])
def test_a_frame_is_shrunk_as_opencv_would(size):
    crop = np.random.default_rng(0).integers(256, size=(540, 960, 3), dtype=np.uint8)[:537, 63:909]
    errors = resize(crop, *size).astype(int) - cv2.resize(crop, size, interpolation=cv2.INTER_AREA)
    assert np.abs(errors).max() <= 1
    assert np.mean(errors != 0) < 0.001
