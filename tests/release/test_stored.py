"""The files that a release wrote still open whole. `stored.py` says how they were written."""

import io
import json
import shutil
import zipfile

import pydicom
import pytest

from scopewise_schemas.manifest import Manifest
from tests.release.facts import differences
from tests.release.recipes import flatten
from tests.release.stored import (
    FOR_EVER,
    PATIENT,
    STREAMS,
    content_of,
    steps_in,
    stream_frames,
    upload_once,
    without_latency,
)
from tests.release.support import RELEASES, attempt, command, label, pinned
from tests.service.harness import serving

TOLERANCE = 1e-3
"""This allows for another CPU's rounding."""
EXPORTED = ("surgery", "colposcopy")
"""An export takes many seconds, so one run of each method is exported."""


def read(path):
    return json.loads(path.read_text())


def assert_kept(recorded, current, tolerance=0):
    found = differences(recorded, current, tolerance)
    assert not found, "\n".join(found[:20])


def analyze(release, task, bundle):
    recorded = read(release / "bundles" / f"{task}.json")
    files = [release / "inputs" / name for name in recorded["files"]]
    options = json.dumps(recorded["options"])
    return command("analyze", task, *files, "--model", bundle, "--options", options)


@pytest.mark.parametrize("file", pinned("bundles/*.json"), ids=label)
def test_a_bundle_opens_whole_and_gives_its_recorded_result(file):
    bundle = file.with_suffix("")
    manifest = Manifest.model_validate_json((bundle / "manifest.json").read_text())

    assert_kept(read(bundle / "manifest.json"), manifest.model_dump(mode="json"))
    assert_kept(read(file)["result"], analyze(file.parents[1], file.stem, bundle), TOLERANCE)


@pytest.mark.parametrize("file", pinned("runs/*.json"), ids=label)
def test_a_run_resumes_and_exports(file, tmp_path):
    recorded, stored = read(file), read(file.with_suffix("") / "run.json")
    run = shutil.copytree(file.with_suffix(""), tmp_path / "run")

    status, printed, log = attempt(*recorded["command"], "--out", run)

    assert status == 0, log
    # No finished step is repeated, and the next losses are those of the stored weights.
    steps, left = steps_in(log), recorded["steps_left"]
    assert [number for number, _ in steps] == [number for number, _ in left]
    assert_kept(left[:2], steps[:2], 0.01 * left[0][1])
    settings = flatten(printed["settings"])
    for key, value in flatten(stored["settings"]).items():
        assert settings[key] == value if key in settings else value in settings.values(), key
    provenance = {k: v for k, v in stored["provenance"].items() if k != "class_counts"}
    kept = {key: stored[key] for key in ("task", "preset", "data_sha256", "processes")}
    assert_kept(kept | {"provenance": provenance}, read(run / "run.json"))

    if file.stem in EXPORTED:
        command("export", run, "--out", bundle := tmp_path / "bundle")
        expected = {"provenance": provenance, "config": printed["config"]}
        assert_kept(expected, read(bundle / "manifest.json"))
        assert analyze(file.parents[1], stored["task"], bundle)["assessed"]


@pytest.fixture(scope="module", params=RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def server(release, tmp_path_factory):
    data = shutil.copytree(release / "data", tmp_path_factory.mktemp("stored") / "data")
    with serving(data, [release / "bundles"], **FOR_EVER) as api:
        yield api


def test_exams_reviews_and_previews_come_back_as_they_were(release, server):
    recorded = read(release / "exams.json")
    listed = {exam["id"]: exam for exam in server.get("/v1/exams").json()["exams"]}

    assert_kept({exam["id"]: exam for exam in recorded["listed"]}, listed)
    replies = {path: content_of(server.get(path)) for path in recorded["replies"]}
    assert_kept(recorded["replies"], replies)


def test_a_stored_idempotency_key_leads_to_its_exam(release, server):
    exam = upload_once(server, release / "inputs/surgery.mp4")

    assert exam["id"] == read(release / "exams.json")["uploaded_once"]


def test_a_stored_upload_is_analysed_again_with_its_options(release, server):
    recorded = read(release / "exams.json")
    path = f"/v1/exams/{recorded['uploaded_once']}"

    rerun = server.post(f"{path}/reruns?wait=60", json={}).json()

    assert_kept(recorded["replies"][path]["result"]["steps"], rerun["result"]["steps"], TOLERANCE)


def test_a_stored_study_reaches_the_dicom_report(release, server):
    reply = server.get(f"/v1/exams/{read(release / 'exams.json')['of_dicom']}/report?format=dicom")

    report = pydicom.dcmread(io.BytesIO(reply.raise_for_status().content))

    assert {keyword: str(report[keyword].value) for keyword in PATIENT} == PATIENT
    cited = {part.value for part in report.iterall() if part.keyword == "ReferencedSOPInstanceUID"}
    assert pydicom.dcmread(release / "inputs/cervix.dcm").SOPInstanceUID in cited


def test_stored_exams_are_found_and_erased_with_their_patient(release, tmp_path):
    recorded = read(release / "exams.json")
    of_dicom, listed = recorded["of_dicom"], {exam["id"] for exam in recorded["listed"]}
    data = shutil.copytree(release / "data", tmp_path / "data")

    with serving(data, [release / "bundles"], **FOR_EVER) as api:
        assert set(api.found()) == listed
        for verdict in {exam["verdict"] for exam in recorded["listed"]}:
            same = {exam["id"] for exam in recorded["listed"] if exam["verdict"] == verdict}
            assert set(api.found(verdict=verdict or "none")) == same
        assert [one["id"] for one in api.search()["exams"] if one["patient_id"]] == [of_dicom]
        assert api.found(accession=PATIENT["AccessionNumber"]) == [of_dicom]

        api.post("/v1/patients/erase", json={"patient_id": PATIENT["PatientID"]})

        assert set(api.found()) == listed - {of_dicom}
        name = PATIENT["PatientName"].encode()
        assert not [path for path in api.stored_files() if name in path.read_bytes()]
    assert command("check", "--data", data)["ok"]


def test_a_stored_review_and_upload_make_a_dataset(release, server):
    reply = server.get("/v1/datasets/surgery/archive?phantoms=true").raise_for_status()

    with zipfile.ZipFile(io.BytesIO(reply.content)) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}

    assert (release / "inputs/surgery.mp4").read_bytes() in files.values()
    assert any(b"Preparation" in files[name] for name in files if name.endswith(".csv"))


@pytest.mark.parametrize("task", STREAMS)
def test_a_stream_resumes_with_the_answers_of_an_unbroken_one(release, server, task):
    recorded, frames = read(release / "streams.json")[task], stream_frames(release, task)
    stream_id, first = recorded["ready"]["stream_id"], recorded["ready"]["next_seq"]

    with server.stream(task=task, model=None, stream_id=stream_id) as live:
        assert_kept(recorded["ready"], live.first)
        replies = [without_latency(live.ask(frame)) for frame in frames[first:]]
        summary = live.end()

    assert_kept(recorded["replies"][first:], replies, TOLERANCE)
    assert_kept(recorded["summary"], summary, TOLERANCE)
    assert_kept(recorded["exam"], server.reaches(stream_id, "done"), TOLERANCE)


@pytest.mark.parametrize("task", STREAMS)
def test_a_stream_that_lost_its_state_would_answer_otherwise(release, server, task):
    recorded, query = read(release / "streams.json")[task], STREAMS[task]
    seq = recorded["ready"]["next_seq"]

    with server.stream(task=task, model=f"pinned-{task}", **query) as live:
        reply = live.ask(stream_frames(release, task)[seq], seq / query["fps"])

    field = "probabilities" if task == "surgery" else "score"
    assert differences(recorded["replies"][seq][field], reply[field], 2 * TOLERANCE)
