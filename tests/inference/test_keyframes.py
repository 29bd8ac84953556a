import weakref
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from scopewise_inference.tasks.colposcopy.keyframes import (
    check_stage_options,
    stage_stills,
    stage_video,
)
from scopewise_media.frame import Box, Frame, resize
from scopewise_media.phantoms import ColposcopyPhantom, write_video
from scopewise_media.recording import open_recording
from scopewise_schemas.base import Stage
from scopewise_schemas.errors import InputError
from scopewise_schemas.options import Options

SALINE, ACETIC, ALCOHOL, IODINE = Stage
PINK = (205, 120, 130)


@cache
def exam(seed=0):
    return ColposcopyPhantom(seed, healthy=seed == 2)


def still(stage, seed=0):
    return exam(seed).picture(exam(seed).truth()["stage_times_s"][stage])


def film(seed=0, start_s=0, end_s=None):
    return [exam(seed).picture(t) for t in np.arange(start_s, end_s or exam(seed).duration_s, 0.25)]


def frame(picture, time_s):
    return Frame(time_s, np.ascontiguousarray(picture), Box(0, 0, *picture.shape[1::-1]))


def video(pictures):
    return [frame(picture, index / 4) for index, picture in enumerate(pictures)]


def stills(*pictures):
    return [frame(picture, index) for index, picture in enumerate(pictures)]


def spoilt(frames, start_s, end_s):
    return [replace(f, fault="black") if start_s <= f.time_s <= end_s else f for f in frames]


def tinted(picture, gains):
    return np.clip(picture * np.array(gains), 0, 255).astype(np.uint8)


def green(picture):
    return tinted(picture, (0.2, 1.2, 0.6))


def soft(picture, sigma=1.5):
    return cv2.GaussianBlur(picture, (0, 0), sigma)


def times(staging):
    return {stage: view.frame.time_s for stage, view in staging.views.items()}


def codes(staging):
    return [warning.code for warning in staging.warnings]


def assert_in_steady_stretches(staging, seed):
    assert list(staging.views) == list(Stage)
    for stage, view in staging.views.items():
        start_s, end_s = exam(seed).stages[stage]
        assert (view.stage, view.source) == (stage, "found")
        assert start_s <= view.frame.time_s <= end_s
        assert len(view.others) <= 3
        assert all(start_s - 0.1 <= other.time_s <= end_s + 0.1 for other in view.others)
    assert staging.warnings == []


@pytest.mark.parametrize(
    ("seed", "turn"), [(0, np.asarray), (1, np.rot90), (2, np.fliplr), (34, np.flipud)]
)
def test_all_four_stages_are_found_however_the_video_is_turned(seed, turn):
    assert_in_steady_stretches(stage_video(video(map(turn, film(seed))), {}), seed)


def test_stages_are_found_in_a_compressed_file(tmp_path):
    write_video(exam(1), tmp_path / "exam.mp4")
    frames = open_recording([tmp_path / "exam.mp4"]).frames(4)
    assert_in_steady_stretches(stage_video(frames, {}), 1)


@pytest.mark.parametrize(
    "kept", [[ACETIC], [IODINE], [SALINE, ACETIC], [ACETIC, ALCOHOL], [ACETIC, IODINE]]
)
def test_a_video_cut_to_some_stages_names_those_missing(kept):
    pictures = [picture for stage in kept for picture in film(0, *exam().stages[stage])]
    staging = stage_video(video(pictures), {})
    assert list(staging.views) == kept
    [warning] = staging.warnings
    assert warning.code == "missing_stage"
    assert [stage for stage in Stage if stage not in warning.message] == kept


@pytest.mark.parametrize("swab_is_usable", [True, False])
def test_swabbing_is_evidence_even_when_the_scope_has_moved(swab_is_usable):
    moved_s = exam().stages[ACETIC][0] - 0.75
    later = [p[30:-30, 40:-40] for p in film(0, moved_s, exam().stages[ACETIC][1])]
    frames = video(film(0, 0, moved_s) + later)
    if not swab_is_usable:
        frames = spoilt(frames, exam().stages[SALINE][1], exam().stages[ACETIC][0])
    assert list(stage_video(frames, {}).views) == [SALINE, ACETIC]


@pytest.mark.parametrize(("frames", "stages"), [(3, [ACETIC]), (12, [ACETIC, IODINE])])
def test_a_shaky_stage_counts_unless_it_is_a_glimpse(frames, stages):
    shaky = [np.roll(still(IODINE), 25 * (index % 2), axis=1) for index in range(frames)]
    assert list(stage_video(video(film(0, *exam().stages[ACETIC]) + shaky), {}).views) == stages


def test_the_sharpest_steady_view_beats_a_sharper_passing_one():
    sharp = still(ACETIC)
    pictures = [soft(sharp, 2)] * 5 + [soft(sharp, 1)] + [soft(sharp, 2)] * 2 + [np.flipud(sharp)]
    assert times(stage_video(video(pictures), {})) == {ACETIC: 1.25}


def test_a_video_that_never_holds_still_gets_its_sharpest_view():
    pictures = [np.roll(soft(still(ACETIC), 1 + abs(i - 6)), 25 * i, axis=1) for i in range(12)]
    assert times(stage_video(video(pictures), {})) == {ACETIC: 1.5}


@pytest.mark.parametrize("held", [1, 2, 12])
def test_a_slideshow_of_separate_photographs_is_all_acetic(held):
    whitest = still(ACETIC)
    slides = [soft(np.flipud(still(SALINE))), whitest, soft(np.fliplr(still(ALCOHOL)))]
    staging = stage_video(video(slide for slide in slides for _ in range(held)), {})
    assert list(staging.views) == [ACETIC]
    assert np.array_equal(staging.views[ACETIC].frame.picture, whitest)
    assert len(staging.views[ACETIC].others) == 2


def test_coming_back_to_an_unchanged_view_is_no_new_stage():
    frames = stills(still(ACETIC), np.flipud(still(SALINE)), still(ACETIC))
    assert list(stage_stills(frames, None).views) == [ACETIC]


def test_one_frame_is_enough():
    assert times(stage_video(video([still(ACETIC)]), {})) == {ACETIC: 0}


def test_pink_after_iodine_is_not_acetic():
    pictures = [soft(still(ACETIC))] * 4 + [still(IODINE)] * 4 + [still(ACETIC, 1)] * 8
    assert times(stage_video(video(pictures), {})) == {ACETIC: 0, IODINE: 1}


def test_a_green_filter_view_is_never_the_acetic_keyframe():
    pair = green(still(ACETIC)), soft(still(ACETIC))
    assert times(stage_video(video([pair[0]] * 8 + [pair[1]] * 4), {})) == {ACETIC: 2}
    assert times(stage_stills(stills(*pair), None)) == {ACETIC: 1}
    assert times(stage_stills(stills(*pair), [ACETIC, ACETIC])) == {ACETIC: 1}
    for staging in (stage_video(video(pair[:1]), {}), stage_stills(stills(pair[0]), None)):
        assert staging.views == {}
        assert "green_filter" in codes(staging)


def test_a_grey_view_serves_only_when_there_is_no_colour():
    grey = still(ACETIC)[..., [1, 1, 1]]
    assert times(stage_video(video([grey] * 8), {})) == {ACETIC: 0}
    assert times(stage_video(video([grey] * 8 + [soft(still(ACETIC))] * 4), {})) == {ACETIC: 2}


@pytest.mark.parametrize(
    ("cervix", "around", "stage"),
    [
        pytest.param((105, 48, 26), PINK, IODINE, id="mahogany"),
        pytest.param((78, 28, 21), PINK, IODINE, id="red mahogany"),
        pytest.param((30, 19, 21), PINK, IODINE, id="near black"),
        pytest.param((205, 155, 60), (80, 36, 20), IODINE, id="mostly unstained"),
        pytest.param((150, 18, 24), PINK, ACETIC, id="blood"),
        pytest.param((52, 7, 10), PINK, ACETIC, id="clot"),
        pytest.param((48, 28, 31), (40, 22, 26), ACETIC, id="dim light"),
        pytest.param((220, 145, 112), (150, 96, 76), ACETIC, id="warm light"),
        pytest.param(PINK, (14, 12, 12), ACETIC, id="dark speculum"),
    ],
)
def test_iodine_is_told_by_its_colour(cervix, around, stage):
    picture = np.full((200, 300, 3), around, np.uint8)
    cv2.ellipse(picture, (160, 95), (85, 60), 0, 0, 360, cervix, -1)
    assert list(stage_stills(stills(picture), None).views) == [stage]


def test_faulty_frames_are_never_chosen():
    frames = video(film())
    best_s = times(stage_video(frames, {}))[ACETIC]
    staging = stage_video(spoilt(frames, best_s - 0.3, best_s + 0.3), {ALCOHOL: 12})
    assert list(staging.views) == list(Stage)
    assert not any(f.fault for view in staging.views.values() for f in [view.frame, *view.others])


def test_nothing_usable_gives_no_views():
    faulty = spoilt(stills(still(ACETIC)), 0, 0)
    assert stage_video([], {ACETIC: 3}).views == {}
    assert stage_video(faulty, {}).views == {}
    assert stage_stills(faulty, None).views == {}
    assert stage_stills(faulty, [ACETIC]).views == {}


def test_a_given_time_overrides_what_is_found():
    time_s = exam().stages[ALCOHOL][0] + 1
    staging = stage_video(video(film()), {ACETIC: time_s})
    assert {stage: view.source for stage, view in staging.views.items()} == {
        SALINE: "found",
        ACETIC: "given",
        IODINE: "found",
    }
    assert abs(times(staging)[ACETIC] - time_s) <= 0.125
    assert staging.views[ACETIC].others


def test_a_given_time_takes_the_nearest_usable_frame_within_a_second():
    frames = video(film())
    assert times(stage_video(spoilt(frames, 6.5, 7.75), {ACETIC: 7}))[ACETIC] == 6.25
    staging = stage_video(spoilt(frames, 0, 2.5), {ACETIC: 1})
    assert "unusable_stage_time" in codes(staging)
    assert staging.views[ACETIC].source == "found"


def test_a_time_past_the_end_is_refused():
    frames = video(film())
    assert stage_video(frames, {IODINE: exam().duration_s}).views[IODINE].source == "given"
    with pytest.raises(InputError, match=r"iodine.*past the end"):
        stage_video(frames, {IODINE: exam().duration_s + 0.6})


def test_few_frames_are_held_however_many_scenes_go_by():
    alive, counts = weakref.WeakSet(), []

    class Counted(Frame):
        __hash__ = object.__hash__

    def frames():
        looks = [resize(still(stage), 96, 72) for stage in (ACETIC, IODINE)]
        for index in range(400):
            counted = Counted(index / 4, looks[index // 4 % 2], Box(0, 0, 96, 72))
            alive.add(counted)
            counts.append(len(alive))
            yield counted

    assert list(stage_video(frames(), {}).views) == [ACETIC, IODINE]
    assert max(counts[200:]) <= max(counts[:200]) < 20


def test_the_keyframe_keeps_its_size_and_the_others_are_shrunk():
    large = [resize(still(ACETIC, seed), 2000, 1500) for seed in (0, 1)]
    view = stage_stills(stills(*large), [ACETIC, ACETIC]).views[ACETIC]
    assert [f.picture.shape[:2] for f in (view.frame, *view.others)] == [(1500, 2000), (960, 1280)]


def test_given_stages_are_believed_in_any_order():
    frames = stills(still(ACETIC), soft(np.flipud(still(SALINE))), still(SALINE))
    staging = stage_stills(frames, [IODINE, ACETIC, ACETIC])
    assert list(times(staging).items()) == [(ACETIC, 2), (IODINE, 0)]
    assert [other.time_s for other in staging.views[ACETIC].others] == [1]
    assert {view.source for view in staging.views.values()} == {"given"}
    assert codes(staging) == ["missing_stage"]


@pytest.mark.parametrize("seed", range(4))
def test_four_stills_of_one_view_are_put_in_their_stages(seed):
    staging = stage_stills(stills(*(still(stage, seed) for stage in Stage)), None)
    assert times(staging) == {SALINE: 0, ACETIC: 1, ALCOHOL: 2, IODINE: 3}
    assert codes(staging) == ["assumed_stage"]


@pytest.mark.parametrize("seed", [5, 6])
def test_the_strict_guess_knows_saline_by_one_small_lesion(seed):
    staging = stage_stills(stills(still(SALINE, seed), still(ACETIC, seed)), None, most_acetic=24)
    assert times(staging) == {SALINE: 0, ACETIC: 1}


def test_other_stills_are_taken_as_acetic_with_a_warning():
    frames = stills(still(IODINE), soft(np.flipud(still(SALINE))), still(ACETIC))
    staging = stage_stills(frames, None)
    assert times(staging) == {ACETIC: 2, IODINE: 0}
    assert codes(staging) == ["assumed_stage", "missing_stage"]
    assert codes(stage_stills(frames[:1], None)) == ["missing_stage"]


@pytest.mark.parametrize(
    ("options", "is_stills", "cause"),
    [
        (Options(stages=[ACETIC]), False, "`stages` is for stills"),
        (Options(stages=[ACETIC, IODINE]), True, "one stage for each file"),
        (Options(stages=[]), True, "one stage for each file"),
        (Options(stage_times_s={ACETIC: 1}), True, "`stage_times_s` is for a video"),
    ],
)
def test_options_that_do_not_fit_the_files_are_refused(options, is_stills, cause):
    with pytest.raises(InputError, match=cause):
        check_stage_options(options, is_stills, file_count=1)
