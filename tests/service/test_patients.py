"""An exam's patient is typed or read, corrected, inherited, and erased."""

import errno
import io
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import Dataset, uid

from benchmarks.drill.cluster import eventually
from scopewise_schemas.patients import TypedPatient, parse_birth_date
from scopewise_service.exams import records
from scopewise_service.storage.files import FolderFiles
from scopewise_service.storage.scratch import Scratch
from tests.service.harness import PHANTOM_BUNDLES, frame, serving

TYPED = {
    "patient_id": "ID-7/<b>",
    "patient_name": 'Müller-O\'Test^Zoë "Z"',
    "birth_date": "1980-04-23",
    "accession": "ACC 0042",
    "operator": "Placeholder^Pat",
}
STILL = frame(3)


def dicom(**attributes):
    dataset = Dataset()
    dataset.set_pixel_data(np.asarray(Image.open(io.BytesIO(STILL))), "RGB", 8)
    dataset.SOPClassUID, dataset.SpecificCharacterSet = uid.VLEndoscopicImageStorage, "ISO_IR 100"
    dataset.update(attributes)
    dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


OF_DICOM = dicom(
    PatientID="D-1", PatientName="Müller^Zoë^Ann", PatientBirthDate="19800423", AccessionNumber="A1"
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("data"), PHANTOM_BUNDLES) as api:
        yield api


@pytest.fixture
def api(server):
    yield server
    for exam_id in server.found():
        server.delete(f"/v1/exams/{exam_id}")


def exam_of(api, file=STILL, **fields):
    return api.upload("colonoscopy", file, wait=60, **fields).raise_for_status().json()


def rerun(api, exam):
    return api.post(f"/v1/exams/{exam['id']}/reruns?wait=60", json={}).raise_for_status().json()


def patient_of(exam):
    return {name: exam[name] for name in TYPED if exam[name]}


def holding(api, text):
    return [path for path in api.stored_files() if text.encode() in path.read_bytes()]


def test_typed_fields_come_back_whole_and_a_rerun_inherits_them(api):
    exam = exam_of(api, **TYPED)

    assert patient_of(exam) == patient_of(rerun(api, exam)) == TYPED
    assert [patient_of(one) for one in api.get("/v1/exams").json()["exams"]] == [TYPED] * 2
    assert not [path for path in api.data.rglob("*") if "ID-7" in str(path) or "ACC" in path.name]


def test_a_file_gives_the_patient_and_typing_fills_what_it_lacks(api):
    typed = {"patient_name": "zoe MULLER", "birth_date": "19800423", "operator": "Op"}

    assert patient_of(exam_of(api, OF_DICOM, patient_id=" D-1 ", accession="", **typed)) == {
        "patient_id": "D-1",
        "patient_name": "Müller^Zoë^Ann",
        "birth_date": "1980-04-23",
        "accession": "A1",
        "operator": "Op",
    }


@pytest.mark.parametrize(
    "typed",
    [
        {"patient_id": "D-2"},
        {"patient_name": "Müller^Eve"},
        {"birth_date": "1980-04-24"},
        {"accession": "A2"},
    ],
)
def test_a_field_that_contradicts_the_file_is_refused(api, typed):
    ((field, value),) = typed.items()
    exam = exam_of(api, OF_DICOM)

    for reply in (
        api.upload("colonoscopy", OF_DICOM, **typed),
        api.patch(f"/v1/exams/{exam['id']}", json=typed),
    ):
        assert (reply.status_code, reply.json()["code"]) == (422, "patient_mismatch")
        assert field in reply.text
        assert value not in reply.text
    assert [patient_of(one) for one in api.search()["exams"]] == [patient_of(exam)]


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("birth_date", "03/04/1980", "year first"),
        ("birth_date", "1980-02-30", "no such day"),
        ("patient_id", "A\\B", "backslash"),
        ("patient_name", "Two\nlines", "line break"),
        ("accession", "9" * 65, "64"),
    ],
)
def test_a_field_that_cannot_be_kept_is_refused_with_its_cause(api, field, value, cause):
    reply = api.upload("colonoscopy", STILL, **{field: value})

    assert reply.status_code == 422
    assert cause in reply.json()["detail"]
    assert value not in reply.json()["detail"]


@pytest.mark.parametrize(
    ("charset", "stated", "typed"),
    [
        ("ISO_IR 192", "Sørensen^Łucja", "Lucja Sorensen"),
        ("GB18030", "=王^小东", "王小东"),
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎=やまだ^たろう", "山田太郎"),
    ],
)
def test_a_name_agrees_and_is_found_as_people_type_it(api, charset, stated, typed):
    file = dicom(SpecificCharacterSet=charset, PatientName=stated)

    exam = exam_of(api, file, patient_name=typed)

    assert exam["patient_name"] == stated
    assert api.found(text=typed) == [exam["id"]]
    assert api.upload("colonoscopy", file, patient_name="王东").status_code == 422


def test_an_id_is_the_same_whatever_its_padding_and_the_form_of_its_accents(api):
    files = dicom(PatientID=" É1"), dicom(PatientID="É1")

    assert api.upload("colonoscopy", *files).json()["patient_id"] == "É1"
    assert exam_of(api, files[0], patient_id="E\u03011")["patient_id"] == "É1"


def test_a_disk_that_fails_while_a_header_is_read_makes_no_exam_without_a_patient(api, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(records, "read_header", fail)

    assert api.upload("colonoscopy", OF_DICOM).status_code == 503


@given(st.dates(date(1000, 1, 1)), st.sampled_from(["%Y%m%d", "%Y-%m-%d", "%Y.%m.%d", " %Y/%m/%d"]))
def test_any_date_with_its_year_first_is_read(day, form):
    assert parse_birth_date(day.strftime(form)) == day


def test_a_patient_is_in_no_repr():
    assert repr(TypedPatient(**TYPED)) == "TypedPatient()"


def test_a_correction_reaches_the_reruns_and_leaves_no_trace(api):
    first = exam_of(api, patient_id="WRONG-1", patient_name="Kept", accession="WRONG-2")
    second = rerun(api, first)
    other = exam_of(api, patient_id="OTHER")

    reply = api.patch(f"/v1/exams/{second['id']}", json={"patient_id": "RIGHT", "accession": None})

    assert patient_of(reply.json()) == {"patient_id": "RIGHT", "patient_name": "Kept"}
    assert api.found(patient_id="RIGHT") == [second["id"], first["id"]]
    assert api.found(patient_id="OTHER") == [other["id"]]
    assert (
        api.search(patient_id="WRONG-1")["count"] == api.search(accession="WRONG-2")["count"] == 0
    )
    assert not holding(api, "WRONG")
    assert api.patch(f"/v1/exams/{first['id']}", json={"task": "surgery"}).status_code == 422
    assert api.patch(f"/v1/exams/{'0' * 32}", json={}).status_code == 404


def test_a_correction_that_cannot_be_made_says_why(api):
    address = f"/v1/exams/{exam_of(api, OF_DICOM)['id']}"
    half_an_emoji, as_json = '{"operator": "\\ud83d"}', {"Content-Type": "application/json"}

    assert api.patch(address, json={"accession": None}).json()["code"] == "patient_mismatch"
    assert api.patch(address, json={"operator": None}).status_code == 200
    assert "surrogate" in api.patch(address, content=half_an_emoji, headers=as_json).text
    with api.stream() as live:
        address = f"/v1/exams/{live.first['stream_id']}"
        assert api.patch(address, json={"accession": "A"}).status_code == 409
        live.end()
    assert api.patch(address, json={"accession": "A"}).json()["accession"] == "A"


def test_corrections_of_different_fields_at_once_all_count(api):
    exams = [first := exam_of(api), rerun(api, first)]

    def correct(exam, field):
        api.patch(f"/v1/exams/{exam['id']}", json={field: TYPED[field]}).raise_for_status()

    with ThreadPoolExecutor(len(TYPED)) as pool:
        list(pool.map(correct, exams * len(TYPED), TYPED))

    assert [patient_of(exam) for exam in api.search()["exams"]] == [TYPED] * 2


def test_a_key_that_is_used_for_a_second_rerun_does_not_move_the_first_to_its_patient(api):
    own, other = (f"/v1/exams/{exam_of(api, patient_id=one)['id']}/reruns" for one in "AB")
    once = {"Idempotency-Key": "k"}
    made = api.post(own, json={}, headers=once).json()["id"]

    assert api.post(other, json={}, headers=once).status_code == 422
    assert api.post(own, json={}, headers=once).json()["id"] == made
    assert made in api.found(patient_id="A")


def test_an_idempotency_key_is_not_taken_for_another_patient(api):
    once = {"Idempotency-Key": "k"}
    exam = exam_of(api, patient_id="A", headers=once)

    assert exam_of(api, patient_id="A", headers=once)["id"] == exam["id"]
    assert api.upload("colonoscopy", STILL, patient_id="B", headers=once).status_code == 422


def test_an_exam_is_erased_with_its_reruns_and_theirs_only_when_asked(api):
    chain = [exam_of(api)]
    for _ in range(3):
        chain.append(rerun(api, chain[-1]))
    first, second, third, _ = (f"/v1/exams/{exam['id']}" for exam in chain)
    sibling, other = rerun(api, chain[0])["id"], exam_of(api)["id"]

    api.delete(third)
    assert len(api.found()) == 5
    api.delete(f"{second}?reruns=true")
    assert api.found() == [other, sibling, chain[0]["id"]]
    api.delete(first)
    assert api.delete(f"{first}?reruns=true").status_code == 204
    assert api.found() == [other]
    assert api.delete(f"{first}?reruns=true").status_code == 404


def test_erasing_a_patient_leaves_nothing_of_them_and_all_of_another(api):
    other = exam_of(api, patient_id="D-11")
    eventually(lambda: not list((api.data / "pending").iterdir()))
    before = api.stored_files()
    rerun(api, exam_of(api, OF_DICOM, headers={"Idempotency-Key": "k"}))
    typed = exam_of(api, patient_id="D-1")
    api.post(f"/v1/exams/{typed['id']}/reviews", json={"verdict": "accepted"}).raise_for_status()

    reply = api.post("/v1/patients/erase", json={"patient_id": "D-1"})

    assert reply.json() == {"exams": 3, "files": 0}
    assert api.found() == [other["id"]]
    assert eventually(lambda: api.stored_files() == before)
    assert api.post("/v1/patients/erase", json={"patient_id": " "}).status_code == 422


def test_a_patient_is_erased_from_a_full_disk(api, monkeypatch):
    def needing_room(write):
        def attempt(*arguments, **options):
            if folder.exists():
                raise OSError(errno.ENOSPC, "No space left on device")
            return write(*arguments, **options)

        return attempt

    folder, tus = api.folder_of(exam_of(api, OF_DICOM)), {"Tus-Resumable": "1.0.0"}
    upload = api.post("/v1/uploads", headers=tus | {"Upload-Length": "10000000"})
    part = {"Upload-Offset": "0", "Content-Type": "application/offset+octet-stream"}
    api.patch(upload.headers["location"], content=OF_DICOM, headers=tus | part).raise_for_status()
    eventually(lambda: not list((api.data / "pending").iterdir()))
    for kind, name in ((Scratch, "folder"), (FolderFiles, "write"), (FolderFiles, "touch")):
        monkeypatch.setattr(kind, name, needing_room(getattr(kind, name)))

    reply = api.post("/v1/patients/erase", json={"patient_id": "D-1"})

    assert reply.json() == {"exams": 1, "files": 1}
    assert not holding(api, "D-1")


def test_a_patient_is_erased_from_exams_that_were_restored_a_moment_ago(api, tmp_path):
    folder = api.folder_of(exam := exam_of(api, patient_id="BACK"))
    shutil.copytree(folder, tmp_path / "backup")
    api.delete(f"/v1/exams/{exam['id']}")
    eventually(lambda: not list((api.data / "pending").iterdir()))
    shutil.copytree(tmp_path / "backup", folder)

    assert api.post("/v1/patients/erase", json={"patient_id": "BACK"}).json()["exams"] == 1
    assert not folder.exists()


def test_an_exam_restored_without_its_markers_is_analysed_and_expires(api, tmp_path):
    ended, unfinished = (api.folder_of(exam_of(api, patient_id="BACK")) for _ in range(2))
    shutil.copytree(ended, tmp_path / ended.relative_to(api.data))
    shutil.copytree(unfinished, copy := tmp_path / unfinished.relative_to(api.data))
    (copy / "outcome.json").unlink()

    with serving(tmp_path, PHANTOM_BUNDLES, retention_s=0) as restored:
        restored.reaches(unfinished.name, "done")
        eventually(lambda: not list(tmp_path.glob("exams/*/*/uploads")))
        assert restored.search(patient_id="BACK", status="done")["count"] == 2


def test_results_have_a_retention_of_their_own(tmp_path):
    with serving(tmp_path, PHANTOM_BUNDLES, result_retention_s=2) as api:
        exam_id = api.upload("colonoscopy", STILL, patient_id="OLD").json()["id"]
        assert api.get("/v1/limits").json()["result_retention_s"] == 2

        eventually(lambda: not api.stored_files())

    (audit,) = (tmp_path / "audit").iterdir()
    assert [exam_id in line for line in audit.open() if "expire_exam" in line] == [True]
