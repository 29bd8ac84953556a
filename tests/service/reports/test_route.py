import io
import shutil
import warnings

import pytest
from pydicom import dcmread
from pypdfium2 import PdfDocument, raw

from scopewise_media.phantoms import phantom
from scopewise_schemas.base import Task
from scopewise_service.exams.records import read_study
from tests.media.recordings import dicom, save
from tests.service.harness import ENDLESS, OPERATION, SEED, frame
from tests.service.reports.reading import text_of

CERVIX = phantom(Task.COLPOSCOPY, SEED)
STUDY = {
    "SpecificCharacterSet": "ISO_IR 100",
    "PatientName": "Tëst^Patient",
    "PatientID": "ID-4711",
    "PatientSex": "U",
    "PatientBirthDate": "1970-01-01",
    "StudyInstanceUID": "1.2.826.0.1.11",
    "SeriesInstanceUID": "1.2.826.0.1.12",
    "AccessionNumber": "A1",
}


def dicom_still(path, picture, **elements):
    height, width = picture.shape[:2]
    with warnings.catch_warnings(action="ignore"):
        return save(dicom(picture.tobytes(), Rows=height, Columns=width, **elements), path)


def report(api, exam, **query):
    return api.get(f"/v1/exams/{exam['id']}/report", params=query)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    picture = CERVIX.picture(CERVIX.truth()["stage_times_s"]["acetic"])
    return dicom_still(tmp_path_factory.mktemp("dicom") / "a.dcm", picture, **STUDY)


@pytest.fixture(scope="module")
def exam(api, source):
    exam = api.upload("colposcopy", source, wait=60).json()
    shutil.rmtree(api.folder_of(exam) / "uploads")  # As the end of its retention does.
    return exam


@pytest.mark.parametrize(
    ("form", "media_type"),
    [("html", "text/html"), ("csv", "text/csv"), ("fhir", "application/fhir+json")],
)
def test_a_report_names_the_files_patient_but_not_in_its_headers(api, exam, form, media_type):
    response = report(api, exam, format=form)

    assert response.headers["content-type"].startswith(media_type)
    assert "colposcopy-phantom" in response.text
    for keyword in ("PatientID", "PatientName"):
        assert STUDY[keyword] in response.text
        assert STUDY[keyword] not in str(response.headers)


def test_the_dicom_report_joins_the_study_of_an_upload_that_has_been_erased(api, exam, source):
    response = report(api, exam, format="dicom")

    document = dcmread(io.BytesIO(response.content))
    assert response.headers["content-disposition"].endswith(f'{exam["id"]}.dcm"')
    for keyword in STUDY.keys() - {"SpecificCharacterSet", "SeriesInstanceUID"}:
        assert document[keyword].value == STUDY[keyword]
    (study,) = document.CurrentRequestedProcedureEvidenceSequence
    (series,) = study.ReferencedSeriesSequence
    (instance,) = series.ReferencedSOPSequence
    assert series.SeriesInstanceUID == STUDY["SeriesInstanceUID"] != document.SeriesInstanceUID
    assert instance.ReferencedSOPInstanceUID == dcmread(source).SOPInstanceUID


def test_a_damaged_earlier_review_does_not_take_the_next_ones_uid(api):
    exam = api.upload("surgery", frame(4), wait=60).json()
    uids = []
    for verdict in ("accepted", "rejected"):
        api.post(f"/v1/exams/{exam['id']}/reviews", json={"verdict": verdict}).raise_for_status()
        uids.append(dcmread(io.BytesIO(report(api, exam, format="dicom").content)).SOPInstanceUID)
    min((api.folder_of(exam) / "reviews").iterdir()).write_text("{")

    assert dcmread(io.BytesIO(report(api, exam, format="dicom").content)).SOPInstanceUID == uids[1]
    assert uids[0] != uids[1]


def test_two_patients_files_join_no_study(tmp_path, source):
    picture = OPERATION.picture(0)
    other = dicom_still(tmp_path / "b.dcm", picture, **STUDY | {"PatientID": "ID-0815"})
    bare = dicom_still(tmp_path / "c.dcm", picture, StudyInstanceUID="1.2\\3.4")
    (tmp_path / "d.jpg").write_bytes(frame(0))

    assert read_study([source, other]) is None
    assert read_study([source, bare]).attributes["PatientID"] == STUDY["PatientID"]
    assert read_study([tmp_path / "d.jpg"]) is None
    assert len(read_study([tmp_path / "d.jpg", source]).instances) == 1
    assert read_study([bare]).model_dump() == {"attributes": {}, "instances": []}


def test_the_page_is_the_default_and_holds_its_pictures(api, exam):
    assert report(api, exam).text.count('src="data:image/jpeg') >= 2


def test_the_pdf_holds_the_pages_pictures_and_names_the_patient(api, exam):
    response = report(api, exam, format="pdf")

    pages = PdfDocument(response.content)
    pictures = [one for page in pages for one in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])]
    assert response.headers["content-type"] == "application/pdf"
    assert response.headers["content-disposition"].endswith(f'{exam["id"]}.pdf"')
    assert len(pictures) == report(api, exam).text.count('src="data:image/')
    assert STUDY["PatientID"] in text_of("pdf", response.content)


def test_an_ended_stream_has_a_report(api):
    with api.stream(fps=1) as live:
        live.ask(frame(0))
        live.end()

    assert 'class="timeline" src="data:' in report(api, {"id": live.first["stream_id"]}).text


def test_refusals_name_their_cause(api, exam, videos):
    running = api.upload("surgery", videos["surgery"], options=ENDLESS).json()
    refusals = {
        (409, "has not ended"): report(api, running),
        (404, "no exam"): report(api, {"id": "0" * 32}),
        (422, "'fhir'"): report(api, exam, format="docx"),
        (422, "`fhir`"): report(api, exam, format="csv", patient="1"),
        (422, "patient"): report(api, exam, format="fhir", patient="a/b"),
    }
    api.delete(f"/v1/exams/{running['id']}")

    for (status, words), response in refusals.items():
        assert response.status_code == status
        assert words in response.json()["detail"]
