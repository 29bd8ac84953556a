"""A dataset as a server sends it: pseudonyms that last, and damage that harms one exam."""

import csv
import io
from zipfile import ZipFile

import pytest

from scopewise_media.phantoms import phantom
from scopewise_schemas.base import Task
from scopewise_service.reviews.datasets import DAMAGED
from tests.service.harness import PHANTOM_BUNDLES, SEED, serving
from tests.service.reports.test_route import dicom_still

CERVIX = phantom(Task.COLPOSCOPY, SEED)
DATASET = "/v1/datasets/colposcopy"
PATIENTS = ("PLANTED-É", "PLANTED-E\u0301", "PLANTED-2")


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("clinic"), PHANTOM_BUNDLES) as api:
        yield api


@pytest.fixture(scope="module")
def exams(clinic, tmp_path_factory):
    picture, made = CERVIX.picture(CERVIX.truth()["stage_times_s"]["acetic"]), []
    for patient in PATIENTS:
        stated = {"SpecificCharacterSet": "ISO_IR 192", "PatientID": patient}
        path = dicom_still(tmp_path_factory.mktemp("dicom") / "a", picture, **stated)
        made.append(clinic.upload("colposcopy", path, wait=60, options={"steps": 1}).json())
        assessment = {"adequacy": "inadequate", "inadequate_reason": "PLANTED"}
        review = {"verdict": "accepted", "note": "PLANTED", "assessment": assessment}
        clinic.post(f"/v1/exams/{made[-1]['id']}/reviews", json=review).raise_for_status()
    return made


def export(api):
    """Return the archive, and each exam's pseudonym."""
    content = api.get(f"{DATASET}/archive?phantoms=true").content
    archive = ZipFile(io.BytesIO(content))
    assert archive.testzip() is None
    assert b"PLANTED" not in content
    rows = csv.DictReader(io.StringIO(archive.read("labels.csv").decode()))
    return archive, {row["exam"].removeprefix("exam-"): row["patient"] for row in rows}


def test_a_patient_has_one_pseudonym_that_outlasts_the_index(clinic, exams):
    _, pseudonyms = export(clinic)
    key = clinic.data / "index" / "key"
    kept = key.read_bytes()
    key.write_bytes(bytes(len(kept)))
    _, again = export(clinic)
    key.write_bytes(kept)

    first, second, other = (pseudonyms[exam["id"]] for exam in exams)
    assert first == second != other
    assert again == pseudonyms


@pytest.mark.parametrize("damage", [lambda content: content[:20], lambda content: b"{}"])
@pytest.mark.parametrize(
    "pattern",
    ["exam.json", "outcome.json", "answers/*/result.json", "reviews/*", "patient/*", "uploads/*/*"],
)
def test_a_damaged_file_leaves_only_its_exam_out(clinic, exams, pattern, damage):
    (path,) = clinic.folder_of(exams[0]).glob(pattern)
    whole = path.read_bytes()
    path.write_bytes(damage(whole))
    try:
        archive, pseudonyms = export(clinic)
        left_out = clinic.get(f"{DATASET}?phantoms=true").json()["left_out"]
    finally:
        path.write_bytes(whole)

    assert list(pseudonyms) == [exam["id"] for exam in exams[1:]]
    assert not [name for name in archive.namelist() if exams[0]["id"] in name]
    if pattern.startswith("uploads"):
        assert (
            f"{exams[0]['id']}: the recording is damaged" in archive.read("left-out.txt").decode()
        )
    else:
        assert left_out == {DAMAGED: 1}
