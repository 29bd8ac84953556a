"""Every report tells of a colposcopy's extent and stills, and of a mammography's masses."""

import csv
import io
import json

import pytest

from scopewise_schemas.reports import ReportFormat
from scopewise_service.reports import render
from scopewise_service.tasks import summarise
from tests.service.reports import made
from tests.service.reports.reading import text_of

ALL_HOURS = tuple(range(1, 13))
CIRCLING = (ALL_HOURS, ("12-3", "3-6", "6-9", "9-12"), 0.46)


def rendered(form, result):
    return render(made.report(result), ReportFormat(form))


def rows_of(result):
    return list(csv.DictReader(io.StringIO(rendered("csv", result).decode("utf-8-sig"))))


def observations(result, code):
    def value(part):
        return part["valueString"] if "valueString" in part else part["valueQuantity"]["value"]

    return [
        {
            part["code"]["coding"][0]["code"]: value(part)
            for part in (one, *one["component"])
            if "valueCodeableConcept" not in part
        }
        for entry in json.loads(rendered("fhir", result))["entry"]
        if (one := entry["resource"]).get("code", {}).get("coding", [{}])[0].get("code") == code
    ]


@pytest.mark.parametrize(
    ("arguments", "conclusion"),
    [
        (
            (*CIRCLING, 1),
            "The model suspects a lesion that circles the os, in all four quadrants, covering 46% "
            "of the cervix in view. It is most suspicious at 2 o'clock.",
        ),
        (
            (),
            "The model suspects 5 o'clock. It outlines 1 lesion in 2 quadrants (3 to 6 and 6 to 9 "
            "o'clock), covering 12% of the cervix in view. It judged 3 pictures, and 1 disagrees "
            "with the rest.",
        ),
        (
            ((1, 2), ("12-3",), 0.003, 1),
            "The model suspects 2 o'clock. It outlines 1 lesion in 1 quadrant (12 to 3 o'clock), "
            "covering under 1% of the cervix in view.",
        ),
        (((), (), 0, 1), "No hour reaches the model's threshold. This does not rule out disease."),
    ],
)
def test_the_conclusion_gives_the_extent(arguments, conclusion):
    assert summarise(made.outlined_colposcopy(*arguments)).conclusion == conclusion


def test_twelve_hours_of_a_model_without_outlines_are_no_single_site():
    result = made.outlined_colposcopy(*CIRCLING)
    plain = result.model_copy(update={"extent": None, "lesions": [], "stills": []})

    assert "suspects all twelve hours, and most of all 2 o'clock." in summarise(plain).conclusion


@pytest.mark.parametrize("form", ["html", "pdf"])
def test_pages_show_each_still_with_its_own_answer_and_each_mass(form):
    stills = text_of(form, rendered(form, made.outlined_colposcopy()))
    masses = text_of(form, rendered(form, made.outlined_mammography()))

    assert "File 1, acetic: no hour, highest 0.10. DISAGREES with the rest." in stills
    assert "File 3, acetic, the keyframe: 4, 5, 6 and 7 o'clock, highest 0.90. Agrees." in stills
    assert "It marks no mass in the left breast and 2 masses in the right breast." in masses
    assert "Right breast, mass 2 0.60 0.10 25% 70%" in masses


def test_a_lone_redraw_stands_beside_its_own_breast():
    shown = [figure.image.url for figure in summarise(made.outlined_mammography()).figures]

    assert shown == ["observed-left.png", "benign_counterfactual-left.png", "outlined-right.png"]


def test_coded_findings_carry_the_extent_the_stills_and_the_masses():
    cervix = made.outlined_colposcopy(*CIRCLING)

    (extent,) = observations(cervix, "lesion-share")
    stills = observations(cervix, "still-peak")
    masses = observations(made.outlined_mammography(), "mass-score")

    assert list(extent.values()) == [0.46, 4, "12-3, 3-6, 6-9 and 9-12", "yes"]
    assert [(one["first-file"], one["still-peak"], one["still-agrees"]) for one in stills] == [
        (3, 0.9, "yes"),
        (2, 0.9, "yes"),
        (1, 0.1, "no"),
    ]
    assert [(one["mass-score"], one["mass-malignancy"], one["box-top"]) for one in masses] == [
        (0.95, 0.8, 0.3),
        (0.6, 0.1, 0.3),
    ]


def test_the_sheets_new_columns_come_after_all_released_ones():
    hour, side = rows_of(made.outlined_colposcopy())[4], rows_of(made.outlined_mammography())[1]
    released = "status model model_version warnings not_assessed verdict reviewer reviewed_at"
    released = [*released.split(), "reviewer_label", "stretches"]

    assert list(hour)[:13] == ["hour", "probability", "biopsy_rank", *released]
    assert list(hour.values())[13:19] == [
        *("1", "3 to 6 | 6 to 9", "0.124", "false"),
        *("file 3 = 0.9 | file 2 = 0.9 | file 1 = 0.1", "file 1"),
    ]
    assert list(side)[:12] == ["side", "probability", *released]
    assert list(side.values())[12:15] == ["2", "0.95 | 0.6", "0.8 | 0.1"]
    assert rows_of(made.mammography())[0]["masses"] == ""
