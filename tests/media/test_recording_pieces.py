"""Decoding in pieces, side by side, gives exactly what one pass gives."""

import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from scopewise_media.decoding import parallel, piece_decoder, pieces
from scopewise_media.decoding.resources import DecodingResources
from scopewise_media.frame import resize
from scopewise_media.recording import open_recording
from scopewise_schemas.errors import InputError
from tests.media.recordings import dicom, save, scene, write_video

FRAMES = 150
B_FRAMES = {"bf": "3", "b_strategy": "0"}


def combed_later(number):
    picture = scene(number)
    if number >= 85:
        picture[::2] = np.roll(picture[::2], 40, axis=1) // 2
    return picture


def turned(stream):
    stream.set_display_rotation(90)
    stream.codec_context.sample_aspect_ratio = Fraction(4, 3)


DIVISIBLE = {
    "a.mp4": {"options": B_FRAMES, "muxer": {"movflags": "faststart"}},
    "no_b_frames.mkv": {"options": {"bf": "0"}},
    "a.ts": {"options": B_FRAMES, "start": 90_000},
    "open_gop_hevc.mkv": {"codec": "libx265"},
    "variable_rate.mp4": {"ticks": [n for n in range(2 * FRAMES) if n % 100 < 45 or n % 9 == 0]},
    "turned.mov": {"set_up": turned},
    "combed_later.mp4": {"options": B_FRAMES, "draw": combed_later},
}
INDIVISIBLE = {
    "open_gop.mp4": {"options": B_FRAMES | {"x264-params": "open-gop=1"}},
    "a.avi": {},
    "a.h264": {},
}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    return {
        name: write_video(folder / name, **{"ticks": range(FRAMES)} | form)
        for name, form in (DIVISIBLE | INDIVISIBLE).items()
    }


@pytest.fixture
def threads(monkeypatch):
    monkeypatch.setattr(pieces, "FIRST_PIECE_PACKETS", 20)
    monkeypatch.setattr(pieces, "LONGEST_PIECE_PACKETS", 20)
    with ThreadPoolExecutor(3) as pool:
        yield DecodingResources(3, pool.submit)


@pytest.fixture
def handovers(monkeypatch):
    """Lists the times that frames which were decoded ahead were taken into use."""
    made, agrees = [], parallel.ParallelDecoder._agrees

    def noting(*arguments):
        made.extend([True] * (answer := agrees(*arguments)))
        return answer

    monkeypatch.setattr(parallel.ParallelDecoder, "_agrees", noting)
    return made


def outcome(paths, fps, resources=None):
    try:
        recording = open_recording(paths)
        recording.decode_with(resources or DecodingResources())
        pictures = [(t, one.shape, zlib.crc32(one)) for t, one in recording.pictures(fps)]
    except InputError as error:
        return str(error)
    return pictures, recording.input, recording.warnings


@pytest.mark.parametrize("fps", [1, 3.3, 25])
@pytest.mark.parametrize("name", DIVISIBLE | INDIVISIBLE)
def test_whole_recordings(videos, threads, handovers, name, fps):
    assert outcome([videos[name]], fps, threads) == outcome([videos[name]], fps)
    assert len(handovers) >= 3 if name in DIVISIBLE else not handovers


def damaged(data, random):
    data = bytearray(data)
    for _ in range(random.integers(1, 4)):
        start, size = random.integers(len(data) // 8, len(data)), random.choice([1, 30, 3000])
        match random.integers(7):
            case 0:
                del data[start:]
            case 1:
                del data[start : start + size]
            case 2 | 3:
                data[start : start + size] = bytes(size)
            case _:
                data[start : start + size] = random.bytes(size)
    return data


@pytest.mark.parametrize("name", ["a.mp4", "no_b_frames.mkv", "a.ts", "combed_later.mp4"])
def test_damaged_recordings(tmp_path, videos, threads, handovers, name):
    partial = 0
    for seed in range(104, 114):
        (path := tmp_path / name).write_bytes(
            damaged(videos[name].read_bytes(), np.random.default_rng(seed))
        )
        expected = outcome([path], 2.5)
        assert outcome([path], 2.5, threads) == expected, seed
        partial += not isinstance(expected, str) and expected[1].partial
    assert partial >= 5
    assert len(handovers) >= 10


def test_a_new_clock_and_a_new_size(tmp_path, videos, threads, handovers):
    larger = write_video(tmp_path / "b.ts", draw=lambda n: resize(scene(n), 240, 180))
    (path := tmp_path / "all.ts").write_bytes(2 * videos["a.ts"].read_bytes() + larger.read_bytes())
    assert outcome([path], 2, threads) == outcome([path], 2)
    assert len(handovers) >= 8


def test_parts_and_dicom(tmp_path, videos, threads, handovers):
    fragments = encapsulate([videos["a.mp4"].read_bytes()], 5, has_bot=False)
    wrapped = save(dicom(fragments, uid.MPEG4HP41F, NumberOfFrames=FRAMES), tmp_path / "a.dcm")
    parts = [videos["variable_rate.mp4"], wrapped, videos["a.ts"]]
    assert outcome(parts, 0.7, threads) == outcome(parts, 0.7)
    assert len(handovers) >= 12


def test_no_piece_starts_without_the_parameter_sets_of_earlier_packets(videos):
    with av.open(videos["a.mp4"]) as container:
        codec = container.streams.video[0].codec_context
        packets = [packet for packet in container.demux() if packet.size]
        assert len([*pieces.cut_into_pieces(packets, codec)]) == 2
        packets[10] = av.Packet(b"\0\0\0\4\x68\xce\x38\x80" + bytes(packets[10]))
        assert len([*pieces.cut_into_pieces(packets, codec)]) == 1


def test_decoding_ahead_pauses_until_its_frames_are_taken(videos, threads, monkeypatch):
    jobs = []
    at_once = replace(threads, submit=lambda job: job(), before_step=lambda: jobs.append(True))
    monkeypatch.setattr(piece_decoder, "MOST_WAITING_BYTES", 1)
    recording = open_recording([videos["a.mp4"]])
    recording.decode_with(at_once)
    pictures = recording.pictures(25)

    for _ in range(15):
        next(pictures)

    assert len(jobs) == at_once.threads - 1
    assert len([*pictures]) == FRAMES - 15


def test_an_error_before_a_job_stops_all_decoding(videos, threads):
    def cancel():
        assert threading.current_thread() is not threading.main_thread()
        raise InterruptedError

    with pytest.raises(InterruptedError):
        outcome([videos["a.mp4"]], 1, replace(threads, before_step=cancel))


def test_jobs_do_nothing_once_the_reader_has_gone(videos, threads):
    jobs, steps = [], []
    recording = open_recording([videos["a.mp4"]])
    recording.decode_with(replace(threads, submit=jobs.append, before_step=lambda: steps.append(1)))
    pictures = recording.pictures(5)
    next(pictures), next(pictures)

    pictures.close()

    assert jobs
    for job in jobs:
        job()
    assert not steps
