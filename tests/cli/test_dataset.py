"""From reviews on a server to what training reads."""

import csv
import json
from pathlib import Path

import pytest

from scopewise_media.phantoms import MammographyPhantom, phantom
from scopewise_media.stills import encode_png
from scopewise_schemas.base import Side, Stage, Task
from scopewise_training.sources import open_dataset
from tests.console.visit import BUNDLES
from tests.service.harness import Api, serving
from tests.service.reports.made import ASSESSMENT

QUICK = {"steps": 1}


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("clinic"), BUNDLES, api_keys=["ours", "theirs"]) as api:
        yield api


@pytest.fixture
def exported(scopewise, clinic, monkeypatch):
    def export(task, fps=1):
        summary = scopewise("dataset", task, "--out", task, "--server", clinic.url, "--phantoms")
        dataset = open_dataset(Task(task), task, fps)
        assert (dataset.problems, len(dataset.cases)) == ([], summary.json["exams"])
        return dataset, summary.json["left_out"]

    monkeypatch.setenv("SCOPEWISE_API_KEY", "ours")
    return export


def review(api, exam, patient="", assessment=None, **findings):
    body = {"verdict": "accepted", "patient": patient, "assessment": assessment}
    if findings:
        body |= {"verdict": "corrected", "findings": {"task": exam["task"], **findings}}
    api.post(f"/v1/exams/{exam['id']}/reviews", json=body).raise_for_status()


def test_surgery_gives_the_latest_review_of_a_recording_with_its_gaps(clinic, exported, videos):
    first = clinic.upload("surgery", videos["surgery"], wait=120, options=QUICK).json()
    again = clinic.post(f"/v1/exams/{first['id']}/reruns?wait=120", json={}).json()
    review(clinic, again)
    segments = [("Preparation", 0, 2), ("ClippingCutting", 5, 7)]
    review(clinic, first, segments=[{"phase": p, "start_s": s, "end_s": e} for p, s, e in segments])

    dataset, left_out = exported("surgery")

    phases = [annotation.phase for annotation in dataset.cases[0].annotations]
    assert phases[:7] == ["Preparation"] * 2 + [""] * 3 + ["ClippingCutting"] * 2
    assert set(phases[7:]) == {""}
    assert left_out == {"a later review of the same recording counts": 1}
    assert dataset.cases[0].files[0].read_bytes() == videos["surgery"].read_bytes()
    assert json.loads(Path(f"surgery/answers/{first['id']}.json").read_text()) == first["result"]


def test_colonoscopy_gives_the_frames_with_a_polyp(clinic, exported, videos):
    exam = clinic.upload("colonoscopy", videos["colonoscopy"], wait=120, options=QUICK).json()
    review(clinic, exam, episodes=[{"start_s": 0.4, "end_s": 1}])

    [case] = exported("colonoscopy", fps=5)[0].cases

    assert [step for step, annotation in enumerate(case.annotations) if annotation.lesion] == [
        2,
        3,
        4,
    ]


def test_colposcopy_gives_hours_as_they_lie_in_the_picture(clinic, exported, videos):
    cervix = phantom(Task.COLPOSCOPY, 7)
    turned = {"stages": ["iodine", "acetic"], "rotation_deg": 90, "mirrored": True}
    stills = [encode_png(cervix.picture(time_s)) for time_s in (18.9, 7.7)]
    photographed = clinic.upload("colposcopy", *stills, wait=120, options=turned).json()
    filmed = clinic.upload("colposcopy", videos["colposcopy"], wait=120, options=QUICK).json()
    review(clinic, photographed, patient="=MRN 4711", assessment=ASSESSMENT)
    review(clinic, filmed, patient="=mrn 4711", biopsy_hours=[])

    video, pictures = exported("colposcopy", fps=4)[0].cases

    assert set(photographed["result"]["biopsy_hours"]) == {3, 11}
    assert (pictures.hours, video.hours) == ({4, 12}, set())
    assert [annotation.stage for annotation in pictures.annotations] == [Stage.IODINE, Stage.ACETIC]
    assert video.stage_times_s == {k["stage"]: k["time_s"] for k in filmed["result"]["keyframes"]}
    with Path("colposcopy/labels.csv").open() as sheet:
        rows = list(csv.DictReader(sheet))
    assert {row["patient"] for row in rows} == {f"patient-{photographed['id']}"}
    entries = [(row["clinician_swede_total"], row["clinician_impression"]) for row in rows]
    assert entries == [("7", "major"), ("7", "major"), ("", "")]
    assert "Bleeding" not in str(rows)


def test_mammography_gives_pairs_and_single_breasts_and_only_to_their_own_key(
    clinic, exported, scopewise
):
    right, left = (encode_png(MammographyPhantom(7).picture_of(side)) for side in reversed(Side))
    for files, sides in (((right, left), ["right", "left"]), ((left,), ["left"])):
        exam = clinic.upload("mammography", *files, wait=120, options={"sides": sides}).json()
        review(clinic, exam)

    dataset, left_out = exported("mammography")

    case, single = dataset.cases
    assert [(annotation.side, annotation.lesion) for annotation in case.annotations] == [
        ("left", False),
        ("right", True),
    ]
    assert [file.read_bytes() for file in case.files] == [left, right]
    assert ([file.read_bytes() for file in single.files], left_out) == ([left], {})
    command = ("dataset", "mammography", "--server", clinic.url, "--out")
    assert "not empty" in scopewise(*command, "mammography").refusal
    assert "(answered by a phantom model): 2" in scopewise(*command, "real").refusal
    with Api(clinic.url, clinic.data, "theirs") as other:
        assert other.get("/v1/datasets/mammography/archive?phantoms=true").status_code == 409
        assert other.get(f"/v1/exams/{exam['id']}/reviews").status_code == 404
        assert other.post(f"/v1/exams/{exam['id']}/reruns", json={}).status_code == 404
