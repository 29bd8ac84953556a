"""A reviewed exam as rows of a clinic's sheet, which docs/datasets.md describes."""

from collections.abc import Iterator

from scopewise_media.clock import DEGREES_PER_HOUR, HOURS, Dial
from scopewise_schemas.base import Side, Stage, Task
from scopewise_schemas.options import Options
from scopewise_schemas.results import ColposcopyResult, Result
from scopewise_schemas.reviews import (
    ColonoscopyFindings,
    ColposcopyFindings,
    Findings,
    MammographyFindings,
    SurgeryFindings,
)

Row = tuple[int, dict[str, str]]
"""A file's position in the upload, and its labels by column."""

COLUMNS: dict[Task, tuple[str, ...]] = {
    Task.COLPOSCOPY: ("exam", "hours", "stage", *Stage),
    Task.COLONOSCOPY: ("polyp", "start", "end"),
    Task.SURGERY: ("phase", "start", "end"),
    Task.MAMMOGRAPHY: ("exam", "side", "malignant"),
}


def why_unfit(findings: Findings, *, is_stills: bool) -> str | None:
    """Why training has no use for an exam, if it has none."""
    match findings:
        case ColonoscopyFindings() | SurgeryFindings() if is_stills:
            return "stills, where training needs a video"
        case MammographyFindings(sides=sides) if len(sides) < len(Side):
            return "one breast, where training needs both"
    return None


def rows(findings: Findings, result: Result, options: Options, *, is_stills: bool) -> Iterator[Row]:
    match findings:
        case ColposcopyFindings():
            assert isinstance(result, ColposcopyResult)
            yield from _colposcopy(findings, result, options, is_stills)
        case ColonoscopyFindings(episodes=[]):
            yield 0, {"polyp": "no"}
        case ColonoscopyFindings():
            for span in findings.episodes:
                yield 0, {"polyp": "yes", "start": _time(span.start_s), "end": _time(span.end_s)}
        case SurgeryFindings():
            for one in findings.segments:
                times = {"start": _time(one.start_s), "end": _time(one.end_s)}
                yield 0, {"phase": _as_text(one.phase), **times}
            yield 0, {"phase": "none", "start": _time(findings.segments[-1].end_s)}
        case MammographyFindings():
            positions = {image.side: int(image.time_s or 0) for image in result.images}
            for label in findings.sides:
                malignant = "yes" if label.malignant else "no"
                yield positions[label.side], {"side": label.side, "malignant": malignant}


def _colposcopy(
    findings: ColposcopyFindings, result: ColposcopyResult, options: Options, is_stills: bool
) -> Iterator[Row]:
    # Training has 12 at the picture's top and counts clockwise, however the dial was turned.
    dial = Dial(rotation_deg=result.rotation_deg, mirrored=result.mirrored)
    turns = (dial.bearing_deg(hour) / DEGREES_PER_HOUR for hour in findings.biopsy_hours)
    upright = sorted(int(turn + 0.5) % HOURS or HOURS for turn in turns)
    # A spreadsheet would make a date or a decimal of "3, 9".
    hours = {"hours": " and ".join(map(str, upright)) or "none"}
    if not is_stills:
        yield 0, hours | {key.stage: _time(key.time_s) for key in result.keyframes}
        return
    found = {int(key.time_s): key.stage for key in result.keyframes}
    for position, stage in (dict(enumerate(options.stages or ())) or found).items():
        yield position, {**hours, "stage": stage}


def _time(time_s: float) -> str:
    return f"{time_s:.6f}".rstrip("0").rstrip(".")


def _as_text(name: str) -> str:
    """After a space a spreadsheet sees no formula, and training drops the space."""
    return f" {name}" if name.startswith(("=", "+", "-", "@")) else name
