"""Scores for polyp frames and episodes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from scopewise_inference.analyser import Analyser
from scopewise_inference.tasks.colonoscopy import live as polyp_tracker
from scopewise_inference.tasks.colonoscopy.analyser import ColonoscopyAnalyser
from scopewise_schemas.options import Options
from scopewise_schemas.results import ColonoscopyResult, Episode
from scopewise_training.datasets.cases import Case, Shot
from scopewise_training.evaluation.bootstrap import Bootstrap, Flags, Values, defined_mean
from scopewise_training.evaluation.observations import Colonoscopy, Observations
from scopewise_training.evaluation.ranking import Ranking
from scopewise_training.evaluation.reliability import add_reliability
from scopewise_training.evaluation.replay import Replay, pseudonym, warns_of_unfamiliar
from scopewise_training.evaluation.report import Curves, Findings, Trace, Traces
from scopewise_training.evaluation.runs import ends_s, runs

HEADLINE = {
    "auc": "AUC",
    "live_auc": "AUC of a live stream",
    "auc_inside_positive_videos": "AUC inside positive videos",
    "average_precision": "Average precision",
    "episodes_found": "Episodes found",
    "false_alarms_a_minute": "False alarms a minute",
}
BASELINES = {"auc": ("baseline_auc", "AUC")}
MOST_TRACES = 12
BENCHMARK_NOTE = (
    "Each video was read as 32 snippets, as in the papers' benchmark, and not as it is served. "
    "That protocol has no episodes."
)


def observe(analyser: Analyser, case: Case, options: Options) -> Iterator[Colonoscopy]:
    replay = Replay.of(case, analyser.manifest.fps)
    result = analyser.analyse(replay, options).result
    assert isinstance(result, ColonoscopyResult)
    scores = {frame.time_s: frame.score for frame in result.frames}
    times_s = [shot.time_s for shot in replay.shots]
    episodes = _episode_numbers(times_s, result.episodes)
    for video in labelled(case, replay.shots, replay.fps, list(map(scores.get, times_s)), episodes):
        yield video.model_copy(update={"unfamiliar": warns_of_unfamiliar(result.warnings)})


def observe_also_live(
    analyser: ColonoscopyAnalyser, case: Case, options: Options
) -> Iterator[Colonoscopy]:
    for video in observe(analyser, case, options):
        answers = polyp_tracker.replay(analyser, Replay.of(case, video.fps), options)
        scores = [None if isinstance(answer, str) else answer.score for answer in answers]
        yield video.model_copy(update={"live_scores": scores})


def labelled(
    case: Case,
    shots: Sequence[Shot],
    fps: float,
    scores: list[float | None],
    episodes: list[int | None],
) -> Iterator[Colonoscopy]:
    """The answers beside the truth, or nothing if the recording has no label at all."""
    # To say that a recording has no polyp is to label each of its frames.
    otherwise = False if case.lesion is False else None
    truth = [otherwise if shot.lesion is None else shot.lesion for shot in shots]
    if shots and (case.has_lesion or False in truth):
        yield Colonoscopy(
            patient=pseudonym(case.patient),
            has_polyp=True if case.has_lesion else None if None in truth else False,
            times_s=[shot.time_s for shot in shots],
            truth=truth,
            scores=scores,
            episodes=episodes,
            is_stills=case.is_stills,
            fps=fps,
        )


def _episode_numbers(times_s: list[float], episodes: list[Episode]) -> list[int | None]:
    latest = np.searchsorted([episode.start_s for episode in episodes], times_s, "right") - 1
    return [
        number if number >= 0 and time_s < episodes[number].end_s else None
        for number, time_s in zip(latest.tolist(), times_s, strict=True)
    ]


def score(observations: Observations, bootstrap: Bootstrap) -> Findings:
    """A frame that is not assessed scores 0: a polyp in it is a polyp missed."""
    videos = [item for item in observations.items if isinstance(item, Colonoscopy)]
    truth = [np.array(video.truth, bool)[_known(video)] for video in videos]
    raw = [np.array(video.scores, float)[_known(video)] for video in videos]
    scores = [np.nan_to_num(row) for row in raw]
    positive = [bool(video.has_polyp) for video in videos]
    everywhere = Ranking(truth, scores)
    inside = Ranking(_only(truth, positive), _only(scores, positive))
    mixed = [bool(row.any() and not row.all()) for row in truth]
    both = Ranking(_only(truth, mixed), _only(scores, mixed))
    areas = everywhere.areas(bootstrap.weights)
    found = Findings(
        counts={"videos": len(videos), "frames": sum(map(len, truth))},
        scores={
            "not_assessed_share": bootstrap.pooled_mean([np.isnan(row) for row in raw]),
            "auc": areas.auc,
            **_live_auc(videos, truth, bootstrap),
            "auc_inside_positive_videos": inside.areas(bootstrap.weights).auc,
            "auc_in_mixed_videos": both.areas(bootstrap.weights).auc,
            "baseline_auc": everywhere.constant_auc(bootstrap.weights),
            "average_precision": areas.average_precision,
            "trapezoid_average_precision": areas.trapezoid_precision,
            "video_auc": _whole_videos(videos).areas(bootstrap.weights).auc,
        },
    )
    add_reliability(found, truth, raw, bootstrap)
    if observations.benchmark:
        found.notes.append(BENCHMARK_NOTE)
    else:
        found.scores |= _episode_scores(videos, bootstrap)
    if unlabelled := sum(video.truth.count(None) for video in videos):
        found.notes.append(f"Frames without a label, which are not scored: {unlabelled:,}.")
    polyp_share = float(np.nan_to_num(defined_mean(np.concatenate(truth))))
    found.plots += [
        Curves(
            title="ROC curves",
            lines=[everywhere.roc("All frames"), inside.roc("Inside positive videos")],
        ),
        Curves(
            title="Precision and recall",
            x_label="Recall",
            y_label="Precision",
            lines=[everywhere.precision_by_recall("All frames")],
            chance=(polyp_share, polyp_share),
        ),
        _traces(videos, bootstrap),
    ]
    return found


def _live_auc(
    videos: Sequence[Colonoscopy], truth: Sequence[Flags], bootstrap: Bootstrap
) -> dict[str, Values]:
    if not all(video.live_scores for video in videos):
        return {}
    live = [np.nan_to_num(np.array(video.live_scores, float)[_known(video)]) for video in videos]
    return {"live_auc": Ranking(truth, live).areas(bootstrap.weights).auc}


def _known(video: Colonoscopy) -> Flags:
    return np.array([label is not None for label in video.truth], bool)


def _only(rows: Sequence[Values | Flags], kept: Sequence[bool]) -> list[Values | Flags]:
    return [row if keep else row[:0] for row, keep in zip(rows, kept, strict=True)]


def _whole_videos(videos: Sequence[Colonoscopy]) -> Ranking:
    known = [video.has_polyp is not None for video in videos]
    truth = [np.array([video.has_polyp], bool) for video in videos]
    peaks = [np.array([max(score or 0 for score in video.scores)], float) for video in videos]
    return Ranking(_only(truth, known), _only(peaks, known))


class _Events(NamedTuple):
    true: int = 0
    found: int = 0
    false_alarms: int = 0
    minutes: float = 0


def _events(video: Colonoscopy) -> _Events:
    if video.is_stills:
        return _Events()
    polyp, flagged = np.array(video.truth, bool), _flagged(video)
    true = [run for run in runs(polyp, video.times_s) if run.label]
    pairs = set(zip(video.episodes, video.truth, strict=True))
    return _Events(
        true=len(true),
        found=sum(bool(flagged[run.start : run.end].any()) for run in true),
        false_alarms=sum(
            number is not None and label is False and (number, True) not in pairs
            for number, label in pairs
        ),
        minutes=(ends_s(video.times_s, video.fps) - video.times_s)[_known(video)].sum() / 60,
    )


def _flagged(video: Colonoscopy) -> Flags:
    return np.array([number is not None for number in video.episodes], bool)


def _episode_scores(videos: Sequence[Colonoscopy], bootstrap: Bootstrap) -> dict[str, Values]:
    true, found, false_alarms, minutes = np.array([_events(video) for video in videos]).T

    def flagged_among(label: bool) -> Values:
        rows = [_flagged(video)[np.array(video.truth) == label] for video in videos]
        return bootstrap.pooled_mean(rows)

    return {
        "polyp_frames_in_an_episode": flagged_among(True),
        "other_frames_in_an_episode": flagged_among(False),
        "episodes_found": bootstrap.ratio(found, true),
        "false_alarms_a_minute": bootstrap.ratio(false_alarms, minutes),
    }


def _traces(videos: Sequence[Colonoscopy], bootstrap: Bootstrap) -> Traces:
    def stretches(video: Colonoscopy, flags: Flags) -> list[tuple[float, float]]:
        ends = ends_s(video.times_s, video.fps)
        marked = (run for run in runs(flags, video.times_s) if run.label) if len(flags) else ()
        return [(video.times_s[run.start], ends[run.end - 1]) for run in marked]

    shown = np.linspace(0, len(videos) - 1, min(len(videos), MOST_TRACES)).astype(int)
    traces = [
        Trace(
            label=f"Patient {bootstrap.patient_of[index] + 1}",
            x=video.times_s,
            y=[score or 0 for score in video.scores],
            truth=stretches(video, np.array(video.truth, bool)),
            reported=stretches(video, _flagged(video)),
        )
        for index, video in enumerate(videos)
        if index in shown
    ]
    caption = f"{len(traces)} of {len(videos)} recordings."
    return Traces(title="Scores over time", caption=caption, traces=traces)
