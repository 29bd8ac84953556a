import contextlib
import os
import struct

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scopewise_media import limits
from scopewise_media.recording import open_recording
from scopewise_schemas.errors import InputError, LimitError
from tests.media.recordings import image_bytes, mux_silence, read, scene, write_video


def refusal(*paths):
    with pytest.raises(InputError) as caught:
        open_recording(paths)
    message = str(caught.value)
    assert "\n" not in message
    assert not any(path.name in message for path in paths)
    return message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"Export failed.\n", "not a video or a picture"),
        (b"PK\x03\x04" + bytes(99), "archive"),
        (b"\0\0\0\x18ftypheic" + bytes(99), "damaged"),
        (b"GIF89a" + bytes(99), "GIF is not read"),
        (b"YUV4MPEG2 W2 H2 F25:1 C444\nFRAME\n" + bytes(12), "supported format"),
        (b"\x89PNG\r\n\x1a\n", "damaged"),
        (bytes(128) + b"DICM", "DICOM"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_cause_and_not_the_file(tmp_path, content, cause):
    (tmp_path / "patient-4711.mp4").write_bytes(content)
    assert cause in refusal(tmp_path / "patient-4711.mp4")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.mp4", "ffconcat version 1.0\nfile real.ts\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.ts\n#EXT-X-ENDLIST\n"),
    ],
)
def test_a_playlist_does_not_lead_to_another_file(tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "real.ts", ticks=range(25))
    (tmp_path / name).write_text(text)
    with av.open(name) as unconfined:
        assert unconfined.streams.video
    assert "playlist" in refusal(tmp_path / name)


def test_a_recording_that_was_not_closed(tmp_path):
    path = write_video(tmp_path / "open.mp4", ticks=range(25))
    path.write_bytes(path.read_bytes().rpartition(b"moov")[0][:-4])
    assert "not closed properly" in refusal(path)


def test_sound_alone(tmp_path):
    with av.open(tmp_path / "sound.mp4", "w") as container:
        mux_silence(container.add_stream("aac", 8000, layout="mono"), 1)
    assert "sound but no video" in refusal(tmp_path / "sound.mp4")


def test_an_unknown_codec(tmp_path):
    path = write_video(tmp_path / "odd.avi", "mpeg4", ticks=range(3))
    path.write_bytes(path.read_bytes().replace(b"FMP4", b"QQQQ"))
    assert "codec is not supported" in refusal(path)


def test_an_index_with_no_frames_behind_it(tmp_path):
    path = write_video(tmp_path / "a.mp4", muxer={"movflags": "faststart"})
    path.write_bytes(b"".join(path.read_bytes().partition(b"mdat")[:2]) + bytes(20))
    with pytest.raises(InputError, match="no frame that can be decoded"):
        read(path)


def test_files_that_are_no_one_recording(tmp_path):
    video, still = write_video(tmp_path / "v.mp4", ticks=range(3)), tmp_path / "s.png"
    still.write_bytes(image_bytes(scene(), "PNG"))
    assert "File 2 is a video" in refusal(still, video)
    assert "File 1 is a video" in refusal(video, video, still)
    assert "File 2: The file does not exist" in refusal(still, tmp_path / "gone.png")
    assert "no file" in refusal()


def test_the_limits_lie_above_what_clinics_bring(tmp_path):
    def draw(_):
        return np.zeros((2160, 4096, 3), np.uint8)

    path = write_video(
        tmp_path / "a.mov", "mjpeg", ticks=[0, 8 * 3600], rate=1, draw=draw, pix_fmt="yuvj420p"
    )
    os.truncate(path, 51 * 10**9)
    assert open_recording([path]).expected_duration_s > 8 * 3600


def test_too_many_bytes_or_files(tmp_path):
    path = write_video(tmp_path / "a.mp4", ticks=range(3))
    os.truncate(path, limits.MAX_BYTES + 1)
    with pytest.raises(LimitError, match="100 GB"):
        open_recording([path])
    with pytest.raises(LimitError, match="more files"):
        open_recording([path] * (limits.MAX_STILLS + 1))


def write_long(path, **form):
    return write_video(path, ticks=range(0, 13 * 3600, 600), rate=1, options={"bf": "0"}, **form)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_too_long_by_the_header(tmp_path, name):
    with pytest.raises(LimitError, match="12 hours"):
        open_recording([write_long(tmp_path / name)])


def test_a_transport_stream_that_is_too_long(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DURATION_S", 3)
    with pytest.raises(LimitError, match="lasts longer"):
        open_recording([write_video(tmp_path / "a.ts")])


def test_too_long_with_no_duration_in_the_header(tmp_path):
    recording = open_recording([write_long(tmp_path / "a.mkv", muxer={"live": "1"})])
    with pytest.raises(LimitError, match="12 hours"):
        list(recording.frames(1 / 7200))


@pytest.fixture(scope="module")
def huge(tmp_path_factory):
    frame = av.VideoFrame.from_ndarray(np.zeros((4608 * 3 // 2, 4608), np.uint8), "yuv420p")
    folder, fast = tmp_path_factory.mktemp("huge"), {"preset": "ultrafast"}
    return {
        name: write_video(folder / name, ticks=[25], draw=lambda _: frame, options=fast)
        for name in ("a.mp4", "a.ts")
    }


def test_too_many_pixels_whatever_the_header_says(tmp_path, huge):
    lying = tmp_path / "lying.mp4"
    sizes = struct.pack(">HH", 4608, 4608), struct.pack(">HH", 160, 120)
    lying.write_bytes(huge["a.mp4"].read_bytes().replace(*sizes))
    for path in (*huge.values(), lying):
        with pytest.raises(LimitError, match="million pixels"):
            open_recording([path])


def test_too_many_pixels_midway(tmp_path, huge):
    path = write_video(tmp_path / "a.ts", ticks=range(25))
    path.write_bytes(path.read_bytes() + huge["a.ts"].read_bytes())
    recording = open_recording([path])
    with pytest.raises(LimitError, match="million pixels"):
        list(recording.frames(1))


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "ts", "flv", "asf"])
def test_any_changed_bytes_end_in_frames_or_a_refusal_and_in_silence(tmp_path, capfd, suffix):
    whole = write_video(tmp_path / f"a.{suffix}", ticks=range(8)).read_bytes()
    capfd.readouterr()

    @given(st.integers(-800, 800), st.binary(min_size=1, max_size=16), st.integers(0, len(whole)))
    def check(place, junk, cut):
        data = bytearray(whole)
        data[place : place + len(junk)] = junk
        (tmp_path / "changed").write_bytes(data[: len(data) - cut])
        with contextlib.suppress(InputError):
            frames, recording = read(tmp_path / "changed")
            assert recording.input.frames_read == len(frames) > 0

    check()
    assert capfd.readouterr() == ("", "")
