"""The papers' polyp benchmark: a whole video is read as 32 snippets."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scopewise_inference.analyser import Analyser
from scopewise_schemas.options import Options
from scopewise_schemas.results import ColonoscopyResult
from scopewise_training.datasets.cases import Case, Take
from scopewise_training.evaluation.colonoscopy import labelled
from scopewise_training.evaluation.observations import Colonoscopy
from scopewise_training.evaluation.replay import Replay

SNIPPETS = 32


class Snippet(NamedTuple):
    stretch: range
    """The sampled frames that get its score."""
    last: int
    """The place of its last frame among the usable ones."""


def spread_snippets(usable: Sequence[bool], clip: int) -> list[Snippet]:
    """One in the middle of each stretch with a usable frame. In a short video they overlap."""
    before = np.cumsum([0, *usable]).tolist()
    count = min(SNIPPETS, len(usable))
    snippets = []
    for number in range(count):
        stretch = range(number * len(usable) // count, (number + 1) * len(usable) // count)
        first, end = before[stretch.start], before[stretch.stop]
        if first < end:
            start = max((first + end - clip) // 2, 0)
            snippets.append(Snippet(stretch, min(start + clip, before[-1]) - 1))
    return snippets


def observe(analyser: Analyser, case: Case, options: Options) -> Iterator[Colonoscopy]:
    """The case is read twice, since where the snippets lie depends on all of it."""
    fps, clip = analyser.manifest.fps, analyser.manifest.preprocessing.clip
    reader = [(take.shot, not take.frame.fault) for take in case.takes()]
    snippets = spread_snippets([usable for _, usable in reader], clip)
    scores: list[float | None] = [None] * len(reader)
    if snippets:
        replay = Replay(_retimed(cut(case.usable(), snippets, clip), fps), fps)
        result = analyser.analyse(replay, options).result
        assert isinstance(result, ColonoscopyResult)
        for (stretch, _), frame in zip(snippets, result.frames[::clip], strict=True):
            scores[stretch.start : stretch.stop] = [frame.score] * len(stretch)
    yield from labelled(case, [shot for shot, _ in reader], fps, scores, episodes=[])


def cut(usable: Iterable[Take], snippets: Sequence[Snippet], clip: int) -> Iterator[Take]:
    ending = Counter(snippet.last for snippet in snippets)
    recent: deque[Take] = deque(maxlen=clip)
    for place, take in enumerate(usable):
        recent.append(take)
        # A video shorter than one snippet holds its last frame.
        yield from [*recent, *[take] * (clip - len(recent))] * ending[place]


def _retimed(takes: Iterable[Take], fps: float) -> Iterator[Take]:
    for step, take in enumerate(takes):
        shot, frame = replace(take.shot, time_s=step / fps), replace(take.frame, time_s=step / fps)
        yield replace(take, shot=shot, frame=frame)
