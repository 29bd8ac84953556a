import os
from fractions import Fraction

import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from scopewise_media import limits
from scopewise_media.recording import open_recording
from scopewise_schemas.errors import InputError, LimitError
from tests.media.recordings import dicom, number_of, read, save, write_video

INDEX_FIRST = {"movflags": "faststart"}


def write_parts(folder, suffix, ends, **form):
    """Each part's clock starts afresh, and the names run against the order."""
    return [
        write_video(folder / f"{999 - end}.{suffix}", ticks=range(start, end), start=-start, **form)
        for start, end in zip([0, *ends], ends, strict=False)
    ]


@pytest.mark.parametrize(
    ("suffix", "rate"),
    [("mp4", 25), ("mp4", Fraction(30000, 1001)), ("mkv", 30), ("ts", 25), ("avi", 25)],
    ids=str,
)
def test_parts_give_the_frames_and_times_of_the_whole(tmp_path, suffix, rate):
    expected, whole = read(write_video(tmp_path / f"whole.{suffix}", rate=rate), fps=2)
    frames, recording = read(*write_parts(tmp_path, suffix, [37, 61, 100], rate=rate), fps=2)
    assert [number_of(frame) for frame in frames] == [number_of(frame) for frame in expected]
    assert [frame.time_s for frame in frames] == pytest.approx(
        [frame.time_s for frame in expected], abs=0.002
    )
    assert recording.input.duration_s == pytest.approx(whole.input.duration_s, abs=0.002)
    assert recording.expected_duration_s == pytest.approx(100 / rate, abs=0.002)
    assert (recording.is_stills, recording.input.partial, recording.warnings) == (False, False, [])


@pytest.mark.parametrize(("cut", "missing_to"), [(0, "2.00"), (1, "4.00")])
def test_a_part_that_is_cut_short_keeps_its_stated_time(tmp_path, cut, missing_to):
    parts = write_parts(tmp_path, "mp4", [50, 100], muxer=INDEX_FIRST)
    os.truncate(parts[cut], parts[cut].stat().st_size * 2 // 5)
    frames, recording = read(*parts)
    assert [(frame.time_s, number_of(frame)) for frame in frames] == [
        (second, 25 * second) for second in range(4) if second != 2 * cut + 1
    ]
    assert f" s to {missing_to} s." in recording.warnings[0].message


def test_a_part_without_a_frame_is_missing_whole(tmp_path):
    parts = write_parts(tmp_path, "mp4", [25, 75, 100], muxer=INDEX_FIRST)
    parts[1].write_bytes(b"".join(parts[1].read_bytes().partition(b"mdat")[:2]) + bytes(20))
    frames, recording = read(*parts)
    assert [(frame.time_s, number_of(frame)) for frame in frames] == [(0, 0), (3, 75)]
    assert "Missing: from 1.00 s to 3.00 s." in recording.warnings[0].message


def test_the_limit_of_duration_covers_all_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DURATION_S", 3)
    with pytest.raises(LimitError, match="lasts longer"):
        open_recording(write_parts(tmp_path, "mp4", [50, 100]))


def test_two_patients_dicom_videos_are_not_joined(tmp_path):
    video = encapsulate([write_video(tmp_path / "a.mp4", ticks=range(25)).read_bytes()])
    one, other = (
        save(dicom(video, uid.MPEG4HP41, PatientID=name), tmp_path / name) for name in "AB"
    )
    assert open_recording([one, one]).expected_duration_s == 2
    with pytest.raises(InputError, match="different patients"):
        open_recording([one, other])
