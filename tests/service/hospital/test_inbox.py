import json
import threading

import pytest
from dicomweb_client.web import DICOMwebClient
from pydicom import Dataset, dcmread, uid
from requests import Session

from benchmarks.drill.cluster import eventually
from benchmarks.drill.hospital import (
    RULES,
    STOW_TYPE,
    dicom_still,
    dicom_video,
    encoded,
    stow,
    stow_body,
)
from scopewise import SHIPPED_BUNDLES
from scopewise_media.phantoms import MammographyPhantom
from scopewise_schemas.base import Side
from scopewise_schemas.errors import InputError
from scopewise_service.exams.intake import ExamIntake
from scopewise_service.pacs.instances import read_instance
from scopewise_service.pacs.waiting import WaitingInstances
from scopewise_service.settings import load_settings
from scopewise_service.settings.hospital import Rule
from tests.media.recordings import write_video
from tests.service.harness import OPERATION, SEED, SURGERY_BUNDLE, frame, serving

PICTURE = OPERATION.picture(3)
BREASTS = {side[0].upper(): MammographyPhantom(SEED).picture_of(side) for side in Side}
SURGERY = {"task": "surgery", "model": "surgery-phantom"}


@pytest.fixture(scope="module")
def inbox(tmp_path_factory):
    rules = [
        {"match": {"SeriesDescription": "*white balance*"}, "task": None},
        {"match": {"StudyDescription": "seeded"}, **SURGERY, "options": {"seed": 7}},
        {"match": {"Modality": "XC", "BodyPartExamined": "CERVIX"}, "task": "colposcopy"},
        *RULES,
    ]
    bundles = [SURGERY_BUNDLE, SHIPPED_BUNDLES / "mammography-phantom"]
    settings = {"pacs_rules": rules, "pacs_quiet_s": 0, "max_upload_bytes": 10**7}
    with serving(tmp_path_factory.mktemp("inbox"), bundles, **settings) as api:
        yield api


@pytest.fixture
def study():
    """Give the attributes of a study of its own."""
    number = uid.generate_uid(None)
    return {"StudyInstanceUID": number, "PatientID": f"P{number[-12:]}"}


def mammogram(study, side, view, **attributes):
    stated = {"Modality": "MG", "ImageLaterality": side, "ViewPosition": view}
    return dicom_still(BREASTS[side], **study, **stated, **attributes)


def waiting(api):
    return list((api.data / "inbox").glob("*/*"))


def exams_of(api, study):
    """Wait until no instance waits, and return the study's exams, ended and the oldest first."""

    def ended(exam_id):
        exam = api.get(f"/v1/exams/{exam_id}").json()
        return exam if exam["status"] in ("done", "failed") else None

    eventually(lambda: not waiting(api))
    found = sorted(api.found(patient_id=study["PatientID"]))
    return [eventually(lambda exam_id=exam_id: ended(exam_id)) for exam_id in found]


def files_of(api, exam):
    return [
        dcmread(path).SOPInstanceUID for path in sorted(api.folder_of(exam).glob("uploads/*/*"))
    ]


def uids(*instances):
    return [instance.SOPInstanceUID for instance in instances]


@pytest.mark.parametrize("accept", ["application/dicom+json", "application/dicom+xml"])
def test_dicomweb_client_sends_in_chunks_and_reads_what_was_refused(inbox, study, accept, caplog):
    taken = dicom_still(PICTURE, StudyDescription="Seeded", **study)
    unruled, foreign = dicom_still(PICTURE, Modality="CT", **study), dicom_still(PICTURE)
    with Session() as session, caplog.at_level("INFO", "scopewise_service"):
        session.trust_env = False
        url, headers = f"{inbox.url}/v1/dicomweb", {"Accept": accept}
        client = DICOMwebClient(url, session, headers=headers, chunk_size=10_000)
        answer = client.store_instances([taken, unruled, foreign], study["StudyInstanceUID"])
    assert [one.ReferencedSOPInstanceUID for one in answer.ReferencedSOPSequence] == uids(taken)
    failed = {one.ReferencedSOPInstanceUID: one.FailureReason for one in answer.FailedSOPSequence}
    assert failed == {unruled.SOPInstanceUID: 0x0122, foreign.SOPInstanceUID: 0x0110}
    (exam,) = exams_of(inbox, study)
    assert (exam["status"], exam["task"], exam["options"]["seed"]) == ("done", "surgery", 7)
    ours = [vars(one) for one in caplog.records if one.name.startswith("scopewise")]
    assert ours
    assert study["StudyInstanceUID"] not in repr(ours)


def test_the_status_says_how_much_was_taken(inbox, study):
    ignored = dicom_still(PICTURE, SeriesDescription="The White Balance", **study)
    own = dicom_still(PICTURE, Manufacturer="scopewise", **study)
    document = dicom_still(PICTURE, SOPClassUID=uid.KeyObjectSelectionDocumentStorage, **study)
    del document.PixelData
    assert stow(inbox, ignored, own, document).status_code == 200
    assert stow(inbox, ignored, b"no DICOM").status_code == 202
    refused = stow(inbox, b"", b"no DICOM")
    assert refused.status_code == 409
    assert [one["00081197"]["Value"] for one in refused.json()["0008119A"]["Value"]] == [
        [0xC000]
    ] * 2
    assert exams_of(inbox, study) == []
    assert inbox.metric("dicom_instances_total", outcome="unreadable") == 3


def test_a_study_that_nearly_fits_a_rule_is_refused_where_a_clinician_sees_it(inbox, study):
    for _ in range(2):
        stills = [dicom_still(PICTURE, Modality="XC", **study) for _ in range(2)]
        assert stow(inbox, *stills).status_code == 409
    (exam,) = exams_of(inbox, study)
    assert (exam["task"], "no rule" in exam["error"]) == ("colposcopy", True)
    assert files_of(inbox, exam) == []
    eventually(lambda: exam["id"] in inbox.found(status="failed"))
    assert inbox.post(f"/v1/exams/{exam['id']}/reruns", json={}).status_code == 409
    inbox.post("/v1/patients/erase", json={"patient_id": study["PatientID"]})
    assert not any(study["PatientID"].encode() in one.read_bytes() for one in inbox.stored_files())


def test_a_bad_request_keeps_nothing(inbox, study):
    def post(content, media_type=STOW_TYPE):
        headers = {"Content-Type": media_type}
        return inbox.post("/v1/dicomweb/studies", content=content, headers=headers).status_code

    body = stow_body([dicom_still(PICTURE, **study)] * 2)
    assert post(body[:-100]) == post(b"") == post(stow_body([])) == 400
    assert post(body, "application/dicom") == 415
    assert post(body, STOW_TYPE.replace("dicom", "dicom+json")) == 415
    assert post(iter([body[:-100], bytes(10**7)])) == 413
    assert exams_of(inbox, study) == []
    assert not list((inbox.data).glob("**/dicom"))


def test_a_server_without_rules_takes_nothing(api):
    refused = stow(api, dicom_still(PICTURE))
    assert (refused.status_code, "SCOPEWISE_PACS_RULES" in refused.text) == (404, True)
    assert not {"inbox", "outbox", "leases"} & {path.name for path in api.data.iterdir()}


def test_a_mammogram_makes_an_exam_for_each_view_without_its_raw_twins(inbox, study):
    views = [mammogram(study, side, view) for view in ("CC", "MLO") for side in "LR"]
    raw = mammogram(study, "L", "CC", PresentationIntentType="FOR PROCESSING")
    stow(inbox, raw, *views, views[0])
    exams = exams_of(inbox, study)
    assert [len(exam["result"]["sides"]) for exam in exams] == [2, 2]
    assert {frozenset(files_of(inbox, exam)) for exam in exams} == {
        frozenset(uids(*views[:2])),
        frozenset(uids(*views[2:])),
    }
    stow(inbox, raw, *views)
    assert exams_of(inbox, study) == exams


def test_a_typed_patient_goes_with_the_files_that_a_late_instance_brings_along(inbox, study):
    unnamed, typed = study | {"PatientID": ""}, {"patient_id": study["PatientID"]}
    stow(inbox, dicom_still(PICTURE, AccessionNumber="UNNAMED", **unnamed))
    (first,) = eventually(lambda: inbox.found(accession="UNNAMED"))
    inbox.patch(f"/v1/exams/{first}", json=typed).raise_for_status()

    stow(inbox, dicom_still(PICTURE, **unnamed))

    assert [len(files_of(inbox, exam)) for exam in exams_of(inbox, study)] == [1, 2]


def test_a_late_side_and_a_retake_are_each_judged_with_the_other_breast(inbox, study):
    left, right, retake = (
        mammogram(study, side, "CC", InstanceNumber=number) for number, side in enumerate("LRL")
    )
    stow(inbox, left)
    (alone,) = exams_of(inbox, study)
    stow(inbox, retake, right)
    _, both = exams_of(inbox, study)
    assert files_of(inbox, alone) == uids(left)
    assert files_of(inbox, both) == uids(right, retake)
    # An erased exam leaves a gap, and the later one is still known.
    inbox.delete(f"/v1/exams/{alone['id']}")
    stow(inbox, right)
    assert exams_of(inbox, study) == [both]
    stow(inbox, left)
    assert files_of(inbox, exams_of(inbox, study)[1]) == uids(left, right)


def test_videos_are_joined_in_order_and_stills_are_an_exam_of_their_own(inbox, study, tmp_path):
    path = write_video(tmp_path / "a.mp4", "libx264")
    parts = [dicom_video(path, InstanceNumber=number, **study) for number in (2, 10, 11)]
    stills = [dicom_still(PICTURE, SeriesNumber=number, **study) for number in (1, 2)]
    stow(inbox, stills[1], parts[2], parts[0], stills[0], parts[1])
    exams = exams_of(inbox, study)
    assert [files_of(inbox, exam) for exam in exams] == [uids(*parts), uids(*stills)]
    assert exams[0]["result"]["input"]["duration_s"] == 12


def test_what_cant_be_analysed_is_a_failed_exam_once_and_may_come_again_whole(inbox, study):
    whole = encoded(dicom_still(PICTURE, **study))
    cut = whole[: whole.index(b"\xe0\x7f\x10\x00")]
    for _ in range(2):
        assert stow(inbox, cut).status_code == 200
        (failed,) = exams_of(inbox, study)
    assert (failed["status"], "cut short" in failed["error"]) == ("failed", True)
    stow(inbox, whole)
    assert [exam["status"] for exam in exams_of(inbox, study)] == ["failed", "done"]


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [({"PresentationIntentType": "FOR PROCESSING"}, "FOR PROCESSING"), ({}, "which breast")],
)
def test_a_mammogram_that_is_of_no_use_says_why(inbox, study, attributes, reason):
    stow(inbox, dicom_still(BREASTS["L"], Modality="MG", **attributes, **study))
    (exam,) = exams_of(inbox, study)
    assert reason in exam["error"]


def test_a_process_that_breaks_off_after_the_exam_makes_no_second(inbox, study, monkeypatch):
    def fail_once(*_):
        monkeypatch.undo()
        raise OSError

    monkeypatch.setattr(WaitingInstances, "remove", fail_once)
    stow(inbox, dicom_still(PICTURE, **study))
    assert len(exams_of(inbox, study)) == 1


def test_a_patient_who_is_erased_while_their_exam_is_made_has_none(inbox, study, monkeypatch):
    admit, gathered, erased = ExamIntake._store_exam, threading.Event(), threading.Event()

    def admit_late(*arguments):
        gathered.set()
        erased.wait(60)
        return admit(*arguments)

    monkeypatch.setattr(ExamIntake, "_store_exam", admit_late)
    stow(inbox, dicom_still(PICTURE, **study))
    gathered.wait(60)
    answer = inbox.post("/v1/patients/erase", json={"patient_id": study["PatientID"]})
    erased.set()
    assert answer.json() == {"exams": 0, "files": 1}
    assert exams_of(inbox, study) == []


def test_instances_outlast_a_restart_damage_and_a_full_queue(tmp_path, study):
    stills = [dicom_still(PICTURE, InstanceNumber=number, **study) for number in range(3)]
    settings = {"pacs_rules": RULES, "max_queued_exams": 1, "concurrent_exams": 0}
    with serving(tmp_path, pacs_quiet_s=3600, **settings) as api:
        for still in (*stills, dicom_still(PICTURE, PatientID="ERASED-4711")):
            assert stow(api, still).status_code == 200
        keys = repr(api.stored_files())
        assert not any(one in keys for one in (*study.values(), *uids(*stills)))
        for entry in sorted((tmp_path / "inbox/entries").iterdir())[1::2]:
            entry.write_text("{}")
        erased = api.post("/v1/patients/erase", json={"patient_id": "ERASED-4711"})
        assert erased.json()["files"] == 1
        assert not any(b"ERASED-4711" in path.read_bytes() for path in api.stored_files())
        queued = api.upload("surgery", frame(3)).json()
    with serving(tmp_path, pacs_quiet_s=0, **settings) as api:
        eventually(lambda: api.metric("dicom_instances_waiting") == 4)
        assert api.found() == [queued["id"]]
        api.delete(f"/v1/exams/{queued['id']}")
        (exam_id,) = eventually(api.found)
        assert files_of(api, {"id": exam_id}) == uids(*stills)


@pytest.mark.parametrize(
    ("match", "fits"),
    [
        ({"Modality": ["XC", "e?"], "StudyDescription": "*[left]*"}, True),
        ({"Modality": "ES", "StudyDescription": "left"}, False),
        ({"ImageType": "PRIMARY", "TransferSyntaxUID": uid.ExplicitVRLittleEndian}, True),
        ({"AnatomicRegionSequence": "71854001", "BodyPartExamined": ""}, True),
        ({"AnatomicRegionSequence": "cervix*"}, False),
        ({"BodyPartExamined": "?*"}, False),
    ],
)
def test_a_rule_matches_as_a_dicom_query_does(tmp_path, match, fits):
    still, region = dicom_still(PICTURE, StudyDescription="Colon [Left]"), Dataset()
    region.CodeValue, region.CodeMeaning = "71854001", "Colon"
    still.ImageType, still.AnatomicRegionSequence = ["ORIGINAL", "PRIMARY"], [region]
    (path := tmp_path / "a").write_bytes(encoded(still))
    assert bool(read_instance(path, [Rule(match=match, task="surgery")]).rule) is fits


@pytest.mark.parametrize(
    ("rules", "reason"),
    [
        ("ES=surgery", "JSON list"),
        (json.dumps([{"match": {"Modaliti": "ES"}, "task": "surgery"}]), "no DICOM keyword"),
        (json.dumps([{"Modality": "ES", "task": "surgery"}]), "Modality"),
        (json.dumps([{"task": "surgery", "options": {"sed": 1}}]), "sed"),
    ],
)
def test_a_wrong_rule_stops_the_start(monkeypatch, rules, reason):
    monkeypatch.setenv("SCOPEWISE_PACS_RULES", rules)
    with pytest.raises(InputError, match=reason):
        load_settings()
