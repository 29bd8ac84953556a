"""Summarises a colposcopy by its hours, extent and stills, and labels it from a review."""

from collections.abc import Iterator

from scopewise_media.clock import DEGREES_PER_HOUR, HOURS, Dial
from scopewise_schemas.base import Stage
from scopewise_schemas.options import Options
from scopewise_schemas.results import ColposcopyResult, Extent, HourScore, StillScore
from scopewise_schemas.reviews import ColposcopyFindings
from scopewise_service.tasks.base import (
    FIRST_FILE,
    REDRAWN,
    START,
    CaptionedImage,
    CodedFinding,
    Concept,
    LabelRow,
    LabelSheet,
    ResultSummary,
    Row,
    ServiceTask,
    TimeAxis,
    coded_box,
    counted,
    listed,
    percent,
    share,
    time_cell,
)
from scopewise_service.tasks.colposcopy_assessment import TERMS

_CAPTIONS = {
    "clock": "The keyframe. Check that the dial is centred on the os.",
    "observed": "As observed.",
    "difference": "Where the drawing differs from what was observed.",
    "benign_counterfactual": REDRAWN,
}

_OUTLINED_CLOCK = (
    "The keyframe, with the model's outlines. Check that the dial is centred on the os."
)
_QUADRANTS = 4
_OUTLINE_COLUMNS = (
    *("lesions", "quadrants", "cervix_share", "circles_os"),
    *("still_probabilities", "disagreeing_stills"),
)

_CERVIX = Concept("71252005", "Cervix", scheme="SCT")
_HOUR_PROBABILITY = Concept("hour-probability", "Model's probability for a clock hour")
_CLOCK_HOUR = Concept("clock-hour", "Clock hour, as the examiner sees the cervix")
_BIOPSY_RANK = Concept("biopsy-rank", "Rank among the hours that the model suspects")
_LESION_SHARE = Concept("lesion-share", "Share of the cervix in view that the model outlines")
_QUADRANT_COUNT = Concept("quadrant-count", "Number of quadrants with an outlined lesion")
_QUADRANT_NAMES = Concept("quadrants", "Quadrants with an outlined lesion, by their clock hours")
_CIRCLES_OS = Concept("circles-os", "The lesion circles the os")
_LESION_SCORE = Concept("lesion-score", "Model's score for an outlined lesion")
_STILL_PEAK = Concept("still-peak", "Highest hour probability of one picture, judged alone")
_STILL_HOURS = Concept("still-hours", "Hours of that picture that reach the threshold")
_STILL_AGREES = Concept("still-agrees", "That picture agrees with the others")
_STAGE = Concept("stage", "Stage of the colposcopy")


def _summarise(result: ColposcopyResult) -> ResultSummary:
    ranks = {hour: rank for rank, hour in enumerate(result.biopsy_hours, 1)}
    kinds = list(_CAPTIONS) if ranks else ["clock", "observed"]
    captions = _CAPTIONS | ({"clock": _OUTLINED_CLOCK} if result.lesions else {})
    stages = listed(keyframe.stage for keyframe in result.keyframes if keyframe.used)
    return ResultSummary(
        " ".join([*_conclusion(result), *_agreement(result)]),
        table=[
            ["Hour", *(str(score.hour) for score in result.hours)],
            ["Probability", *(share(score.probability) for score in result.hours)],
            ["Rank", *(str(ranks.get(score.hour, "")) for score in result.hours)],
        ],
        footnote=f"Hours run clockwise, as the examiner sees the cervix. Stages used: {stages}.",
        figures=[
            CaptionedImage(image, captions[kind])
            for kind in kinds
            for image in result.images
            if image.kind == kind
        ],
        appendix=list(_still_figures(result)),
        findings=[
            *(_finding(score, ranks.get(score.hour)) for score in result.hours),
            *_outline_findings(result),
            *_still_findings(result),
        ],
        rows=(
            dict(score, biopsy_rank=ranks.get(score.hour)) | _outline_cells(result, score.hour)
            for score in result.hours
        ),
        last_columns=_OUTLINE_COLUMNS,
    )


def _conclusion(result: ColposcopyResult) -> Iterator[str]:
    """Lead with a lesion that circles the os, since its one peak would read as a small site."""
    peaks, extent = result.biopsy_hours, result.extent
    hours = f"{listed(map(str, peaks))} o'clock{', in that order' if len(peaks) > 1 else ''}"
    if not peaks:
        yield "No hour reaches the model's threshold. This does not rule out disease."
    elif extent and extent.circles_os:
        yield f"The model suspects a lesion that circles the os, {_size(extent)}."
        yield f"It is most suspicious at {hours}."
        return
    elif not extent and len(_suspected(result.hours, result)) == HOURS:
        yield f"The model suspects all twelve hours, and most of all {hours}."
    else:
        yield f"The model suspects {hours}."
    if extent and extent.quadrants and result.lesions:
        yield f"It outlines {counted(len(result.lesions), 'lesion')} {_size(extent)}."


def _size(extent: Extent) -> str:
    names = listed(_quadrants(extent))
    some = f"{counted(len(extent.quadrants), 'quadrant')} ({names} o'clock)"
    where = "all four quadrants" if len(extent.quadrants) == _QUADRANTS else some
    return f"in {where}, covering {percent(extent.share)} of the cervix in view"


def _quadrants(extent: Extent) -> list[str]:
    # A spreadsheet would make a date of "3-6".
    return [quadrant.replace("-", " to ") for quadrant in extent.quadrants]


def _agreement(result: ColposcopyResult) -> Iterator[str]:
    if len(result.stills) > 1:
        count, others = len(result.stills), len(_disagreeing(result))
        verdict = f"{others} disagree{'s' * (others == 1)}" if others else "they agree"
        yield f"It judged {count} pictures, and {verdict}{' with the rest' if others else ''}."


def _disagreeing(result: ColposcopyResult) -> list[str]:
    return [TimeAxis.of(result).at(still.time_s) for still in result.stills if not still.agrees]


def _suspected(scores: list[HourScore], result: ColposcopyResult) -> list[int]:
    threshold = result.model.threshold
    return [one.hour for one in scores if threshold is not None and one.probability >= threshold]


def _still_hours(still: StillScore, result: ColposcopyResult) -> str:
    hours = _suspected(still.hours, result)
    if len(hours) == HOURS:
        return "all twelve hours"
    return f"{listed(map(str, hours))} o'clock" if hours else "no hour"


def _highest(still: StillScore) -> float:
    return max((score.probability for score in still.hours), default=0)


def _still_figures(result: ColposcopyResult) -> Iterator[CaptionedImage]:
    """Yield each still with its own answer. A single one is already shown under the dial."""
    outlined = {image.time_s: image for image in result.images if image.kind == "outlined"}
    for still in sorted(result.stills, key=lambda one: one.time_s):
        if len(result.stills) > 1 and (image := outlined.get(still.time_s)):
            place = TimeAxis.of(result).at(still.time_s).capitalize()
            role = ", the keyframe" if still is result.stills[0] else ""
            answer = f"{_still_hours(still, result)}, highest {share(_highest(still))}"
            agreement = "Agrees." if still.agrees else "DISAGREES with the rest."
            yield CaptionedImage(image, f"{place}, {still.stage}{role}: {answer}. {agreement}")


def _outline_findings(result: ColposcopyResult) -> Iterator[CodedFinding]:
    values: dict[Concept, float | str]
    if extent := result.extent:
        values = {
            _LESION_SHARE: extent.share,
            _QUADRANT_COUNT: len(extent.quadrants),
            _QUADRANT_NAMES: listed(extent.quadrants),
            _CIRCLES_OS: "yes" if extent.circles_os else "no",
        }
        yield CodedFinding("Extent", values, _CERVIX)
    for number, lesion in enumerate(result.lesions, 1):
        values = {_LESION_SCORE: lesion.score, **coded_box(lesion)}
        yield CodedFinding(f"Lesion {number}", values, _CERVIX)


def _still_findings(result: ColposcopyResult) -> Iterator[CodedFinding]:
    is_file = result.input.is_stills
    for number, still in enumerate(result.stills, 1):
        values: dict[Concept, float | str] = {
            _STILL_PEAK: _highest(still),
            FIRST_FILE if is_file else START: round(still.time_s) + 1 if is_file else still.time_s,
            _STAGE: still.stage.value,
            _STILL_HOURS: _still_hours(still, result),
            _STILL_AGREES: "yes" if still.agrees else "no",
        }
        yield CodedFinding(f"Picture {number}", values, _CERVIX)


def _outline_cells(result: ColposcopyResult, hour: int) -> Row:
    if not (extent := result.extent):
        return dict.fromkeys(_OUTLINE_COLUMNS)
    alone = (
        f"{TimeAxis.of(result).at(still.time_s)} = {score.probability:g}"
        for still in result.stills
        for score in still.hours
        if score.hour == hour
    )
    return {
        "lesions": len(result.lesions),
        "quadrants": " | ".join(_quadrants(extent)),
        "cervix_share": extent.share,
        "circles_os": extent.circles_os,
        "still_probabilities": " | ".join(alone),
        "disagreeing_stills": " | ".join(_disagreeing(result)),
    }


def _finding(score: HourScore, rank: int | None) -> CodedFinding:
    values: dict[Concept, float | str] = {
        _HOUR_PROBABILITY: score.probability,
        _CLOCK_HOUR: score.hour,
    }
    if rank:
        values[_BIOPSY_RANK] = rank
    return CodedFinding(f"{score.hour} o'clock", values, _CERVIX)


def _describe(findings: ColposcopyFindings, axis: TimeAxis) -> str:
    hours = listed(map(str, findings.biopsy_hours))
    return f"Biopsy sites: {hours} o'clock." if findings.biopsy_hours else "Biopsy sites: none."


def _label_row(findings: ColposcopyFindings, row: Row) -> str:
    return "biopsy" if row["hour"] in findings.biopsy_hours else "no biopsy"


def _labels(
    findings: ColposcopyFindings, result: ColposcopyResult, options: Options, is_stills: bool
) -> Iterator[LabelRow]:
    # Training has 12 at the picture's top and counts clockwise, however the dial was turned.
    dial = Dial(rotation_deg=result.rotation_deg, mirrored=result.mirrored)
    turns = (dial.bearing_deg(hour) / DEGREES_PER_HOUR for hour in findings.biopsy_hours)
    upright = sorted(int(turn + 0.5) % HOURS or HOURS for turn in turns)
    # A spreadsheet would make a date or a decimal of "3, 9".
    hours = {"hours": " and ".join(map(str, upright)) or "none"}
    if not is_stills:
        yield 0, hours | {key.stage: time_cell(key.time_s) for key in result.keyframes}
        return
    found = {int(key.time_s): key.stage for key in result.keyframes}
    for position, stage in (dict(enumerate(options.stages or ())) or found).items():
        yield position, {**hours, "stage": stage}


TASK = ServiceTask(
    summarise=_summarise,
    accept=lambda result: ColposcopyFindings(biopsy_hours=result.biopsy_hours),
    sheet=LabelSheet(
        ("exam", "hours", "stage", *Stage, "clinician_swede_total", "clinician_impression"), _labels
    ),
    describe=_describe,
    label_row=_label_row,
    assessment=TERMS,
)
