"""The patient and the order on every report, and what a correction or a sign-in changes."""

import csv
import io
import json
from datetime import date

import numpy as np
import pytest
from fhirclient.models.bundle import Bundle
from highdicom import sr
from pydicom import dcmread

from scopewise_service.exams.records import PatientRecord, Study
from scopewise_service.reports import render
from scopewise_service.reports.captures import render_captures
from scopewise_service.reports.dicom_groups import UNITS, code_of, encode, encode_group
from scopewise_service.tasks.base import START, CodedFinding, Concept
from tests.service.reports import made
from tests.service.reports.reading import FORMATS, text_of

FIELDS = {
    "patient_id": "ID<i>47;11",
    "patient_name": 'Tëst-O\'Name^"Žofie" <b>&amp; #x',
    "birth_date": date(1980, 4, 23),
    "accession": "ACC-0123456789-ABCDEF",
    "operator": "Öperator^One",
}
STUDY = Study(attributes={"StudyInstanceUID": "1.2.3", "PatientID": "ID-1"}, instances=[])
UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")

pytestmark = pytest.mark.filterwarnings("ignore:The value length")


def named(make=made.mammography, revision=0, changed=None, **fields):
    record = PatientRecord(format=1, revision=revision, **FIELDS | (changed or {}))
    return made.report(make(), patient_record=record, **fields)


def document_of(report):
    return dcmread(io.BytesIO(render(report, "dicom")))


def captures_of(report):
    return [dcmread(io.BytesIO(content)) for content in render_captures(report)]


@pytest.mark.parametrize("form", ["html", "pdf"])
def test_a_page_shows_every_field_as_text(form):
    words = text_of(form, render(named(), form))

    assert [str(value) for value in FIELDS.values() if str(value) not in words] == []


def test_every_row_of_the_sheet_ends_with_the_patient():
    head, *rows = csv.reader(io.StringIO(render(named(), "csv").decode("utf-8-sig")))

    assert head[-6:] == [*FIELDS, "reviewer_verified"]
    assert [row[-6:-1] for row in rows] == [list(map(str, FIELDS.values()))] * 2


def test_dicom_gives_every_field_back_whole():
    keywords = ("PatientID", "PatientName", "PatientBirthDate", "AccessionNumber", "OperatorsName")
    expected = list((FIELDS | {"birth_date": "19800423"}).values())

    for instance in (document_of(named()), *captures_of(named())):
        assert [str(instance[keyword].value) for keyword in keywords] == expected


@pytest.mark.parametrize("caller_says", [None, "p-1"])
def test_fhir_has_the_exams_own_identifier_beside_the_callers(caller_says):
    entries = Bundle(json.loads(render(named(patient=caller_says), "fhir")), strict=True).entry

    report, *observations, _ = (entry.resource for entry in entries)
    for subject in (one.subject for one in (report, *observations)):
        assert subject.reference == (caller_says and "Patient/p-1")
        assert subject.identifier.value == FIELDS["patient_id"]
        assert subject.display == FIELDS["patient_name"]
    assert report.basedOn[0].identifier.value == FIELDS["accession"]
    assert all(entry.request.ifNoneExist for entry in entries)


def test_a_correction_replaces_what_a_fhir_server_has():
    first, corrected = (
        json.loads(render(named(revision=revision), "fhir"))["entry"][:-1] for revision in (0, 1)
    )

    for sent, update in zip(first, corrected, strict=True):
        address = f"{sent['request']['url']}?{sent['request']['ifNoneExist']}"
        assert update["request"] == {"method": "PUT", "url": address}
        assert sent["resource"]["identifier"][0] in update["resource"]["identifier"]
    links = [link["reference"] for link in corrected[0]["resource"]["result"]]
    assert links == [entry["fullUrl"] for entry in corrected[1:]]


@pytest.mark.parametrize(
    ("changed", "study", "kept"),
    [
        ({"patient_id": "another"}, None, []),
        ({"operator": "another"}, None, ["StudyInstanceUID"]),
        ({"patient_name": "another"}, STUDY, ["StudyInstanceUID"]),
    ],
)
def test_a_correction_gives_new_uids_and_no_study_has_two_patients(changed, study, kept):
    before, after = named(study=study), named(revision=1, changed=changed, study=study)

    for read in (document_of, lambda report: captures_of(report)[0]):
        one, other = read(before), read(after)
        assert [keyword for keyword in UIDS if one[keyword] == other[keyword]] == kept


@pytest.mark.parametrize("study", [None, STUDY])
def test_captures_lie_in_the_reports_study_and_no_review_changes_them(study):
    report = named(made.colonoscopy, study=study)
    reviewed = named(made.colonoscopy, study=study, reviews=[made.review("rejected")])

    captures = captures_of(report)

    assert render_captures(reviewed) == render_captures(report)
    assert {one.StudyInstanceUID for one in captures} == {document_of(report).StudyInstanceUID}
    assert len({one.SOPInstanceUID for one in captures}) == 5
    assert all(one.ImageType[0] == "DERIVED" for one in captures)


def test_a_counterfactual_is_marked_in_its_tags_and_its_pixels():
    captures = captures_of(named())

    is_red = [bool(np.all(one.pixel_array[-1, 0] == (214, 0, 28))) for one in captures]
    assert is_red == [one.SyntheticData == "YES" for one in captures] == [False, False, True, True]
    assert [one.ImageLaterality for one in captures] == ["R", "L", "R", "L"]


@pytest.mark.parametrize("subject", [None, "subject-" * 5])
def test_only_a_signed_in_reviewer_is_called_verified(subject):
    report = named(reviews=[made.review("accepted", signed_in_as=subject)])

    for form in set(FORMATS) - {"csv"}:
        assert ("verified by sign-in" in text_of(form, render(report, form))) == bool(subject)
    assert text_of("csv", render(report, "csv")).split()[-1].endswith(str(bool(subject)).lower())
    (observer,) = document_of(report).VerifyingObserverSequence
    codes = observer.VerifyingObserverIdentificationCodeSequence
    assert [code.LongCodeValue for code in codes] == ([subject] if subject else [])


def test_a_group_is_encoded_as_highdicom_builds_it():
    count, words, site = (Concept(code, code) for code in ("count", "words", "site"))
    finding = CodedFinding("One", {words: "胆嚢", START: 1 / 3, count: 2}, site, words)
    (group,) = sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier("1.2.3", "One"),
        finding_sites=[sr.FindingSite(code_of(site), code_of(words))],
        measurements=[
            sr.Measurement(code_of(one), finding.values[one], UNITS[one.unit])
            for one in (START, count)
        ],
    )
    group.ContentSequence.append(sr.TextContentItem(code_of(words), "胆嚢", "CONTAINS"))

    assert encode_group(finding, "1.2.3") == encode(group)
