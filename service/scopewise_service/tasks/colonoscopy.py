"""Summarises a colonoscopy by its episodes, numbered from 1, and labels it from a review."""

from bisect import bisect_right
from collections.abc import Iterator

from scopewise_media.drawing import timestamp
from scopewise_schemas.results import ColonoscopyResult, Episode
from scopewise_schemas.reviews import ColonoscopyFindings, Span
from scopewise_service.tasks.base import (
    REDRAWN,
    CaptionedImage,
    CodedFinding,
    Concept,
    LabelRow,
    LabelSheet,
    ResultSummary,
    ServiceTask,
    check_within_recording,
    counted,
    ends,
    lasting,
    needs_video,
    share,
    time_cell,
    when,
)

_LISTED, _PICTURED = 6, 2

_COLON = Concept("71854001", "Colon", scheme="SCT")
_EPISODE_PEAK = Concept("episode-peak", "Highest polyp score of an episode")


def _summarise(result: ColonoscopyResult) -> ResultSummary:
    rows = (dict(one, episode=_episode_at(one.time_s, result.episodes)) for one in result.frames)
    if not result.episodes:
        return ResultSummary(
            "No frame reaches the model's threshold. This does not rule out a polyp.",
            figures=list(_figures(result, None)),
            rows=rows,
        )
    episodes = dict(enumerate(result.episodes, 1))
    highest = sorted(episodes, key=lambda number: -episodes[number].peak_score)
    footnote = "Episodes are no count of polyps: one polyp may come into view many times."
    return ResultSummary(
        f"The model suspects a polyp in {counted(len(episodes), 'episode')}, "
        f"{lasting(result.episodes)} in all.",
        table=[
            ["Episode", "From", "To", "Highest score"],
            *(
                [str(number), *ends(episodes[number]), share(episodes[number].peak_score)]
                for number in sorted(highest[:_LISTED])
            ),
        ],
        footnote=f"The {_LISTED} highest are listed. {footnote}" if highest[_LISTED:] else footnote,
        figures=[one for number in sorted(highest[:_PICTURED]) for one in _figures(result, number)],
        findings=[
            CodedFinding(f"Episode {n}", {_EPISODE_PEAK: one.peak_score, **when(one)}, _COLON)
            for n, one in episodes.items()
        ],
        rows=rows,
    )


def _episode_at(time_s: float, episodes: list[Episode]) -> int | None:
    number = bisect_right(episodes, time_s, key=lambda episode: episode.start_s)
    return number if number and time_s < episodes[number - 1].end_s else None


def _figures(result: ColonoscopyResult, number: int | None) -> Iterator[CaptionedImage]:
    name = f"Episode {number}" if number else "The frame with the highest score"
    for image in result.images:
        if image.time_s is not None and _episode_at(image.time_s, result.episodes) == number:
            if image.kind == "observed":
                yield CaptionedImage(image, f"{name}, at {timestamp(image.time_s, tenths=True)}.")
            elif image.kind == "benign_counterfactual" and number:
                yield CaptionedImage(image, REDRAWN)


def _accept(result: ColonoscopyResult) -> ColonoscopyFindings:
    episodes = (one for one in result.episodes if one.end_s > one.start_s)
    return ColonoscopyFindings(
        episodes=[Span(start_s=one.start_s, end_s=one.end_s) for one in episodes]
    )


def _check(findings: ColonoscopyFindings, result: ColonoscopyResult) -> None:
    models_end_s = result.episodes[-1].end_s if result.episodes else 0
    check_within_recording(findings.episodes, result, models_end_s)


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
)
