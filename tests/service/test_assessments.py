"""A colposcopist's own record is kept in a review, and is marked as theirs in every report."""

import csv
import io
import json
import shutil
import subprocess

import numpy as np
import pytest
from fhirclient.models.bundle import Bundle

from scopewise_media.phantoms import phantom
from scopewise_media.stills import encode_png
from scopewise_schemas.base import Task
from scopewise_schemas.reports import ReportFormat
from scopewise_service.reports import render
from tests.service.harness import SEED, frame
from tests.service.reports import made
from tests.service.reports.made import ASSESSMENT
from tests.service.reports.reading import text_of

SWEDE = ASSESSMENT["swede"]
TITLE = "Colposcopist's assessment, entered by the clinician"


def url_of(api, task, file):
    return f"/v1/exams/{api.upload(task, file, wait=60).json()['id']}"


@pytest.fixture(scope="module")
def url(api):
    cervix = phantom(Task.COLPOSCOPY, SEED)
    picture = cervix.picture(cervix.truth()["stage_times_s"]["acetic"])
    return url_of(api, "colposcopy", encode_png(picture))


def review(api, url, assessment, verdict="accepted", **fields):
    return api.post(f"{url}/reviews", json={"verdict": verdict, "assessment": assessment, **fields})


def rendered(form, *reviews):
    return render(made.report(made.outlined_colposcopy(), reviews=reviews), ReportFormat(form))


def test_the_server_adds_up_the_total_and_takes_its_own_answer_back(api, url):
    stored = review(api, url, ASSESSMENT).json()["assessment"]
    changed = stored | {"swede": stored["swede"] | {"vessels": 2}}

    assert stored == ASSESSMENT | {"swede": SWEDE | {"total": 7}}
    assert review(api, url, stored, "rejected").json()["assessment"] == stored
    assert review(api, url, changed).json()["assessment"]["swede"]["total"] == 9
    latest = api.get(f"{url}/summary").json()["reviews"][0]
    assert latest["assessment_title"] == TITLE
    assert {"label": "Vessels", "text": "2: Coarse or atypical"} in latest["assessment_entries"]


def test_the_form_offers_every_choice_that_a_review_takes(api):
    form = api.get("/v1/assessment-forms/colposcopy").json()
    schemas = api.get("/openapi.json").json()["components"]["schemas"]
    taken = schemas["ColposcopyAssessment"]["properties"]
    offered = {
        one["name"]: [choice["value"] for choice in one["choices"]] for one in form["fields"]
    }

    assert {*offered, "swede"} == set(taken)
    for name in ("adequacy", "junction_visibility", "impression"):
        assert offered[name] == taken[name]["anyOf"][0]["enum"]
    assert [item["name"] for item in form["swede"]] == list(SWEDE)
    assert api.get("/v1/assessment-forms/surgery").status_code == 404


@pytest.mark.parametrize(
    ("assessment", "cause"),
    [
        ({}, "at least one entry"),
        ({"swede": {"margins": 1}}, "aceto_uptake"),
        ({"swede": SWEDE | {"vessels": 3}}, "vessels"),
        ({"transformation_zone": 4}, "transformation_zone"),
        ({"adequacy": "inadequate", "inadequate_reason": " "}, "give a reason"),
        ({"adequacy": "adequate", "inadequate_reason": "Blood"}, "give a reason"),
        ({"adequacy": "inadequate", "inadequate_reason": "x" * 201}, "at most 200"),
    ],
)
def test_a_bad_assessment_is_refused_with_its_cause(api, url, assessment, cause):
    response = review(api, url, assessment)

    assert (response.status_code, cause in response.json()["detail"]) == (422, True)


def test_another_task_takes_none(api):
    response = review(api, url_of(api, "surgery", frame(1)), ASSESSMENT)

    assert (response.status_code, "takes no `assessment`" in response.text) == (422, True)


def test_an_exam_that_was_not_assessed_takes_one_and_stays_out_of_datasets(api):
    url = url_of(api, "colposcopy", encode_png(np.zeros((240, 320, 3), np.uint8)))
    findings = {"task": "colposcopy", "biopsy_hours": [3]}

    assert review(api, url, None).status_code == 409
    assert review(api, url, ASSESSMENT).json()["findings"] is None
    assert review(api, url, ASSESSMENT, "corrected", findings=findings).status_code == 201
    sheet = api.get(f"{url}/report?format=csv").content.decode("utf-8-sig")
    (row,) = csv.DictReader(io.StringIO(sheet))
    assert (row["assessed"], row["clinician_swede_total"]) == ("false", "7")
    assert row["clinician_inadequate_reason"] == f"'{ASSESSMENT['inadequate_reason']}"
    left_out = api.get("/v1/datasets/colposcopy?phantoms=true").json()["left_out"]
    assert left_out["not assessed by the model"] == 1


@pytest.mark.parametrize("form", ["html", "pdf", "fhir", "dicom"])
def test_every_report_marks_it_as_the_clinicians(form):
    text = text_of(form, rendered(form, made.review("rejected", assessment=ASSESSMENT)))

    for words in (TITLE, "7 of 10", "Type 3", "grade 2 (major)", ASSESSMENT["inadequate_reason"]):
        assert words in text
    assert TITLE not in text_of(form, rendered(form, made.review("rejected")))


def test_fhir_keeps_it_final_under_a_rejection_and_withdraws_it_when_it_is_dropped():
    first = made.review("rejected", assessment=ASSESSMENT)

    kept, dropped = (
        Bundle(json.loads(rendered("fhir", *reviews)), strict=True).entry[-2]
        for reviews in ([first], [made.review("rejected"), first])
    )

    parts = {part.code.coding[0].code: part for part in kept.resource.component}
    assert (kept.resource.status, kept.resource.performer[0].display) == ("final", "Dr. Ødegård")
    assert (kept.resource.device, kept.resource.meta.security) == (None, None)
    assert [parts[code].valueQuantity.value for code in ("swede-total", "swede-vessels")] == [7, 0]
    assert (dropped.resource.status, dropped.request.url) == ("entered-in-error", kept.request.url)


def test_dicom_names_the_clinician_as_its_observer(tmp_path):
    dsrdump = shutil.which("dsrdump") or pytest.skip("dsrdump is not installed")
    reviewed = made.review("rejected", reviewer="Lee", assessment=ASSESSMENT)
    (tmp_path / "a.dcm").write_bytes(rendered("dicom", reviewed))

    run = subprocess.run([dsrdump, tmp_path / "a.dcm"], capture_output=True, text=True, check=True)

    own = run.stdout.split("Clinician's own assessment")[1]
    assert not run.stderr
    assert '"Person Observer Name")="Lee^"' in own
    assert '"Swede score")="7' in own
