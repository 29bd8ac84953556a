import math
from fractions import Fraction

import av
import numpy as np
import pytest
from av.stream import Disposition
from hypothesis import given
from hypothesis import strategies as st

from scopewise_media.decoding.sampling import FrameSampler, LazyFrame
from scopewise_media.frame import resize
from scopewise_schemas.errors import InputError
from tests.media.recordings import add_video, mux_video, number_of, read, scene, shows, write_video

FRAGMENTED = {"movflags": "frag_keyframe+empty_moov"}
LATE_FRAGMENTS = {
    "movflags": "frag_keyframe+empty_moov+frag_discont",
    "avoid_negative_ts": "disabled",
    "use_editlist": "0",
}
FORMS = {
    "plain.mp4": {},
    "late.mp4": {"start": 130},
    "fragmented.mp4": {"muxer": FRAGMENTED},
    "late_fragments.mp4": {"muxer": LATE_FRAGMENTS, "start": 25 * 90_000},
    "longer_sound.mp4": {"sound_s": 7},
    "longer_sound.mkv": {"sound_s": 7},
    "longer_sound.flv": {"sound_s": 7},
    "late.mkv": {"start": 25 * 90_000},
    "live.webm": {"codec": "libvpx-vp9", "muxer": {"live": "1"}},
    "ten_bits.mov": {"codec": "libx265", "pix_fmt": "yuv420p10le"},
    "b_frames.avi": {},
    "mpeg4.avi": {"codec": "mpeg4"},
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj422p"},
    "windows.wmv": {"codec": "wmv2"},
    "late.mpg": {"codec": "mpeg2video", "start": 2385},
    "broadcast.mxf": {"codec": "mpeg2video"},
    "clock_wraps.ts": {"start": 2**33 // 3600 - 50},
    "stuffed.ts": {"muxer": {"muxrate": "2000000"}},
    "camcorder.m2ts": {},
    "bare.h264": {},
    "bare.hevc": {"codec": "libx265"},
    "bare.m2v": {"codec": "mpeg2video"},
}


def timed_numbers(frames):
    return [(pytest.approx(frame.time_s), number_of(frame)) for frame in frames]


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_frames_under_any_name(tmp_path, name):
    path = write_video(tmp_path / name, **FORMS[name]).rename(tmp_path / "vidéo 1.jpg")
    frames, recording = read(path)
    assert timed_numbers(frames) == [(0, 0), (1, 25), (2, 50), (3, 75)]
    assert shows(frames[1], scene(25))
    assert recording.input.model_dump() == {
        "duration_s": 4,
        "frames_read": 4,
        "partial": False,
        "decoder": "software",
    }
    assert recording.warnings == []
    assert not recording.is_stills


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi"])
@pytest.mark.parametrize("rate", [5, 30, Fraction(30000, 1001)], ids=str)
def test_at_the_files_own_rate_every_frame_comes_once(tmp_path, suffix, rate):
    frames, _ = read(write_video(tmp_path / f"a.{suffix}", ticks=range(20), rate=rate), fps=rate)
    assert [number_of(frame) for frame in frames] == list(range(20))
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(20) / rate, abs=0.001)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.flv", "a.ts", "stuffed.ts"])
def test_a_held_frame_is_neither_repeated_nor_damage(tmp_path, name):
    ticks = [*range(30), *range(105, 130, 4)]
    frames, recording = read(write_video(tmp_path / name, ticks=ticks, **FORMS.get(name, {})))
    assert timed_numbers(frames) == [(0, 0), (1, 25), (4.2, 105), (5, 125)]
    assert not recording.input.partial


def test_frames_that_an_edit_list_hides_are_left_out(tmp_path):
    frames, recording = read(write_video(tmp_path / "a.mp4", start=-15))
    assert timed_numbers(frames) == [(0, 15), (1, 40), (2, 65), (3, 90)]
    assert recording.expected_duration_s == recording.input.duration_s == 3.4


@pytest.mark.parametrize("second_start", [0, 150, 25 * 500, 25 * 80_000])
def test_joined_transport_streams_run_on_whatever_their_clocks(tmp_path, second_start):
    first = write_video(tmp_path / "1.ts", ticks=range(50), start=100)
    second = write_video(tmp_path / "2.ts", ticks=range(50, 100), start=second_start - 50)
    first.write_bytes(first.read_bytes() + second.read_bytes())
    frames, recording = read(first)
    assert timed_numbers(frames) == [(0, 0), (1, 25), (2, 50), (3, 75)]
    assert not recording.input.partial


@pytest.mark.parametrize(
    ("name", "codec", "count", "size", "disposition"),
    [
        ("cover.mp4", "mjpeg", 1, (640, 480), Disposition.attached_pic),
        ("poster.mkv", "mjpeg", 1, (1920, 1080), Disposition.default),
        ("preview.mov", "libx264", 50, (64, 48), Disposition.default),
        ("preview.ts", "libx264", 50, (64, 48), Disposition.default),
    ],
)
def test_the_real_video_is_found_behind_another(tmp_path, name, codec, count, size, disposition):
    with av.open(tmp_path / name, "w") as container:
        decoy = add_video(container, codec, pix_fmt="yuvj420p")
        decoy.disposition = disposition
        real = add_video(container, "libx264")
        real.width, real.height = 160, 120
        mux_video(decoy, range(count), lambda _: resize(scene(999), *size))
        mux_video(real, range(50))
    assert timed_numbers(read(tmp_path / name)[0]) == [(0, 0), (1, 25)]


def test_a_recording_can_be_read_again_and_reports_the_last_whole_pass(tmp_path):
    _, recording = read(write_video(tmp_path / "a.mp4"))
    assert [number_of(frame) for frame in recording.frames(0.5)] == [0, 50]
    next(recording.frames(5))
    assert recording.input.frames_read == 2


@pytest.mark.parametrize("fps", [0, -1, math.nan, math.inf])
def test_an_impossible_rate_is_refused(tmp_path, fps):
    with pytest.raises(InputError, match="not a positive number"):
        read(write_video(tmp_path / "a.mp4", ticks=range(2)), fps=fps)


class CountingSource:
    duration_s, tick_s, assumed_fps = None, 0, None

    def __init__(self, times):
        self.times, self.loaded = times, 0

    def lazy_frames(self, slot_of):
        return (LazyFrame(float(time), float(time), self.load) for time in self.times)

    def load(self, least_side):
        self.loaded += 1


@given(
    ticks=st.lists(st.integers(0, 300), unique=True).map(sorted),
    first=st.integers(0, 900_000),
    rate=st.sampled_from([24, 25, 60, Fraction(30000, 1001)]),
    fps=st.fractions(Fraction(1, 10), 60, max_denominator=10),
)
def test_slots_agree_with_exact_arithmetic_and_only_samples_are_converted(ticks, first, rate, fps):
    times = [Fraction(first + tick) / rate for tick in ticks]
    firsts = {math.floor(time * fps): float(time) for time in reversed(times)}
    source = CountingSource(times)
    sampled = [sample.time_s for sample in FrameSampler(source, float(fps))]
    assert sampled == pytest.approx(sorted(firsts.values()), abs=1e-6)
    assert source.loaded == len(firsts)
