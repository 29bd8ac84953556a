import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from scopewise_inference.tasks.colonoscopy.analyser import BenignLogits
from scopewise_media.frame import resize
from scopewise_media.phantoms import ColonoscopyPhantom
from scopewise_media.recording import open_recording
from tests.inference.recordings import blacked_out, film, pictures

TRUTH = ColonoscopyPhantom(11)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return film(tmp_path_factory.mktemp("colon") / "a.mp4", TRUTH, 10)


@pytest.fixture(scope="module")
def analysis(analyse, video):
    return analyse("colonoscopy", video)


def test_a_new_phantom_gets_its_episodes(analysis):
    frames, episodes = analysis.result.frames, analysis.result.episodes
    assert (
        roc_auc_score([TRUTH.has_polyp(f.time_s) for f in frames], [f.score for f in frames]) > 0.9
    )
    assert len(episodes) == len(TRUTH.episodes)
    for found, true in zip(episodes, TRUTH.episodes, strict=True):
        assert (found.start_s, found.end_s) == pytest.approx((true.start_s, true.end_s), abs=0.7)


def test_the_counterfactual_redraws_the_polyp_and_leaves_the_rest(analysis, video):
    observed, benign = (
        pictures(analysis, kind)[0] for kind in ("observed", "benign_counterfactual")
    )
    time_s = analysis.result.images[0].time_s
    frame = next(frame for frame in open_recording([video]).frames(5) if frame.time_s == time_s)
    polyp = frame.box.crop(TRUTH.lesion_mask(time_s))
    change = np.abs(observed.astype(int) - benign).mean(2)

    assert np.array_equal(observed, frame.picture)
    assert change[polyp].mean() > 3 * change[~polyp].mean()
    assert (change == 0).mean() > 0.5


def test_with_nothing_suspected_nothing_is_redrawn(analyse, tmp_path):
    healthy = ColonoscopyPhantom(11, healthy=True)
    analysis = analyse("colonoscopy", film(tmp_path / "a.mp4", healthy, 5, until_s=5))
    assert analysis.result.episodes == []
    assert np.array_equal(
        pictures(analysis, "observed"), pictures(analysis, "benign_counterfactual")
    )


def test_a_dropout_splits_an_episode_and_gets_no_score(analyse, tmp_path):
    start_s = np.ceil(TRUTH.episodes[0].start_s * 5 + 4) / 5
    path = film(tmp_path / "a.mp4", TRUTH, 5, blacked_out(start_s, start_s + 0.3))
    result = analyse("colonoscopy", path).result
    (gap,) = result.not_assessed
    assert (gap.start_s, gap.end_s) == pytest.approx((start_s, start_s + 0.4))
    assert not any(gap.start_s <= frame.time_s < gap.end_s for frame in result.frames)
    assert [result.episodes[0].end_s, result.episodes[1].start_s] == [gap.start_s, gap.end_s]


def test_an_episode_is_pictured_at_the_resolution_of_a_large_recording(analyse, tmp_path):
    def large(_, time_s):
        return resize(TRUTH.picture(TRUTH.episodes[0].start_s + 1 + time_s), 1280, 960)

    path = film(tmp_path / "a.mp4", TRUTH, 5, large, until_s=0.6)
    observed, benign = (
        pictures(analyse("colonoscopy", path), kind)[0]
        for kind in ("observed", "benign_counterfactual")
    )
    whole = next(open_recording([path]).frames(5)).picture
    assert observed.shape == benign.shape == pytest.approx(whole.shape, abs=8)


def test_counterfactuals_that_could_change_nothing_are_not_drawn(analyse, video, monkeypatch):
    drawn, add = [], BenignLogits.add
    monkeypatch.setattr(BenignLogits, "add", lambda *given: drawn.append(add(*given)))
    some = analyse("colonoscopy", video).result
    assert len(drawn) < 0.7 * len(some.frames)

    monkeypatch.setattr(BenignLogits, "is_due", lambda *_: True)
    every = analyse("colonoscopy", video).result
    assert [(e.start_s, e.end_s) for e in some.episodes] == [
        (e.start_s, e.end_s) for e in every.episodes
    ]
    scores = [[frame.score for frame in result.frames] for result in (some, every)]
    assert np.abs(np.subtract(*scores)).mean() < 0.01
