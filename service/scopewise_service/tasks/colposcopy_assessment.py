"""Words the colposcopist's own record, once for the console and every report.

The terms are those of IFCPC 2011 (Bornstein et al., Obstet Gynecol 2012;120:166). The Swede score's
items follow IARC's Atlas of Colposcopy.
"""

from collections.abc import Mapping
from typing import Any

from scopewise_schemas.reviews import AssessmentField, AssessmentForm, Choice, ColposcopyAssessment
from scopewise_service.tasks.base import AssessmentTerms, CodedEntry, Concept, Row, printable


def _field(name: str, label: str, choices: Mapping[Any, str]) -> AssessmentField:
    labelled = [Choice(value=value, label=text) for value, text in choices.items()]
    return AssessmentField(name=name, label=label, choices=labelled)


def _swede_item(name: str, label: str, *by_points: str) -> AssessmentField:
    return _field(name, label, dict(enumerate(by_points)))


_GENERAL = [
    _field("adequacy", "Adequacy", {"adequate": "Adequate", "inadequate": "Inadequate"}),
    _field("inadequate_reason", "Inadequate for the reason", {}),
    _field(
        "junction_visibility",
        "Squamocolumnar junction",
        {"complete": "Completely visible", "partial": "Partially visible", "none": "Not visible"},
    ),
    _field("transformation_zone", "Transformation zone", {1: "Type 1", 2: "Type 2", 3: "Type 3"}),
    _field(
        "impression",
        "Impression",
        {
            "normal": "Normal colposcopic findings",
            "minor": "Abnormal, grade 1 (minor)",
            "major": "Abnormal, grade 2 (major)",
            "non_specific": "Abnormal, non-specific",
            "suspicious_for_invasion": "Suspicious for invasion",
            "miscellaneous": "Miscellaneous finding",
        },
    ),
]
_SWEDE = [
    _swede_item(
        "aceto_uptake", "Aceto uptake", "Nil or transparent", "Thin, milky", "Distinct, stearin"
    ),
    _swede_item(
        "margins",
        "Margins and surface",
        "Nil or diffuse",
        "Sharp but irregular, jagged, satellites",
        "Sharp and even, difference in level",
    ),
    _swede_item("vessels", "Vessels", "Fine, regular", "Absent", "Coarse or atypical"),
    _swede_item(
        "lesion_size",
        "Lesion size",
        "Under 5 mm",
        "5 to 15 mm, or 2 quadrants",
        "Over 15 mm, 3 to 4 quadrants, or endocervically undefined",
    ),
    _swede_item(
        "iodine_staining",
        "Iodine staining",
        "Brown",
        "Faintly or patchy yellow",
        "Distinctly yellow",
    ),
]
_TOTAL = AssessmentField(name="total", label="Swede score", choices=[])
_CODES = {
    "adequacy": "adequacy",
    "inadequate_reason": "inadequacy",
    "junction_visibility": "scj-visibility",
    "transformation_zone": "tz-type",
    "impression": "impression",
    "total": "swede-total",
    "aceto_uptake": "swede-aceto",
    "margins": "swede-margins",
    "vessels": "swede-vessels",
    "lesion_size": "swede-size",
    "iodine_staining": "swede-iodine",
}
"""A DICOM code has at most 16 characters."""
_CONCEPTS = {one.name: Concept(_CODES[one.name], one.label) for one in (*_GENERAL, _TOTAL, *_SWEDE)}


def _entries(assessment: ColposcopyAssessment) -> list[CodedEntry]:
    entries = []
    for field in _GENERAL:
        if value := getattr(assessment, field.name):
            text = _label(field, value) if field.choices else printable(value)
            coded = value if isinstance(value, int) else text
            entries.append(CodedEntry(_CONCEPTS[field.name], coded, text))
    if swede := assessment.swede:
        entries.append(CodedEntry(_CONCEPTS[_TOTAL.name], swede.total, f"{swede.total} of 10"))
        for field in _SWEDE:
            points = getattr(swede, field.name)
            text = f"{points}: {_label(field, points)}"
            entries.append(CodedEntry(_CONCEPTS[field.name], points, text))
    return [entry for entry in entries if entry.text]


def _label(field: AssessmentField, value: int | str) -> str:
    return next(choice.label for choice in field.choices if choice.value == value)


def _cells(assessment: ColposcopyAssessment | None) -> Row:
    general = dict(assessment or {})
    swede = dict(general.get("swede") or {})
    return {
        **{f"clinician_{one.name}": general.get(one.name) for one in _GENERAL},
        **{f"clinician_swede_{one.name}": swede.get(one.name) for one in (_TOTAL, *_SWEDE)},
    }


TERMS = AssessmentTerms(
    AssessmentForm(
        title="Colposcopist's assessment, entered by the clinician", fields=_GENERAL, swede=_SWEDE
    ),
    _entries,
    _cells,
)
