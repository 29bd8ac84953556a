"""Summarises a mammography with a finding for each breast, and labels it from a review."""

from collections.abc import Iterator

from scopewise_schemas.base import Side
from scopewise_schemas.errors import InputError
from scopewise_schemas.results import MammographyResult
from scopewise_schemas.reviews import MammographyFindings, SideLabel
from scopewise_service.tasks.base import (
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
)

_CAPTIONS = {
    "observed": "as observed.",
    "benign_counterfactual": "synthetic: anything suspected is redrawn as benign.",
}
_LABELS = {True: "malignant", False: "benign or normal"}
_HANGING = (Side.RIGHT, Side.LEFT)

_BREAST = Concept("76752008", "Breast", scheme="SCT")
_SIDES = {
    Side.LEFT: Concept("7771000", "Left", scheme="SCT"),
    Side.RIGHT: Concept("24028007", "Right", scheme="SCT"),
}
_SIDE_PROBABILITY = Concept("side-probability", "Model's probability of malignancy in a breast")


def _summarise(result: MammographyResult) -> ResultSummary:
    sides = listed(f"{share(one.probability)} in the {one.side} breast" for one in result.sides)
    return ResultSummary(
        f"The model's probability of malignancy is {sides}.",
        figures=[
            CaptionedImage(image, f"{side.capitalize()}, {caption}")
            for kind, caption in _CAPTIONS.items()
            for side in _HANGING
            for image in result.images
            if (image.kind, image.side) == (kind, side)
        ],
        findings=[
            CodedFinding(
                f"{score.side.capitalize()} breast",
                {_SIDE_PROBABILITY: score.probability},
                _BREAST,
                _SIDES[score.side],
            )
            for score in result.sides
        ],
        rows=map(dict, result.sides),
    )


def _accept(result: MammographyResult) -> MammographyFindings:
    if (threshold := result.model.threshold) is None:
        raise InputError("The result states no threshold. Correct it, and label each side.")
    sides = [SideLabel(side=s.side, malignant=s.probability >= threshold) for s in result.sides]
    return MammographyFindings(sides=sides)


def _check(findings: MammographyFindings, result: MammographyResult) -> None:
    assessed = [score.side for score in result.sides]
    if sorted(label.side for label in findings.sides) != assessed:
        raise InputError(f"Label each side that was assessed once: {', '.join(assessed)}.")


def _describe(findings: MammographyFindings, axis: TimeAxis) -> str:
    return " ".join(f"{one.side.capitalize()}: {_LABELS[one.malignant]}." for one in findings.sides)


def _label_row(findings: MammographyFindings, row: Row) -> str | None:
    return next((_LABELS[one.malignant] for one in findings.sides if one.side == row["side"]), None)


def _labels(
    findings: MammographyFindings, result: MammographyResult, *_: object
) -> Iterator[LabelRow]:
    positions = {image.side: int(image.time_s or 0) for image in result.images}
    for label in findings.sides:
        malignant = "yes" if label.malignant else "no"
        yield positions[label.side], {"side": label.side, "malignant": malignant}


def _why_unfit(findings: MammographyFindings, is_stills: bool) -> str | None:
    return "one breast, where training needs both" if len(findings.sides) < len(Side) else None


TASK = ServiceTask(
    summarise=_summarise,
    accept=_accept,
    check_correction=_check,
    sheet=LabelSheet(("exam", "side", "malignant"), _labels, _why_unfit),
    describe=_describe,
    label_row=_label_row,
)
