import json
from itertools import combinations, pairwise

import av
import numpy as np
import pytest

from scopewise_media.clock import Dial
from scopewise_media.fov import FovCropper
from scopewise_media.phantoms import (
    PHASES,
    ColonoscopyPhantom,
    ColposcopyPhantom,
    SurgeryPhantom,
    phantom,
    write_video,
)
from scopewise_media.quality import sharpness
from scopewise_schemas.base import Stage, Task
from scopewise_schemas.errors import InputError
from scopewise_schemas.results import Episode, Segment

TASKS = [Task.COLPOSCOPY, Task.COLONOSCOPY, Task.SURGERY]


def difference(first, second):
    return np.abs(first.astype(int) - second).max(axis=2)


@pytest.mark.parametrize("task", TASKS)
def test_a_picture_depends_on_seed_and_time_alone(task):
    fresh, played = phantom(task, 3), phantom(task, 3)
    for time_s in (9, 0, 4):
        played.picture(time_s)[:] = 0
    assert np.array_equal(fresh.picture(4), played.picture(4))
    assert fresh.truth() == json.loads(json.dumps(played.truth()))
    assert difference(fresh.picture(4), phantom(task, 4).picture(4)).mean() > 10


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("seed", range(3))
def test_phantoms_can_be_assessed(task, seed):
    recording, cropper = phantom(task, seed), FovCropper()
    times_s = np.linspace(0, recording.duration_s, 12)
    if task is Task.COLPOSCOPY:
        times_s = np.ravel(list(recording.stages.values()))
    assert {cropper.crop(recording.picture(t), t).fault for t in times_s} == {None}


def test_a_mammography_video_and_negative_seeds_are_refused():
    with pytest.raises(InputError, match="mammography phantom is no video"):
        phantom(Task.MAMMOGRAPHY, 0)
    with pytest.raises(InputError, match="negative"):
        phantom(Task.SURGERY, -1)


def test_colposcopy_truth_is_well_formed_for_many_seeds():
    seen = set()
    for seed in range(200):
        exam = ColposcopyPhantom(seed)
        seen.update(exam.biopsy_hours)
        assert 1 <= len(exam.biopsy_hours) <= 3
        assert all(2 <= abs(a - b) <= 10 for a, b in combinations(exam.biopsy_hours, 2))
        assert list(exam.stages) == list(Stage)
        assert all(a < b for a, b in pairwise(np.ravel(list(exam.stages.values()))))
        assert 16 <= exam.duration_s <= 24
        assert 0.05 < np.hypot(*np.subtract(exam.truth()["centre"], 0.5)) < 0.16
    assert seen == set(range(1, 13))


@pytest.mark.parametrize("seed", range(8))
def test_lesions_lie_in_their_hours_about_the_dark_os(seed):
    exam = ColposcopyPhantom(seed)
    time_s = exam.truth()["stage_times_s"]["acetic"]
    mask, (x, y) = exam.lesion_mask(time_s), exam.centre(time_s)
    height, width = mask.shape
    hours, areas = np.unique(Dial((x, y)).hour_map(width, height)[mask], return_counts=True)
    assert hours.tolist() == exam.biopsy_hours
    assert areas.min() > 20 * mask.size / 64**2
    row, column = round(y * height), round(x * width)
    assert np.median(exam.picture(time_s)[row - 3 : row + 3, column - 3 : column + 3, 0]) < 70


@pytest.mark.parametrize("seed", range(2))
def test_reagents_bring_out_the_lesions(seed):
    exam, healthy = ColposcopyPhantom(seed), ColposcopyPhantom(seed, healthy=True)
    contrast = {}
    for stage, time_s in exam.truth()["stage_times_s"].items():
        change = difference(exam.picture(time_s), healthy.picture(time_s))
        contrast[stage] = np.median(change[exam.lesion_mask(time_s)])
        assert not healthy.lesion_mask(time_s).any()
    assert healthy.truth()["biopsy_hours"] == []
    assert contrast["saline"] < 10 < contrast["alcohol"] < contrast["acetic"]
    assert min(contrast["acetic"], contrast["iodine"]) > 40


def test_the_view_between_stages_is_blurred():
    exam = ColposcopyPhantom(0)
    for (_, end_s), (start_s, _) in pairwise(exam.stages.values()):
        steady = min(sharpness(exam.picture(time_s)) for time_s in (end_s, start_s))
        assert sharpness(exam.picture((end_s + start_s) / 2)) < steady


def test_episodes_are_separate_and_inside_the_recording():
    for seed in range(200):
        exam = ColonoscopyPhantom(seed)
        episodes = [Episode(**episode) for episode in exam.truth()["episodes"]]
        assert 1 <= len(episodes) <= 2
        assert all(2 <= episode.end_s - episode.start_s <= 5 for episode in episodes)
        assert all(b.start_s - a.end_s >= 3 for a, b in pairwise(episodes))
        assert 0 < episodes[0].start_s < episodes[-1].end_s < exam.duration_s


@pytest.mark.parametrize("seed", range(3))
def test_only_the_polyp_sets_a_colonoscopy_apart_from_its_healthy_twin(seed):
    exam, healthy = ColonoscopyPhantom(seed), ColonoscopyPhantom(seed, healthy=True)
    assert healthy.truth() == {"episodes": []}
    for time_s in np.arange(0, exam.duration_s, 0.5):
        picture, mask = exam.picture(time_s), exam.lesion_mask(time_s)
        change = difference(picture, healthy.picture(time_s))
        assert change.any() == mask.any() == exam.has_polyp(time_s)
        if mask.any():
            assert mask.mean() > 0.012
            assert np.count_nonzero(change) < 2 * mask.sum()
            assert np.median(change[mask]) > 15
            assert picture[mask].any(axis=1).all(), "the border hides part of the polyp"


def test_surgery_runs_through_the_seven_phases_in_whole_seconds():
    for seed in range(100):
        operation = SurgeryPhantom(seed)
        segments = [Segment(**segment) for segment in operation.truth()["segments"]]
        assert tuple(segment.phase for segment in segments) == PHASES
        assert [s.start_s for s in segments] == [0] + [s.end_s for s in segments[:-1]]
        assert 60 <= segments[-1].end_s == operation.duration_s <= 100
        for segment in segments:
            assert segment.end_s.is_integer()
            assert operation.phase(segment.start_s) == segment.phase
            assert operation.phase(segment.end_s - 0.01) == segment.phase


@pytest.mark.parametrize("name", ["a.mp4", "a.MKV", "a.mov", "a.avi", "a.ts"])
def test_a_written_video_holds_the_pictures(tmp_path, name):
    exam = ColonoscopyPhantom(0)
    write_video(exam, tmp_path / name, fps=1)
    with av.open(tmp_path / name) as container:
        assert container.streams.video[0].codec_context.name == "h264"
        frames = list(container.decode(video=0))
    assert len(frames) == exam.duration_s
    assert frames[-1].time - frames[-6].time == pytest.approx(5)
    assert difference(frames[5].to_ndarray(format="rgb24"), exam.picture(5)).mean() < 6


@pytest.mark.parametrize("name", ["no/folder.mp4", "a.webm", "a", "folder.mp4"])
def test_an_unwritable_path_is_refused_without_naming_it(tmp_path, name):
    (tmp_path / "folder.mp4").mkdir()
    with pytest.raises(InputError, match="The file can't") as refusal:
        write_video(SurgeryPhantom(0), tmp_path / name)
    assert str(tmp_path) not in str(refusal.value)
    assert [path.name for path in tmp_path.iterdir()] == ["folder.mp4"]
