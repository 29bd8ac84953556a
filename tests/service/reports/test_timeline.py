import numpy as np

from scopewise_inference.tasks import TASKS
from scopewise_schemas.results import Episode, FrameScore, Input
from tests.service.reports import made

BLUE = (0, 114, 178)
PLOT = slice(380, 1550)


def draw_timeline(result):
    return TASKS[result.task].analyser.draw_timeline(result)


def blue_at(picture, row):
    """Return the shares of the recording at which this row is blue."""
    pixels = picture[row, PLOT]
    return np.flatnonzero((pixels == BLUE).all(axis=1)) / len(pixels)


def test_an_episode_is_drawn_at_its_time():
    picture = draw_timeline(made.colonoscopy(episodes=1))

    for lane_or_curve in (20, 130):
        found = blue_at(picture, lane_or_curve)
        assert np.allclose((found.min(), found.max()), (0.2, 0.4), atol=0.005)


def test_a_score_stands_across_a_skipped_frame_but_not_across_one_that_was_turned_away():
    result = made.colonoscopy(episodes=1)
    skipping = result.model_copy(update={"frames": result.frames[:3] + result.frames[4:]})

    assert blue_at(draw_timeline(skipping), 130).max() > 0.39
    low = blue_at(draw_timeline(result), 255)
    assert np.setdiff1d(range(10), np.floor(10 * low)).tolist() == [7]


def test_one_frame_shows_in_an_hour():
    frames = [FrameScore(time_s=n / 5, score=0.9 if n == 9000 else 0) for n in range(18000)]
    result = made.colonoscopy().model_copy(
        update={
            "frames": frames,
            "episodes": [Episode(start_s=1800, end_s=1800.2, peak_score=0.9)],
            "input": Input(duration_s=3600, frames_read=len(frames), partial=False),
        }
    )

    picture = draw_timeline(result)

    assert blue_at(picture, 130).tolist() == [0.5]
    assert len(np.unique(picture[20, PLOT], axis=0)) == 2


def test_only_findings_in_time_have_a_timeline():
    drawn = [make.__name__ for make in made.RESULTS if draw_timeline(make()) is not None]
    assert drawn == ["colonoscopy", "surgery"]
