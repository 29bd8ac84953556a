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


def timed_film(path, pictures_by_time):
    with av.open(path, "w") as container:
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


@pytest.mark.parametrize(("next_s", "end_s"), [(2.2, 2.2), (2.4, 0.4), (60, 0.4)])
def test_a_frame_stands_until_the_next_but_not_across_a_hole(tmp_path, next_s, end_s):
    path = timed_film(tmp_path / "a.mkv", {0: POLYP, 0.2: 0 * POLYP, next_s: POLYP})
    reader = FrameReader(open_recording([path]), 5, lambda share: None)

    assert [until_s for _, until_s in reader.frames()][:2] == pytest.approx([0.2, end_s])
    assert spans(reader.unassessed.stretches) == [pytest.approx((0.2, end_s))]


def test_an_episode_does_not_span_a_hole(analyse, tmp_path):
    times_s = [start_s + step / 5 for start_s in (0, 30) for step in range(5)]
    path = timed_film(tmp_path / "a.mkv", dict.fromkeys(times_s, POLYP))
    result = analyse("colonoscopy", path).result

    assert spans(result.episodes) == [pytest.approx((0, 1)), pytest.approx((30, 31))]
    assert "stills_as_sequence" not in codes(result)
