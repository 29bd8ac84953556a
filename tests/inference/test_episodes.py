import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from scopewise_inference.tasks.colonoscopy.analyser import sliding_windows
from scopewise_inference.tasks.colonoscopy.episodes import EpisodeFinder, Scored
from scopewise_media.frame import Box, Frame
from scopewise_schemas.results import Lesion


def find(scores, tracks=()):
    """Four scores a second. None is a frame that was not assessed."""
    finder = EpisodeFinder(0.5, most_peaks=8)
    for index, score in enumerate(scores):
        if score is not None:
            frame = Frame(index / 4, np.zeros((1, 1, 3), np.uint8), Box(0, 0, 1, 1))
            lesions = [
                Lesion(score=score, box=(0, 0, 1, 1), outline=[], track=n)
                for n in tracks[index : index + 1]
            ]
            finder.add(Scored(frame.time_s, (index + 1) / 4, score, frame, lesions))
    return finder


def spans(finder):
    return [(episode.start_s, episode.end_s, episode.peak_score) for episode in finder.episodes]


def test_a_short_dip_is_bridged_and_a_long_one_is_not():
    finder = find([0, 0.6, 0.1, 0.9, 0.7, 0, 0, 0, 0.8])
    assert spans(finder) == [(0.25, 1.25, 0.9), (2, 2.25, 0.8)]
    assert [peak.frame.time_s for peak in finder.peaks()] == [0.75, 2]
    assert [episode.peak_s for episode in finder.episodes] == [0.75, 2]


def test_a_lesion_that_is_followed_across_a_long_dip_is_one_episode():
    scores = [0.9, 0, 0, 0, 0, 0.8]
    assert spans(find(scores, [1] * 6)) == [(0, 1.5, 0.9)]
    assert len(find(scores, [1] * 5 + [2]).episodes) == 2


def test_an_episode_never_covers_a_frame_that_was_not_assessed():
    assert spans(find([0.9, None, 0.8])) == [(0, 0.25, 0.9), (0.5, 0.75, 0.8)]


def test_only_the_highest_episodes_keep_their_frames():
    peaks = np.linspace(0.99, 0.6, 30).tolist()
    finder = find([score for peak in peaks for score in (peak, 0, 0, 0)])
    assert len(finder.episodes) == 30
    assert [peak.score for peak in finder.peaks()] == peaks[:8]


@given(st.integers(0, 200), st.integers(4, 40))
def test_sliding_windows_answer_for_each_snippet_once(count, size):
    windows = list(sliding_windows(range(count), size))
    assert [item for window, part in windows for item in window[part]] == list(range(count))
    assert all(len(window) <= size for window, _ in windows)
