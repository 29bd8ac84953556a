import pytest
from PIL import Image

from scopewise_media.frame import resize
from tests.media.recordings import image_bytes, number_of, read, scene, shows


def frames_of(count):
    return [image_bytes(scene(number), "JPEG", quality=90) for number in range(count)]


def as_served_over_http(frame):
    return b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (
        len(frame),
        frame,
    )


def with_thumbnail(frame):
    exif = b"Exif\0\0" + image_bytes(scene()[::8, ::8], "JPEG")
    return frame[:2] + b"\xff\xe1" + (len(exif) + 2).to_bytes(2) + exif + frame[2:]


def with_a_recorders_bytes(frame):
    return frame + b"CH01"


def padded(frame):
    return frame + bytes(-len(frame) % 512)


@pytest.mark.parametrize(
    "wrap", [bytes, padded, with_a_recorders_bytes, with_thumbnail, as_served_over_http]
)
def test_jpeg_frames_end_to_end_are_a_video_at_an_assumed_rate(tmp_path, wrap):
    (tmp_path / "a.jpg").write_bytes(b"".join(map(wrap, frames_of(60))))
    frames, recording = read(tmp_path / "a.jpg")
    assert [(frame.time_s, number_of(frame)) for frame in frames] == [(0, 0), (1, 25), (2, 50)]
    assert shows(frames[1], scene(25))
    assert recording.input.model_dump() == {
        "duration_s": 2.4,
        "frames_read": 3,
        "partial": False,
        "decoder": "software",
    }
    assert [warning.code for warning in recording.warnings] == ["assumed_frame_rate"]


@pytest.mark.parametrize("wrap", [bytes, as_served_over_http])
def test_a_frame_that_is_cut_is_left_out(tmp_path, wrap):
    (tmp_path / "a").write_bytes(b"".join(map(wrap, frames_of(26)))[:-1500])
    frames, recording = read(tmp_path / "a")
    assert [number_of(frame) for frame in frames] == [0]
    assert recording.input.partial


@pytest.mark.parametrize(
    "trailer",
    [
        lambda: image_bytes(resize(scene(), 80, 60), "JPEG"),
        lambda: b"DualShot_1" + frames_of(1)[0],
        lambda: bytes(4096),
    ],
    ids=["preview", "named copy", "padding"],
)
def test_what_a_camera_appends_to_a_photograph_makes_no_video(tmp_path, trailer):
    (tmp_path / "a").write_bytes(frames_of(1)[0] + trailer())
    assert read(tmp_path / "a")[1].is_stills


def test_a_multi_picture_file_of_one_size_is_a_still(tmp_path):
    second = [Image.fromarray(scene(1))]
    (tmp_path / "a").write_bytes(image_bytes(scene(), "MPO", save_all=True, append_images=second))
    assert read(tmp_path / "a")[1].is_stills
