import numpy as np
import pytest

from scopewise_media.frame import resize
from scopewise_media.phantoms import SurgeryPhantom
from scopewise_media.recording import open_recording
from scopewise_schemas.base import Task
from scopewise_schemas.options import Options
from tests.inference.recordings import blacked_out, film

TRUTH = SurgeryPhantom(11)


@pytest.fixture
def track(registry):
    def run(frames, **options):
        tracker = registry.analyser(Task.SURGERY, "surgery-phantom").start(Options(**options))
        return [tracker.feed(picture, time_s) for time_s, picture in frames]

    return run


def frames(times_s, truth=TRUTH):
    return [(time_s, truth.picture(time_s)) for time_s in times_s]


def test_a_new_phantom_gets_its_phases(analyse, tmp_path):
    result = analyse("surgery", film(tmp_path / "a.mp4", TRUTH, 2)).result
    assert [step.time_s for step in result.steps] == list(range(int(TRUTH.duration_s)))
    assert np.mean([step.phase == TRUTH.phase(step.time_s) for step in result.steps]) >= 0.9
    assert (result.segments[0].start_s, result.segments[-1].end_s) == (0, TRUTH.duration_s)


def test_no_later_frame_changes_an_earlier_phase(analyse, tmp_path):
    def spliced(picture, time_s):
        return picture if time_s < 20 else SurgeryPhantom(12).picture(55)

    plain = analyse("surgery", film(tmp_path / "a.mp4", TRUTH, 1, until_s=24)).result.steps
    other = analyse("surgery", film(tmp_path / "b.mp4", TRUTH, 1, spliced, 24)).result.steps
    assert plain[:20] == other[:20]
    assert plain[20:] != other[20:]


def test_earlier_frames_do_change_a_later_phase(track):
    assert track(frames(range(30)))[-1] != track(frames([29]))[-1]


def test_frames_within_a_second_leave_the_memory_alone(track):
    assert track(frames(np.arange(40) / 5))[::5] == track(frames(range(8)))


def test_unusable_frames_leave_the_memory_alone(track):
    before, after = frames(range(5)), frames(range(8, 12))
    dropout = [(second, 0 * TRUTH.picture(0)) for second in (5, 6, 7)]
    answers = track(before + dropout + after)
    assert answers[5:8] == ["black"] * 3
    assert answers[:5] + answers[8:] == track(before + after)


def test_a_dropout_is_listed_and_lies_in_no_segment(analyse, tmp_path):
    result = analyse("surgery", film(tmp_path / "a.mp4", TRUTH, 2, blacked_out(3, 6), 9)).result
    assert [(s.start_s, s.end_s, s.reason) for s in result.not_assessed] == [(3, 6, "black")]
    assert [step.time_s for step in result.steps] == [0, 1, 2, 6, 7, 8]
    assert all(segment.end_s <= 3 or segment.start_s >= 6 for segment in result.segments)


def test_the_seed_alone_decides_the_noise(track):
    some = frames(range(3))
    assert track(some) == track(some, seed=0) != track(some, seed=1)


@pytest.mark.parametrize("steps", [10, 100, 500])
def test_the_papers_step_counts_agree_on_a_clear_frame(steps, track):
    assert track(frames(range(3)), steps=steps)[-1].phase == TRUTH.phase(2)


def test_a_large_upload_gets_the_answers_of_its_pictures_in_a_stream(registry, tmp_path):
    path = film(tmp_path / "a.mp4", TRUTH, 1, lambda picture, _: resize(picture, 1280, 960), 3)
    analyser, recording = (
        registry.analyser(Task.SURGERY, "surgery-phantom"),
        open_recording([path]),
    )
    tracker = analyser.start(Options())
    live = [tracker.feed(picture, time_s) for time_s, picture in recording.pictures(1)]
    assert analyser.analyse(recording, Options()).result.steps == live
