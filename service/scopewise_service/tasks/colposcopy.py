"""Summarises a colposcopy with a finding for each clock hour, and labels it from a review."""

from collections.abc import Iterator

from scopewise_media.clock import DEGREES_PER_HOUR, HOURS, Dial
from scopewise_schemas.base import Stage
from scopewise_schemas.options import Options
from scopewise_schemas.results import ColposcopyResult, HourScore
from scopewise_schemas.reviews import ColposcopyFindings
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
    listed,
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

_CERVIX = Concept("71252005", "Cervix", scheme="SCT")
_HOUR_PROBABILITY = Concept("hour-probability", "Model's probability for a clock hour")
_CLOCK_HOUR = Concept("clock-hour", "Clock hour, as the examiner sees the cervix")
_BIOPSY_RANK = Concept("biopsy-rank", "Rank among the hours that the model suspects")


def _summarise(result: ColposcopyResult) -> ResultSummary:
    ranks = {hour: rank for rank, hour in enumerate(result.biopsy_hours, 1)}
    kinds = list(_CAPTIONS) if ranks else ["clock", "observed"]
    stages = listed(keyframe.stage for keyframe in result.keyframes if keyframe.used)
    return ResultSummary(
        _conclusion(result.biopsy_hours),
        table=[
            ["Hour", *(str(score.hour) for score in result.hours)],
            ["Probability", *(share(score.probability) for score in result.hours)],
            ["Rank", *(str(ranks.get(score.hour, "")) for score in result.hours)],
        ],
        footnote=f"Hours run clockwise, as the examiner sees the cervix. Stages used: {stages}.",
        figures=[
            CaptionedImage(image, _CAPTIONS[kind])
            for kind in kinds
            for image in result.images
            if image.kind == kind
        ],
        findings=[_finding(score, ranks.get(score.hour)) for score in result.hours],
        rows=(dict(score, biopsy_rank=ranks.get(score.hour)) for score in result.hours),
    )


def _conclusion(hours: list[int]) -> str:
    if not hours:
        return "No hour reaches the model's threshold. This does not rule out disease."
    order = ", in that order" if len(hours) > 1 else ""
    return f"The model suspects {listed(map(str, hours))} o'clock{order}."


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
    sheet=LabelSheet(("exam", "hours", "stage", *Stage), _labels),
    describe=_describe,
    label_row=_label_row,
    assessment=TERMS,
)
