"""Summarises a mammography by its breasts and masses, and labels it from a review."""

from collections.abc import Iterator

from scopewise_schemas.base import Side
from scopewise_schemas.errors import InputError
from scopewise_schemas.results import MammographyResult, Mass, SideScore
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
    coded_box,
    counted,
    listed,
    share,
)

_CAPTIONS = {
    "observed": "as observed.",
    "outlined": "with the model's outlines.",
    "benign_counterfactual": "synthetic: anything suspected is redrawn as benign.",
}
_MASS_HEAD = ["Mass", "Probability of a mass", "Malignant, if a mass", "From left", "From top"]
_MASS_FOOTNOTE = (
    "A mass may be benign. Its place is that of its peak, in the whole upright picture."
)
_MASS_COLUMNS = ("masses", "mass_scores", "mass_malignancies", "mass_boxes")
_LABELS = {True: "malignant", False: "benign or normal"}
_HANGING = (Side.RIGHT, Side.LEFT)

_BREAST = Concept("76752008", "Breast", scheme="SCT")
_SIDES = {
    Side.LEFT: Concept("7771000", "Left", scheme="SCT"),
    Side.RIGHT: Concept("24028007", "Right", scheme="SCT"),
}
_SIDE_PROBABILITY = Concept("side-probability", "Model's probability of malignancy in a breast")
_MASS_SCORE = Concept("mass-score", "Model's probability that an outlined area is a mass")
_MASS_MALIGNANCY = Concept("mass-malignancy", "Model's probability of malignancy, if it is a mass")


def _summarise(result: MammographyResult) -> ResultSummary:
    masses = [_mass_cells(name, mass) for score in result.sides for name, mass in _masses(score)]
    return ResultSummary(
        _conclusion(result),
        table=[_MASS_HEAD, *masses] if masses else (),
        footnote=_MASS_FOOTNOTE if masses else "",
        figures=list(_figures(result)),
        findings=list(_findings(result)),
        rows=(_row(score, result.model.outlines) for score in result.sides),
        last_columns=_MASS_COLUMNS,
    )


def _conclusion(result: MammographyResult) -> str:
    sides = listed(f"{share(one.probability)} in the {one.side} breast" for one in result.sides)
    malignancy = f"The model's probability of malignancy is {sides}."
    if not result.model.outlines:
        return malignancy
    if not any(one.lesions for one in result.sides):
        return f"{malignancy} It marks no mass. This does not rule out cancer."
    masses = (
        f"{counted(len(one.lesions), 'mass', 'masses') if one.lesions else 'no mass'} "
        f"in the {one.side} breast"
        for one in result.sides
    )
    return f"{malignancy} It marks {listed(masses)}."


def _masses(score: SideScore) -> list[tuple[str, Mass]]:
    side = score.side.capitalize()
    return [(f"{side} breast, mass {n}", mass) for n, mass in enumerate(score.lesions, 1)]


def _mass_cells(name: str, mass: Mass) -> list[str]:
    return [name, share(mass.score), share(mass.malignancy), *(f"{at:.0%}" for at in mass.peak)]


def _figures(result: MammographyResult) -> Iterator[CaptionedImage]:
    """Yield each breast, with its outlines if it has any, and then the counterfactuals."""
    images = {(image.kind, image.side): image for image in result.images}
    seen = [images.get(("outlined", side)) or images.get(("observed", side)) for side in _HANGING]
    redrawn = [images.get(("benign_counterfactual", side)) for side in _HANGING]
    shown = [*seen, *redrawn]
    if redrawn[1] and not redrawn[0]:
        # Pictures are laid out two to a row, and a redraw must not stand under the other breast.
        shown = [seen[1], redrawn[1], seen[0]]
    for image in filter(None, shown):
        yield CaptionedImage(image, f"{str(image.side).capitalize()}, {_CAPTIONS[image.kind]}")


def _findings(result: MammographyResult) -> Iterator[CodedFinding]:
    values: dict[Concept, float | str]
    for score in result.sides:
        values = {_SIDE_PROBABILITY: score.probability}
        yield CodedFinding(f"{score.side.capitalize()} breast", values, _BREAST, _SIDES[score.side])
    for score in result.sides:
        for name, mass in _masses(score):
            values = {_MASS_SCORE: mass.score, _MASS_MALIGNANCY: mass.malignancy, **coded_box(mass)}
            yield CodedFinding(name, values, _BREAST, _SIDES[score.side])


def _row(score: SideScore, outlines: bool) -> Row:
    masses = score.lesions
    return {
        "side": score.side,
        "probability": score.probability,
        # A model that can't outline has not counted zero masses.
        "masses": len(masses) if outlines else None,
        "mass_scores": " | ".join(f"{mass.score:g}" for mass in masses),
        "mass_malignancies": " | ".join(f"{mass.malignancy:g}" for mass in masses),
        "mass_boxes": " | ".join(" ".join(f"{edge:g}" for edge in mass.box) for mass in masses),
    }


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


TASK = ServiceTask(
    summarise=_summarise,
    accept=_accept,
    check_correction=_check,
    sheet=LabelSheet(("exam", "side", "malignant"), _labels),
    describe=_describe,
    label_row=_label_row,
)
