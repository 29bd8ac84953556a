"""NVDEC is tried when asked for, and software takes over wherever it fails.

These tests need no GPU: where one has to succeed, FFmpeg's software decoder stands in for it.
"""

from itertools import islice

import av
import numpy as np
import pytest
from av.video.reformatter import VideoReformatter

from scopewise_media.decoding import nvdec
from scopewise_media.decoding.conversion import video_to_rgb
from scopewise_media.decoding.resources import DecodingResources
from scopewise_media.decoding.sampling import FrameLoss
from scopewise_media.decoding.video import VideoFile
from scopewise_media.recording import open_recording
from tests.media.recordings import number_of, scene, write_video


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("nvdec") / "a.mkv")


def read(path, use_nvdec):
    recording = open_recording([path])
    recording.decode_with(DecodingResources(use_nvdec=use_nvdec))
    frames = [(frame.time_s, number_of(frame)) for frame in recording.frames(5)]
    return (frames, recording.input.duration_s, recording.warnings), recording.input.decoder


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(nvdec, "hwdevices_available", lambda: ["cuda"])
    opened = VideoFile._open
    monkeypatch.setattr(VideoFile, "_open", lambda self, hwaccel=None: opened(self))


def test_a_missing_device_leaves_it_to_software(video, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert read(video, True) == (read(video, False)[0], "software")


def test_the_codec_and_the_build_must_allow_it(monkeypatch):
    monkeypatch.setattr(nvdec, "hwdevices_available", lambda: ["cuda"])
    assert not nvdec.accelerator("h264").allow_software_fallback
    assert nvdec.accelerator("wmv2") is None
    monkeypatch.setattr(nvdec, "hwdevices_available", list)
    assert nvdec.accelerator("h264") is None


@pytest.mark.usefixtures("stand_in")
def test_the_result_names_the_decoder_that_ran(video):
    expected, decoder = read(video, False)
    assert decoder == "software"
    assert read(video, True) == (expected, "nvdec")


@pytest.mark.usefixtures("stand_in")
@pytest.mark.parametrize("failure", [FrameLoss(), av.error.MemoryError(12, "The GPU is full")])
def test_a_failing_gpu_loses_no_frame_and_is_no_damage(video, monkeypatch, failure):
    def failing(self, slot_of, hwaccel=None):
        yield from islice(frames(self, slot_of, hwaccel), 30 if hwaccel else None)
        if hwaccel and isinstance(failure, Exception):
            raise failure
        yield from [failure] * bool(hwaccel)

    frames = VideoFile._frames
    monkeypatch.setattr(VideoFile, "_frames", failing)
    assert read(video, True) == (read(video, False)[0], "nvdec+software")


@pytest.mark.usefixtures("stand_in")
@pytest.mark.parametrize("end", [0.6, 1])
def test_damage_is_reported_as_software_finds_it(tmp_path, video, end):
    data = video.read_bytes()
    (path := tmp_path / "a.mkv").write_bytes(
        (data[: int(0.4 * len(data))].ljust(int(end * len(data)), b"\0"))
        + data[int(end * len(data)) :]
    )
    expected, _ = read(path, False)
    assert expected[2]
    assert read(path, True)[0] == expected


def test_the_gpu_s_layout_of_pixels_gives_the_same_picture():
    planar = av.VideoFrame.from_ndarray(scene()).reformat(format="yuv420p")
    pictures = (
        video_to_rgb(f, VideoReformatter(), 60) for f in (planar, planar.reformat(format="nv12"))
    )
    assert np.array_equal(*pictures)
