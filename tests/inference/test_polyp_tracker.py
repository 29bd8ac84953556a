import numpy as np
import pytest

from scopewise_inference.ood import UNFAMILIAR_FRAME, OodDetector, Subspace
from scopewise_inference.tasks import live_task
from scopewise_inference.tasks.colonoscopy.live import PolypTracker
from scopewise_media.phantoms import ColonoscopyPhantom
from scopewise_media.recording import open_recording
from scopewise_schemas.base import Task
from scopewise_schemas.options import Options
from scopewise_schemas.results import FrameScore
from tests.inference.recordings import film

COLON = ColonoscopyPhantom(11)


@pytest.fixture(scope="module")
def analyser(frozen):
    return frozen


def test_a_replay_finds_the_polyp_frames(analyser, tmp_path):
    video = film(tmp_path / "a.mp4", COLON, 5, until_s=COLON.episodes[0].end_s + 1)

    tracker = PolypTracker(analyser, Options())
    answers = [tracker.feed(rgb, time_s) for time_s, rgb in open_recording([video]).pictures(5)]

    found = [answer.score >= analyser.model.threshold for answer in answers]
    truth = [COLON.has_polyp(answer.time_s) for answer in answers]
    assert any(truth)
    assert np.mean(np.equal(found, truth)) > 0.9


def test_the_state_forgets_what_is_older_than_a_window(analyser):
    tracker, picture = PolypTracker(analyser, Options()), COLON.picture(0)
    for second in range(10):
        tracker.feed(picture, second)

    assert [glimpse.time_s for glimpse in tracker.state().glimpses] == [3, 4, 5, 6, 7, 8, 9]
    tracker.feed(picture, 100)
    assert len(tracker.state().glimpses) == 1


def test_an_unfamiliar_frame_is_flagged(analyser, monkeypatch):
    channels = analyser.encode(COLON.picture(0)).shape[-1]
    elsewhere = Subspace(np.full((1, channels), 99), np.ones((1, channels)), np.ones((0, channels)))
    monkeypatch.setattr(analyser, "ood_detector", OodDetector(elsewhere.pack(limit=1)))

    answer = PolypTracker(analyser, Options()).feed(COLON.picture(0), 0)

    assert answer.warnings == [UNFAMILIAR_FRAME]


def test_an_episode_runs_across_skipped_frames_but_not_across_a_hole(analyser):
    answers = [(time_s, FrameScore(time_s=time_s, score=1)) for time_s in (0, 1, 9)]

    episodes = live_task(Task.COLONOSCOPY).join(analyser.model, 5, answers)["episodes"]

    assert [(one.start_s, one.end_s) for one in episodes] == [(0, 1.2), (9, 9.2)]
