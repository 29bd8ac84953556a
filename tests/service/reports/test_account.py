"""Every report tells of an exam's gaps and of its review."""

import csv
import io
import json
import shutil
import subprocess

import pytest
from fhirclient.models.bundle import Bundle
from pydicom import dcmread

from scopewise_schemas.reports import ReportFormat
from scopewise_service.exams.records import Study
from scopewise_service.reports import render
from scopewise_service.tasks import summarise
from tests.service.harness import frame
from tests.service.reports import made
from tests.service.reports.reading import FORMATS, text_of

HOURS = {"task": "colposcopy", "biopsy_hours": [3, 9]}


def rendered(form, result, **fields):
    return render(made.report(result, **fields), ReportFormat(form))


def rows_in(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


def document(result, **fields):
    return dcmread(io.BytesIO(rendered("dicom", result, **fields)))


def test_a_live_operation_with_an_outage_that_is_rejected_says_both_everywhere(api):
    with api.stream() as live:
        for time_s in (0, 1, 2, 62, 63, 64):
            live.ask(frame(0), time_s)
        live.ask('{"type": "end", "time_s": 64}')
    url = f"/v1/exams/{live.first['stream_id']}"
    api.post(f"{url}/reviews", json={"verdict": "rejected", "reviewer": "Dr. Lee"})
    summary = api.get(f"{url}/summary").json()
    reports = {form: api.get(f"{url}/report?format={form}").content for form in FORMATS}

    assert summary["gaps"] == ["No frames, 59 s: 0:03.0–1:02.0."]
    assert summary["table"][1][:2] == ["1  Preparation", "0:06"]
    assert summary["reviews"][0]["statement"].startswith("Rejected by Dr. Lee on 20")
    for form, content in reports.items():
        assert "No frames, 59 s: 0:03.0-1:02.0." in text_of(form, content).replace("–", "-")
        assert "rejected" in text_of(form, content).lower()
        assert "Dr. Lee" in text_of(form, content)
        assert "No clinician has verified" not in text_of(form, content)
    assert reports["csv"].startswith(b"time_s,")
    stretches = [row["stretches"] for row in rows_in(reports["csv"])]
    assert stretches == ["", "", "no_frames 3-62", "", "", ""]


@pytest.mark.parametrize("form", ["html", "pdf", "fhir", "dicom"])
def test_a_correction_stands_beside_the_unchanged_answer(form):
    reviews = [made.review("corrected", HOURS), made.review("rejected")]

    text = text_of(form, rendered(form, made.colposcopy(), reviews=reviews))

    assert "Corrected by Dr. Ødegård on 2026-01-03 09:30 UTC." in text
    assert "Correction: Biopsy sites: 3 and 9 o'clock." in text
    assert "The model suspects 12, 9 and 7 o'clock, in that order." in text
    assert "Rejected" not in text


@pytest.mark.parametrize(
    ("make", "findings", "labels"),
    [
        (made.colposcopy, HOURS, ["no biopsy", "no biopsy", "biopsy"]),
        (
            made.colonoscopy,
            {"task": "colonoscopy", "episodes": [{"start_s": 1, "end_s": 2}]},
            ["no polyp", "polyp", "no polyp"],
        ),
        (
            made.surgery,
            {"task": "surgery", "segments": [{"phase": "Phase1", "start_s": 1, "end_s": 2}]},
            ["", "Phase1", ""],
        ),
        (
            made.mammography,
            {"task": "mammography", "sides": [{"side": "left", "malignant": True}]},
            ["malignant", ""],
        ),
    ],
)
def test_the_sheet_adds_the_reviewers_labels_after_the_released_columns(make, findings, labels):
    reviews = [made.review("corrected", findings, "=cmd\n()")]
    before, after = (rows_in(rendered("csv", make(), reviews=given)) for given in ([], reviews))

    assert [row["reviewer_label"] for row in after[:3]] == labels
    assert {(row["verdict"], row["reviewer"]) for row in after} == {("corrected", "'=cmd ()")}
    released = list(before[0])[: list(before[0]).index("warnings") + 1]
    assert not {"lesions", "phase_name", "not_assessed", "verdict"} & set(released)
    for old, new in zip(before, after, strict=True):
        assert [old[name] for name in released] == list(new.values())[: len(released)]


@pytest.mark.parametrize(
    ("verdict", "status", "flags"),
    [
        ("accepted", "final", ("COMPLETE", "VERIFIED", "FINAL")),
        ("corrected", "corrected", ("COMPLETE", "VERIFIED", "FINAL")),
        ("rejected", "entered-in-error", ("PARTIAL", "UNVERIFIED", "PRELIMINARY")),
    ],
)
def test_a_review_makes_a_new_version_with_its_own_status(verdict, status, flags, tmp_path):
    findings = None if verdict == "rejected" else HOURS
    result, reviews = made.colposcopy(), [made.review(verdict, findings, "A^B\\C=" + "é" * 90)]
    first, second = (
        Bundle(json.loads(rendered("fhir", result, reviews=given)), strict=True).entry
        for given in ([], reviews)
    )
    earlier, later = document(result), document(result, reviews=reviews)

    report = second[0].resource
    assert (report.status, report.meta.versionId) == (status, "2")
    assert [link.reference for link in report.result] == [one.fullUrl for one in second[1:-1]]
    assert second[0].request.method == "PUT"
    assert second[0].request.url.endswith(first[0].resource.identifier[0].value)
    assert second[-2].resource.valueString == verdict
    assert (later.CompletionFlag, later.VerificationFlag, later.PreliminaryFlag) == flags
    (series,) = later.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
    replaced = series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID
    assert replaced == earlier.SOPInstanceUID != later.SOPInstanceUID
    assert (later.StudyDate, later.ContentDate) == ("20260102", "20260103")
    later.save_as(tmp_path / "a.dcm")
    dsrdump = shutil.which("dsrdump") or pytest.skip("dsrdump is not installed")
    run = subprocess.run([dsrdump, tmp_path / "a.dcm"], capture_output=True, check=True)
    assert not [line for line in run.stderr.splitlines() if b"ISO_IR 192" not in line]


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ("-0500", ("20260101", "220405", "-0500")),
        ("", ("20260102", "030405", "+0000")),
        ("CET", ("20260102", "030405", "+0000")),
    ],
)
def test_dicom_dates_carry_their_time_zone(stated, expected):
    attributes = {"StudyInstanceUID": "1.2.3", "TimezoneOffsetFromUTC": stated}

    found = document(made.mammography(), study=Study(attributes=attributes, instances=[]))

    assert (found.ContentDate, found.ContentTime, found.TimezoneOffsetFromUTC) == expected


@pytest.mark.parametrize("make", [made.colposcopy, made.colonoscopy, made.surgery])
def test_a_stills_position_is_not_coded_as_seconds(make):
    result = make()
    stills = result.model_copy(update={"input": result.input.model_copy(update={"duration_s": 0})})

    codes = {one.value for one in document(stills).iterall() if one.keyword == "CodeValue"}

    assert "first-file" in codes
    assert "s" not in codes


@pytest.mark.parametrize(
    ("make", "listed_as", "spans"),
    [(made.surgery, "steps", "segments"), (made.colonoscopy, "frames", "not_assessed")],
)
def test_the_gap_of_a_result_that_an_early_release_stored_is_still_told(make, listed_as, spans):
    result = make()
    kept = {
        listed_as: [one for one in getattr(result, listed_as) if not 20 <= one.time_s < 80],
        spans: [one for one in getattr(result, spans) if not 20 <= one.start_s < 80],
    }

    assert not [line for line in summarise(result).gaps if "No frames" in line]
    assert "No frames, 1 min 0 s: 0:20.0–1:20.0." in summarise(result.model_copy(update=kept)).gaps


def test_a_loss_of_unknown_length_is_told():
    result = made.surgery()
    partial = result.model_copy(update={"input": result.input.model_copy(update={"partial": True})})

    assert summarise(partial).gaps == ["Part of the recording is missing. The warnings say which."]
