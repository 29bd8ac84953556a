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


@pytest.fixture(scope="module", params=["phantom", "frozen"])
def model(request):
    return request.param


@pytest.fixture(scope="module")
def analysis(analyse, video, model):
    return analyse("colonoscopy", video, model=model)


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


def test_with_nothing_suspected_nothing_is_redrawn(analyse, model, tmp_path):
    healthy = ColonoscopyPhantom(11, healthy=True)
    analysis = analyse("colonoscopy", film(tmp_path / "a.mp4", healthy, 5, until_s=5), model=model)
    assert analysis.result.episodes == []
    assert np.array_equal(
        pictures(analysis, "observed"), pictures(analysis, "benign_counterfactual")
    )


def test_a_dropout_splits_an_episode_and_gets_no_score(analyse, model, tmp_path):
    start_s = np.ceil(TRUTH.episodes[0].start_s * 5 + 4) / 5
    path = film(tmp_path / "a.mp4", TRUTH, 5, blacked_out(start_s, start_s + 0.3))
    result = analyse("colonoscopy", path, model=model).result
    (gap,) = result.not_assessed
    assert (gap.start_s, gap.end_s) == pytest.approx((start_s, start_s + 0.4))
    assert not any(gap.start_s <= frame.time_s < gap.end_s for frame in result.frames)
    assert [result.episodes[0].end_s, result.episodes[1].start_s] == [gap.start_s, gap.end_s]


def test_an_episode_is_pictured_at_the_resolution_of_a_large_recording(analyse, tmp_path):
    def large(_, time_s):
        return resize(TRUTH.picture(TRUTH.episodes[0].start_s + 1 + time_s), 1280, 960)

    path = film(tmp_path / "a.mp4", TRUTH, 5, large, until_s=0.6)
    observed, benign = (
        pictures(analyse("colonoscopy", path, model="frozen"), kind)[0]
        for kind in ("observed", "benign_counterfactual")
    )
    whole = next(open_recording([path]).frames(5)).picture
    assert observed.shape == benign.shape == pytest.approx(whole.shape, abs=8)


def test_counterfactuals_that_could_change_nothing_are_not_drawn(analyse, video, monkeypatch):
    drawn, add = [], BenignLogits.add
    monkeypatch.setattr(BenignLogits, "add", lambda *given: drawn.append(add(*given)))
    some = analyse("colonoscopy", video, model="frozen").result
    assert len(drawn) < 0.7 * len(some.frames)

    monkeypatch.setattr(BenignLogits, "is_due", lambda *_: True)
    every = analyse("colonoscopy", video, model="frozen").result
    assert [(e.start_s, e.end_s) for e in some.episodes] == [
        (e.start_s, e.end_s) for e in every.episodes
    ]
    scores = [[frame.score for frame in result.frames] for result in (some, every)]
    assert np.abs(np.subtract(*scores)).mean() < 0.01


def test_the_threshold_and_the_rate_are_options(analyse, model, tmp_path):
    path = film(tmp_path / "a.mp4", TRUTH, 10, until_s=TRUTH.episodes[0].start_s + 1)
    usual = analyse("colonoscopy", path, model=model).result
    lowest = min(frame.score for frame in usual.frames)

    keen = analyse("colonoscopy", path, model=model, threshold=lowest / 2 or 1e-9, fps=10).result

    assert keen.model.threshold < usual.model.threshold
    assert keen.episodes[0].start_s < usual.episodes[0].start_s
    assert [frame.time_s for frame in keen.frames[:3]] == [0, 0.1, 0.2]


def test_the_withdrawal_runs_from_the_caecum_to_the_last_usable_frame(analyse, tmp_path):
    def dark(picture, time_s):
        return 0 * picture if 2 <= time_s < 3 or time_s >= 5 else picture

    path = film(tmp_path / "a.mp4", TRUTH, 5, dark, until_s=6)

    withdrawal = analyse("colonoscopy", path, caecum_s=1).result.withdrawal
    too_late = analyse("colonoscopy", path, caecum_s=5.5).result

    assert dict(withdrawal) == {"start_s": 1, "end_s": 5, "duration_s": 4, "assessed_share": 0.75}
    assert too_late.withdrawal is None
    assert "no_withdrawal" in [warning.code for warning in too_late.warnings]
