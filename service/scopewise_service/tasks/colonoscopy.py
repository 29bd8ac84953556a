"""Summarises a colonoscopy by its episodes, annotates its video, and labels it from a review."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from statistics import median_low

import numpy as np

from scopewise_media.annotated_video import Annotation
from scopewise_media.drawing import spans_of, timestamp
from scopewise_schemas.results import ColonoscopyResult, Episode, FrameScore, Lesion, Stretch
from scopewise_schemas.reviews import ColonoscopyFindings, Span
from scopewise_service.tasks.base import (
    REDRAWN,
    CaptionedImage,
    CodedFinding,
    Concept,
    LabelRow,
    LabelSheet,
    ResultSummary,
    Row,
    ServiceTask,
    TimeAxis,
    check_within_recording,
    counted,
    gaps_between,
    lasting,
    listed,
    needs_video,
    share,
    span_at,
    time_cell,
)

_LISTED, _PICTURED = 6, 2
_BOX_COLUMNS = ("box_left", "box_top", "box_right", "box_bottom")
_LEAST_FPS = 0.5
"""The option `fps` goes no lower."""
_ROUNDING_S = 0.002
"""Sampling at two rates may give one frame times that differ by up to this."""
_NO_FRAME = Annotation("not_assessed", "Not assessed: gap in the recording")

_COLON = Concept("71854001", "Colon", scheme="SCT")
_EPISODE_PEAK = Concept("episode-peak", "Highest polyp score of an episode")
_PEAK_TIME = Concept("peak-time", "Time of the highest score, from the start of the recording", "s")
_PEAK_FILE = Concept("peak-file", "Number of the still with the highest score, from 1")
_WITHDRAWAL_TIME = Concept("withdrawal-time", "Withdrawal time, from the caecum", "s")
_ASSESSED_SHARE = Concept("assessed-share", "Share of the time that was assessed")


def _summarise(result: ColonoscopyResult) -> ResultSummary:
    found = replace(_summarise_episodes(result), later_columns=("lesions", "track", *_BOX_COLUMNS))
    if not (withdrawal := result.withdrawal):
        return found
    # The share is rounded down, so that 100% means all of it.
    percent = math.floor(round(100 * withdrawal.assessed_share, 4))
    sentence = (
        f"Withdrawal took {lasting([withdrawal])}, from the caecum at "
        f"{timestamp(withdrawal.start_s, tenths=True)}, and {percent}% of it was assessed."
    )
    values: dict[Concept, float | str] = {
        _WITHDRAWAL_TIME: withdrawal.duration_s,
        _ASSESSED_SHARE: withdrawal.assessed_share,
        **TimeAxis.of(result).coded(withdrawal),
    }
    return replace(
        found,
        conclusion=f"{found.conclusion} {sentence}",
        findings=[*found.findings, CodedFinding("Withdrawal", values, _COLON)],
    )


def _summarise_episodes(result: ColonoscopyResult) -> ResultSummary:
    rows = (_row(frame, result) for frame in result.frames)
    if not result.episodes:
        return ResultSummary(
            "No frame reaches the model's threshold. This does not rule out a polyp.",
            figures=list(_figures(result, None)),
            rows=rows,
        )
    episodes, axis = dict(enumerate(result.episodes, 1)), TimeAxis.of(result)
    highest = sorted(episodes, key=lambda number: -episodes[number].peak_score)
    footnote = "Episodes are no count of polyps: one polyp may come into view many times."
    cells = [_cells(number, episodes[number], axis) for number in sorted(highest[:_LISTED])]
    return ResultSummary(
        f"The model suspects a polyp in {counted(len(episodes), 'episode')}, "
        f"{axis.lasting(result.episodes)} in all.",
        table=[["Episode", "From", "To", "Highest score", "Peak at"][: len(cells[0])], *cells],
        footnote=f"The {_LISTED} highest are listed. {footnote}" if highest[_LISTED:] else footnote,
        figures=[one for number in sorted(highest[:_PICTURED]) for one in _figures(result, number)],
        findings=[_finding(number, episode, axis) for number, episode in episodes.items()],
        rows=rows,
    )


def _cells(number: int, episode: Episode, axis: TimeAxis) -> list[str]:
    peak = [] if episode.peak_s is None else [axis.at(episode.peak_s)]
    return [str(number), *axis.ends(episode), share(episode.peak_score), *peak]


def _finding(number: int, episode: Episode, axis: TimeAxis) -> CodedFinding:
    values: dict[Concept, float | str] = {_EPISODE_PEAK: episode.peak_score, **axis.coded(episode)}
    if episode.peak_s is not None and axis.is_stills:
        values[_PEAK_FILE] = round(episode.peak_s) + 1
    elif episode.peak_s is not None:
        values[_PEAK_TIME] = episode.peak_s
    return CodedFinding(f"Episode {number}", values, _COLON)


def _row(frame: FrameScore, result: ColonoscopyResult) -> Row:
    """Flatten a frame. Of its lesions, only the highest is placed."""
    best = frame.lesions[0] if frame.lesions else None
    row: Row = {
        "time_s": frame.time_s,
        "score": frame.score,
        "episode": _episode_at(frame.time_s, result.episodes),
        # A model that can't outline has not counted zero lesions.
        "lesions": len(frame.lesions) if result.model.outlines else None,
        "track": best.track if best else None,
    }
    for position, column in enumerate(_BOX_COLUMNS):
        row[column] = best.box[position] if best else None
    return row


def _episode_at(time_s: float, episodes: list[Episode]) -> int | None:
    number = bisect_right(episodes, time_s, key=lambda episode: episode.start_s)
    return number if number and time_s < episodes[number - 1].end_s else None


def _figures(result: ColonoscopyResult, number: int | None) -> Iterator[CaptionedImage]:
    """Yield an episode's picture, with its outlines if it has any, and then its counterfactual."""
    name = f"Episode {number}" if number else "The frame with the highest score"
    images = {
        image.kind: image
        for image in result.images
        if image.time_s is not None and _episode_at(image.time_s, result.episodes) == number
    }
    if shown := images.get("outlined") or images.get("observed"):
        outline = ", with the model's outline" if shown.kind == "outlined" else ""
        at = TimeAxis.of(result).at(shown.time_s or 0)
        yield CaptionedImage(shown, f"{name}, at {at}{outline}.")
    if number and (benign := images.get("benign_counterfactual")):
        yield CaptionedImage(benign, REDRAWN)


def _sampling_s(result: ColonoscopyResult) -> tuple[float, float]:
    """Return the step between frames, which a result doesn't state, and the longest wait."""
    from scopewise_inference.reader import longest_hold_s  # It loads ONNX Runtime.

    steps_s = [after.time_s - before.time_s for before, after in pairwise(result.frames)]
    usual_s = [step_s for step_s in steps_s if step_s <= longest_hold_s(_LEAST_FPS)]
    step_s = median_low(usual_s or [1 / _LEAST_FPS])
    return step_s, longest_hold_s(1 / step_s)


def _unlisted_gaps(result: ColonoscopyResult) -> list[Stretch]:
    step_s, longest_s = _sampling_s(result)
    scored = [(frame.time_s, round(frame.time_s + step_s, 6)) for frame in result.frames]
    covered = [*scored, *spans_of(result.not_assessed)]
    return gaps_between(covered, result.input.duration_s, round(longest_s - step_s, 6))


class _PolypAnnotator:
    """Gives each moment of the video the answer that stands then, or says that none does."""

    def __init__(self, result: ColonoscopyResult) -> None:
        self._frames, self._gaps = result.frames, result.not_assessed
        self._threshold = result.model.threshold or 0
        self._step_s, self._longest_hold_s = _sampling_s(result)
        self._end_s = result.input.duration_s

    def __call__(self, time_s: float) -> Annotation:
        late_s = time_s + _ROUNDING_S
        begun = bisect_right(self._gaps, late_s, key=lambda gap: gap.start_s)
        gap = self._gaps[begun - 1] if begun else None
        if gap and late_s < gap.end_s:
            return Annotation("not_assessed", f"Not assessed: {gap.reason.replace('_', ' ')}")
        if not (scored := bisect_right(self._frames, late_s, key=lambda frame: frame.time_s)):
            return _NO_FRAME
        frame, following = self._frames[scored - 1], self._frames[scored : scored + 1]
        next_gap_s = self._gaps[begun].start_s if begun < len(self._gaps) else self._end_s
        until_s = min(following[0].time_s if following else self._end_s, next_gap_s)
        if until_s - frame.time_s > self._longest_hold_s:
            until_s = frame.time_s + self._step_s
        if late_s >= until_s or (gap and gap.start_s > frame.time_s):
            return _NO_FRAME
        if frame.score < self._threshold:
            return Annotation("calm", f"Score {share(frame.score)}")
        lesions = frame.lesions
        if following and following[0].time_s == until_s:
            progress = max(time_s - frame.time_s, 0) / (until_s - frame.time_s)
            lesions = [_moved(lesion, following[0].lesions, progress) for lesion in lesions]
        return Annotation("alarm", f"POLYP SUSPECTED   {share(frame.score)}", lesions)


def _moved(lesion: Lesion, later: list[Lesion], progress: float) -> Lesion:
    """Move an outline part of the way to that of its track in the next answer, if there is one."""
    goal = next((other for other in later if other.track == lesion.track), None)
    if goal is None or len(goal.outline) != len(lesion.outline):
        return lesion
    start, end, places = np.array(lesion.outline), np.array(goal.outline), range(len(goal.outline))
    # Two outlines may begin at different places on the edge, and would shrink on the way.
    turns = end[np.add.outer(places, places) % len(end)]
    end = turns[np.square(turns - start).sum((1, 2)).argmin()]
    return lesion.model_copy(update={"outline": (start + progress * (end - start)).tolist()})


def _accept(result: ColonoscopyResult) -> ColonoscopyFindings:
    episodes = (one for one in result.episodes if one.end_s > one.start_s)
    return ColonoscopyFindings(
        episodes=[Span(start_s=one.start_s, end_s=one.end_s) for one in episodes]
    )


def _check(findings: ColonoscopyFindings, result: ColonoscopyResult) -> None:
    models_end_s = result.episodes[-1].end_s if result.episodes else 0
    check_within_recording(findings.episodes, result, models_end_s)


def _describe(findings: ColonoscopyFindings, axis: TimeAxis) -> str:
    times = listed(map(axis.span, findings.episodes))
    return f"Polyp in view: {times}." if findings.episodes else "No polyp."


def _label_row(findings: ColonoscopyFindings, row: Row) -> str:
    return "polyp" if span_at(float(row["time_s"] or 0), findings.episodes) else "no polyp"


def _labels(findings: ColonoscopyFindings, *_: object) -> Iterator[LabelRow]:
    if not findings.episodes:
        yield 0, {"polyp": "no"}
    for span in findings.episodes:
        yield 0, {"polyp": "yes", "start": time_cell(span.start_s), "end": time_cell(span.end_s)}


TASK = ServiceTask(
    summarise=_summarise,
    accept=_accept,
    check_correction=_check,
    sheet=LabelSheet(("polyp", "start", "end"), _labels, needs_video),
    annotator=_PolypAnnotator,
    describe=_describe,
    label_row=_label_row,
    unlisted_gaps=_unlisted_gaps,
)
