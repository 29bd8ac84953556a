import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import scopewise
from scopewise_inference.tasks.colonoscopy.tracking import (
    Track,
    find_candidates,
    follow,
    smoothed_in_time,
)
from scopewise_media.frame import resize
from scopewise_media.outlines import fill_outlines
from scopewise_media.phantoms import ColonoscopyPhantom
from tests.inference.recordings import film

COLON = ColonoscopyPhantom(11)
IN_VIEW_S = (COLON.episodes[0].start_s + COLON.episodes[0].end_s) / 2


@pytest.fixture(scope="module")
def model():
    return scopewise.load("colonoscopy-phantom", "cpu")


def dice(lesions, truth):
    drawn = fill_outlines(lesions, *truth.shape[::-1])
    return 2 * (drawn & truth).sum() / (drawn.sum() + truth.sum())


def on_a_wide_screen(pixels):
    """Enlarges a picture or mask, and sets it off centre on a dark 1080p screen."""
    screen = np.zeros((1080, 1920, *pixels.shape[2:]), np.uint8)
    screen[60:1020, 560:1840] = resize(pixels.astype(np.uint8), 1280, 960)
    return screen


def test_an_outline_lies_on_the_polyp_in_the_whole_picture(model, tmp_path):
    picture = on_a_wide_screen(COLON.picture(IN_VIEW_S))
    truth = on_a_wide_screen(COLON.lesion_mask(IN_VIEW_S)) > 0
    video = film(tmp_path / "a.mp4", COLON, 5, lambda *_: picture, until_s=0.4)

    with model.stream() as live:
        answers = [
            live.ask(picture, 0),
            *(model.analyze(one).frames[0] for one in (picture, video)),
        ]

    for answer in answers:
        (lesion,) = answer.lesions
        assert dice([lesion], truth) > 0.75
        assert lesion.score == answer.score >= model.info.threshold
        assert lesion.box == (*np.min(lesion.outline, 0), *np.max(lesion.outline, 0))


def test_at_video_rate_a_polyp_is_outlined_on_every_frame_under_one_number(model):
    with model.stream() as live:
        times_s = IN_VIEW_S + np.arange(-12, 13) / 25
        replies = [live.ask(COLON.picture(time_s), time_s) for time_s in times_s]

        assert [[lesion.track for lesion in reply.lesions] for reply in replies] == [[1]] * 25
        assert min(dice(one.lesions, COLON.lesion_mask(one.time_s)) for one in replies) > 0.6
        assert len(live.finish().episodes) == 1


def test_one_odd_frame_neither_raises_an_alarm_nor_ends_one(model):
    polyp, clear = (ColonoscopyPhantom(11, healthy).picture(IN_VIEW_S) for healthy in (False, True))
    for usual, odd in ((clear, polyp), (polyp, clear)):
        with model.stream() as live:
            pictures = [usual, usual, odd, usual]
            alarms = [bool(live.ask(one, n / 50).lesions) for n, one in enumerate(pictures)]
        assert alarms == [usual is polyp] * 4


def test_every_episode_gets_its_pictures_at_its_peak(model, tmp_path):
    polyp, dark = COLON.picture(IN_VIEW_S), np.zeros_like(COLON.picture(0))
    video = film(tmp_path / "a.mp4", COLON, 5, lambda _, t: (polyp, dark)[round(5 * t) % 2], 4)

    result = model.analyze(video)

    assert len(result.episodes) == 10
    for kind in ("outlined", "observed", "benign_counterfactual"):
        times_s = [image.time_s for image in result.images if image.kind == kind]
        assert times_s == [episode.peak_s for episode in result.episodes]


@given(st.integers(0, 2**32 - 1), st.floats(-30, 30))
def test_the_best_candidate_holds_the_peak_however_faint_the_mask(seed, offset):
    rng = np.random.default_rng(seed)
    mask, presence = (rng.normal(offset, 3, (side, side)).astype(np.float32) for side in (16, 4))

    best, *others = find_candidates(mask, presence)

    row, column = np.unravel_index(presence.argmax(), presence.shape)
    assert (best.outline.min(0) <= np.array([column + 1, row + 1]) / 4).all()
    assert (best.outline.max(0) >= np.array([column, row]) / 4).all()
    assert best.shortfall == 0 <= min((one.shortfall for one in others), default=0)


def test_a_track_follows_the_nearest_recent_box():
    left, right = (0.1, 0.1, 0.2, 0.2), (0.7, 0.7, 0.8, 0.8)
    tracks = [Track(1, left, 0), Track(2, right, 1)]

    def numbers(boxes, time_s):
        return [track.number for track in follow(tracks, boxes, time_s, 3)[0]]

    assert numbers([(0.75, 0.7, 0.85, 0.8), left], 1.5) == [2, 1]
    assert numbers([(0.4, 0.4, 0.5, 0.5), right, right], 1.5) == [3, 2, 4]
    assert numbers([left, right], 2.5) == [3, 2]


@given(st.lists(st.tuples(st.floats(0.01, 2), st.floats(-9, 9)), max_size=30), st.floats(0.05, 1))
def test_smoothing_as_frames_come_is_a_gaussian_over_them_all(frames, smoothing_s):
    times_s, logits = np.cumsum([step for step, _ in frames]), np.array([x for _, x in frames])
    weights = np.exp(-0.5 * (np.subtract.outer(times_s, times_s) / smoothing_s) ** 2)

    smoothed = list(smoothed_in_time(zip(times_s, logits, range(30), strict=False), smoothing_s))

    assert [number for _, number in smoothed] == list(range(len(frames)))
    assert [x for x, _ in smoothed] == pytest.approx(weights @ logits / weights.sum(1), abs=0.25)
