from hypothesis import given
from hypothesis import strategies as st

from scopewise_inference.reader import evenly_spaced, in_clips, overlapping_clips


def test_the_papers_clips_are_sixteen_frames_at_a_stride_of_eight():
    clips = list(overlapping_clips(range(35), 35, 16, most=32))
    assert [(clip[0], len(clip)) for clip in clips] == [(0, 16), (8, 16), (16, 16), (24, 11)]


@given(st.integers(0, 60), st.integers(1, 9))
def test_clips_without_overlap_hold_each_frame_once(count, length):
    assert [n for clip in in_clips(range(count), length, length) for n in clip] == [*range(count)]


@given(st.integers(1, 200), st.integers(2, 16), st.integers(1, 40))
def test_a_long_recording_gives_as_many_clips_as_are_allowed(count, length, most):
    every = list(in_clips(range(count), length, length // 2))
    chosen = list(overlapping_clips(range(count), count, length, most))
    assert chosen == [every[place] for place in sorted(evenly_spaced(len(every), most))]
    assert len(chosen) == min(len(every), most)
