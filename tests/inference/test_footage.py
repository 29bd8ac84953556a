"""How long a frame stands for: in stills, and beside a hole in a video."""

from fractions import Fraction

import av
import pytest

from scopewise_inference.reader import FrameReader
from scopewise_media.phantoms import ColonoscopyPhantom, SurgeryPhantom
from scopewise_media.recording import open_recording
from scopewise_media.stills import encode_png

OPERATION, COLON = SurgeryPhantom(11), ColonoscopyPhantom(11)
POLYP = COLON.picture(COLON.episodes[0].start_s + 1)


def stills(folder, *pictures):
    paths = [folder / f"{position}.png" for position in range(len(pictures))]
    for path, picture in zip(paths, pictures, strict=True):
        path.write_bytes(encode_png(picture))
    return paths


def timed_film(path, pictures_by_time, **options):
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream("libx264", 5, {"crf": "18", "preset": "ultrafast"})
        stream.height, stream.width = POLYP.shape[:2]
        for time_s, picture in pictures_by_time.items():
            frame = av.VideoFrame.from_ndarray(picture)
            frame.pts, frame.time_base = round(5 * time_s), Fraction(1, 5)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def spans(stretches):
    return [(stretch.start_s, stretch.end_s) for stretch in stretches]


def stretches(listed):
    return [(stretch.start_s, stretch.end_s, stretch.reason) for stretch in listed]


def codes(result):
    return {warning.code for warning in result.warnings}


def test_stills_of_an_operation_last_a_second_each_and_are_called_a_sequence(analyse, tmp_path):
    first, second = OPERATION.picture(0), OPERATION.picture(1)
    result = analyse("surgery", *stills(tmp_path, first, 0 * first, second)).result

    assert spans(result.segments) == [(0, 1), (2, 3)]
    assert spans(result.not_assessed) == [(1, 2)]
    assert "stills_as_sequence" in codes(result)


@pytest.mark.parametrize("count", [1, 2])
def test_stills_of_a_polyp_are_an_episode_of_a_second_each(analyse, tmp_path, count):
    result = analyse("colonoscopy", *stills(tmp_path, *[POLYP] * count)).result

    assert spans(result.episodes) == [(0, count)]
    assert ("stills_as_sequence" in codes(result)) == (count > 1)


@pytest.mark.parametrize(
    ("next_s", "expected"),
    [
        (2.2, [(0.2, 2.2, "black")]),
        (2.4, [(0.2, 0.4, "black"), (0.4, 2.4, "no_frames")]),
        (60, [(0.2, 0.4, "black"), (0.4, 60, "no_frames")]),
    ],
)
def test_a_frame_stands_until_the_next_but_not_across_a_hole(tmp_path, next_s, expected):
    path = timed_film(tmp_path / "a.mkv", {0: POLYP, 0.2: 0 * POLYP, next_s: POLYP})
    reader = FrameReader(open_recording([path]), 5, lambda share: None)

    assert [until_s for _, until_s in reader.frames()][:2] == pytest.approx([0.2, expected[0][1]])
    assert stretches(reader.not_assessed()) == expected


def test_an_uploaded_operation_lists_a_gap_and_bridges_a_shorter_wait(analyse, tmp_path):
    times_s = (0, 1, 7, 8, 62, 63)
    path = timed_film(tmp_path / "a.mkv", dict.fromkeys(times_s, OPERATION.picture(0)))
    result = analyse("surgery", path).result

    assert stretches(result.not_assessed) == [(9, 62, "no_frames")]
    assert sum(end - start for start, end in spans(result.segments)) == pytest.approx(10.2)


@pytest.mark.parametrize("task", ["surgery", "colonoscopy", "colposcopy"])
def test_the_end_of_a_cut_file_is_missing_up_to_its_stated_length(analyse, tmp_path, task):
    pictures = {step / 5: COLON.picture(step / 5) for step in range(30)}
    path = timed_film(tmp_path / "a.mp4", pictures, movflags="faststart")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    result = analyse(task, path).result

    assert 0 < result.input.duration_s < 3
    assert stretches(result.not_assessed) == [(result.input.duration_s, 6, "cut_short")]
    assert result.length_s == 6


def test_an_episode_does_not_span_a_hole(analyse, tmp_path):
    times_s = [start_s + step / 5 for start_s in (0, 30) for step in range(5)]
    path = timed_film(tmp_path / "a.mkv", dict.fromkeys(times_s, POLYP))
    result = analyse("colonoscopy", path).result

    assert spans(result.episodes) == [pytest.approx((0, 1)), pytest.approx((30, 31))]
    assert stretches(result.not_assessed) == [(1, 30, "no_frames")]
    assert "stills_as_sequence" not in codes(result)
