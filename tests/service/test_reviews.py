import io
import json
import shutil

import pytest
from PIL import Image

from scopewise_schemas.errors import InputError
from scopewise_schemas.options import parse_options
from scopewise_schemas.reviews import MAX_FINDINGS, Review
from scopewise_service.app import MAX_JSON_BYTES
from scopewise_service.exams.store import ExamStore
from tests.service.harness import frame
from tests.service.reports import made


def phases(*segments):
    listed = [dict(zip(("phase", "start_s", "end_s"), one, strict=True)) for one in segments]
    return {"verdict": "corrected", "findings": {"task": "surgery", "segments": listed}}


def analysed(api):
    return api.upload("surgery", frame(1), frame(2), frame(3), wait=60).json()


@pytest.fixture(scope="module")
def reviews_url(api):
    return f"/v1/exams/{analysed(api)['id']}/reviews"


def test_every_review_is_kept_beside_the_unchanged_result_until_the_exam_is_erased(api):
    exam = analysed(api)
    url = f"/v1/exams/{exam['id']}"
    accepted = api.post(f"{url}/reviews", json={"verdict": "accepted", "patient": " P-0815 "})
    corrected = api.post(f"{url}/reviews", json=phases(("ClippingCutting", 0, 3)))

    assert (accepted.status_code, accepted.json()["patient"]) == (201, "P-0815")
    assert accepted.json()["findings"]["segments"] == exam["result"]["segments"]
    assert api.get(f"{url}/reviews").json()["reviews"] == [corrected.json(), accepted.json()]
    assert api.get(url).json() == exam | {"verdict": "corrected"}
    assert api.get("/v1/exams?limit=1").json()["exams"][0]["verdict"] == "corrected"

    api.delete(url)
    assert not api.folder_of(exam).exists()
    assert api.get(f"{url}/reviews").status_code == 404
    audit = "".join(path.read_text() for path in (api.data / "audit").iterdir())
    assert '"review"' in audit
    assert "P-0815" not in audit


@pytest.mark.parametrize(
    ("review", "cause"),
    [
        ({"verdict": "corrected"}, "give findings"),
        (phases(("Preparation", 0, 1)) | {"verdict": "accepted"}, "give findings"),
        ({"verdict": "accepted", "note": "x" * 2001}, "at most 2000"),
        (phases(), "at least 1"),
        (phases(("Lunch", 0, 1)), "must be one of Preparation"),
        (phases(("Preparation", 1, 1)), "end after it starts"),
        (phases(("Preparation", 1, 3), ("ClippingCutting", 0, 2)), "overlap"),
        (phases(("Preparation", 0, 4)), "past the end"),
        (
            {"verdict": "corrected", "findings": {"task": "colposcopy", "biopsy_hours": [3]}},
            "not for surgery",
        ),
    ],
)
def test_a_review_that_does_not_fit_is_refused_with_its_cause(api, reviews_url, review, cause):
    response = api.post(reviews_url, json=review)

    assert response.status_code == 422
    assert cause in response.json()["detail"]
    assert api.get(reviews_url).json()["reviews"] == []


@pytest.mark.parametrize(
    ("findings", "cause"),
    [
        ({"segments": [{}] * 300_000}, "the limit is 20,000"),
        ({"segments": [{}] * MAX_FINDINGS}, "start_s: Field required"),
        ({"segments": [dict.fromkeys(map(str, range(100_000)))]}, "the limit is 100"),
        (dict.fromkeys(map(str, range(100_000))), "the limit is 100"),
    ],
)
def test_a_flood_of_faults_gets_a_short_refusal(api, reviews_url, findings, cause):
    body = {"verdict": "corrected", "findings": {"task": "surgery", **findings}}

    response = api.post(reviews_url, json=body)

    assert (response.status_code, cause in response.json()["detail"]) == (422, True)
    assert "more" not in response.json()["detail"]


@pytest.mark.parametrize(
    "options",
    [
        {"stages": ["x"] * 1001},
        {"sides": ["x"] * 1001},
        {"stage_times_s": dict.fromkeys(map(str, range(101)))},
        dict.fromkeys(map(str, range(101))),
    ],
)
def test_oversized_options_are_refused_by_their_length(options):
    with pytest.raises(InputError, match=r"^[^;]*the limit is (100|1,000)$"):
        parse_options(json.dumps(options))


def test_a_stored_review_past_the_limit_opens():
    spans = [{"start_s": at, "end_s": at + 1} for at in range(MAX_FINDINGS + 1)]
    stored = made.review("accepted", {"task": "colonoscopy", "episodes": spans}).model_dump_json()

    assert len(Review.model_validate_json(stored).findings.episodes) == MAX_FINDINGS + 1


def test_a_long_exam_is_reviewed_and_summed_up_and_its_damage_is_named(api):
    exam = analysed(api)
    url, (path,) = f"/v1/exams/{exam['id']}", api.folder_of(exam).glob("answers/*/result.json")
    path.write_text(long := made.surgery(duration_s=300).model_dump_json())

    assert len(long) > 2**18
    assert len(review(api, exam)["findings"]["segments"]) == 60
    assert api.get(f"{url}/summary").json()["reviews"][0]["verdict"] == "accepted"
    assert "past the end" in review(api, exam, **phases(("Phase1", 0, 301)))["detail"]
    path.write_text(long.replace('"steps"', '"steps":1,"other"'))
    assert api.get(f"{url}/report?format=csv").json()["code"] == "damaged"
    api.delete(url)


def test_a_review_of_an_exam_that_is_being_erased_is_not_found(api, monkeypatch):
    exam, outcome = analysed(api), ExamStore.outcome

    def erased_first(store, ref, record):
        if ref.id == exam["id"]:
            shutil.rmtree(api.folder_of(exam), ignore_errors=True)
        return outcome(store, ref, record)

    monkeypatch.setattr(ExamStore, "outcome", erased_first)

    assert review(api, exam)["status"] == 404


def test_a_body_past_the_limit_is_refused(api, reviews_url):
    response = api.post(reviews_url, json={"verdict": "accepted", "note": "x" * MAX_JSON_BYTES})

    assert (response.status_code, "4,000,000 bytes" in response.text) == (413, True)


def test_an_exam_from_before_reviews_opens_and_is_reviewed_and_judged_for_a_dataset(api):
    def left_out():
        counts = api.get("/v1/datasets/surgery?phantoms=true").json()["left_out"]
        return counts.get("stills, where training needs a video", 0)

    exam, before = api.upload("surgery", frame(9), wait=60).json(), left_out()
    path = api.folder_of(exam) / "exam.json"
    first_fields = ("format", "task", "model", "options", "created_at", "upload")
    path.write_text(json.dumps({name: json.loads(path.read_text())[name] for name in first_fields}))

    assert api.get(f"/v1/exams/{exam['id']}").json() == exam
    assert api.post(f"/v1/exams/{exam['id']}/reviews", json={"verdict": "accepted"}).is_success
    assert left_out() == before + 1


def rerun(api, exam):
    return api.post(f"/v1/exams/{exam['id']}/reruns?wait=60", json={}).json()


def review(api, exam, verdict="accepted", **fields):
    return api.post(f"/v1/exams/{exam['id']}/reviews", json={"verdict": verdict, **fields}).json()


def test_a_patient_code_outlasts_a_stale_tab_a_rerun_and_the_first_exam(api):
    first = analysed(api)
    before_any_review = rerun(api, first)
    review(api, first, patient="P-1")

    assert review(api, first, patient="")["patient"] == "P-1"
    assert review(api, before_any_review)["patient"] == "P-1"
    assert review(api, first, patient="P-2")["patient"] == "P-2"
    later = rerun(api, first)
    api.delete(f"/v1/exams/{first['id']}")
    assert api.get(f"/v1/exams/{later['id']}/summary").json()["patient"] == "P-2"
    assert review(api, later)["patient"] == "P-2"


def test_rejecting_a_rerun_leaves_the_corrected_original_in_the_dataset(own_api, videos):
    first = own_api.upload("surgery", videos["surgery"], wait=120, options={"samples": 2}).json()
    review(own_api, first, **phases(("ClippingCutting", 0, 3)))
    review(own_api, rerun(own_api, first), "rejected")

    dataset = own_api.get("/v1/datasets/surgery?phantoms=true").json()

    assert (dataset["exams"], dataset["left_out"]) == (1, {"rejected": 1})


def test_the_list_tells_an_exam_that_was_not_assessed(api):
    black = io.BytesIO()
    Image.new("RGB", (320, 240)).save(black, "PNG")
    analysed(api)
    api.upload("surgery", black.getvalue(), wait=60)
    for file in (frame(0), black.getvalue()):
        with api.stream(fps=1) as live:
            live.ask(file)
            live.end()

    listed = api.get("/v1/exams?limit=4").json()["exams"]

    assert [exam["assessed"] for exam in listed] == [False, True, False, True]
