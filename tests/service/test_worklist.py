"""A search gives what reading every exam would, whatever has happened to the index."""

import shutil
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta, timezone
from itertools import count

import pytest

from scopewise_schemas.patients import Patient
from scopewise_schemas.search import ExamSearch
from scopewise_service.exams.records import ExamOutcome, ReviewRecord
from scopewise_service.exams.store import ExamStore
from scopewise_service.exams.worklist import Worklist
from scopewise_service.ids import Ref, new_id
from scopewise_service.settings import Settings
from scopewise_service.storage import open_storage
from tests.release.support import command
from tests.service.harness import PHANTOM_BUNDLES, frame, serving
from tests.service.test_storage import RECORD, Dying


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("data"), PHANTOM_BUNDLES) as api:
        yield api


@pytest.fixture(scope="module")
def ids(api, videos):
    """Make a morning's exams, and name them by letters in their order."""

    def upload(task="colonoscopy", file=None, **fields):
        return api.upload(task, file or frame(3), wait=60, **fields).json()["id"]

    made = [
        upload(patient_id="P1", patient_name="Ångström^Zoë", accession="A1", operator="Op"),
        upload(patient_id="p1", patient_name="Zoe Other", birth_date="1970-01-01"),
        upload("surgery", videos["surgery"], patient_id="P1", accession="A2"),
        upload(file=frame(3, "PNG")[:2000], patient_id="P2"),
        upload(),
    ]
    made.append(api.post(f"/v1/exams/{made[0]}/reruns?wait=60", json={}).json()["id"])
    for place, verdict in ((0, "rejected"), (0, "accepted"), (2, "rejected")):
        api.post(f"/v1/exams/{made[place]}/reviews", json={"verdict": verdict}).raise_for_status()
    return dict(zip(made, "abcdef", strict=True))


NOW = datetime.now(UTC)
TOMORROW_FAR_EAST = (NOW + timedelta(2)).replace(hour=0, tzinfo=timezone(timedelta(hours=14)))
SEARCHES = [
    ({}, "fedcba"),
    ({"patient_id": "P1"}, "fca"),
    ({"patient_id": "p1"}, "b"),
    ({"patient_id": "P"}, ""),
    ({"patient_id": "P1", "task": "surgery"}, "c"),
    ({"accession": "A1"}, "fa"),
    ({"patient_name": "A\u030angstro\u0308m^Zoe\u0308"}, "fa"),
    ({"birth_date": "19700101"}, "b"),
    ({"operator": "Op"}, "fa"),
    ({"text": "zoe"}, "fba"),
    ({"text": "ZOE, angstrom"}, "fa"),
    ({"text": "a2"}, "c"),
    ({"text": "^"}, ""),
    ({"status": "failed"}, "d"),
    ({"status": "done"}, "fecba"),
    ({"status": "queued"}, ""),
    ({"verdict": "accepted"}, "a"),
    ({"verdict": "rejected"}, "c"),
    ({"verdict": "none", "status": "done"}, "feb"),
    ({"since": f"{NOW:%F}", "until": f"{NOW + timedelta(1):%F}"}, "fedcba"),
    ({"until": f"{NOW - timedelta(1):%F}"}, ""),
    ({"since": TOMORROW_FAR_EAST.isoformat()}, ""),
    ({"since": "0001-01-01", "until": "9999-12-31"}, "fedcba"),
]


def answers(api, ids):
    pages = [api.search(**filters) for filters, _ in SEARCHES]
    assert [page["count"] for page in pages] == [len(page["exams"]) for page in pages]
    return ["".join(ids[exam["id"]] for exam in page["exams"]) for page in pages]


def test_each_filter_finds_its_exams_also_once_the_index_is_lost_or_rebuilt(api, ids):
    expected = [letters for _, letters in SEARCHES]
    assert answers(api, ids) == expected

    shutil.rmtree(api.data / "index")
    assert answers(api, ids) == expected

    assert command("reindex", "--data", api.data) == {"exams": 6}
    assert answers(api, ids) == expected
    assert len(list((api.data / "index").iterdir())) == 2


def test_pages_follow_each_other_and_keep_reruns_with_their_exam(api, ids):
    def pages(**filters):
        path, seen = "/v1/exams/search", []
        while path:
            page = api.post(path, json=filters).json()
            seen.append((page["count"], "".join(ids[exam["id"]] for exam in page["exams"])))
            path = page["next"]
        return seen

    assert pages(limit=4) == [(6, "fedc"), (6, "ba")]
    assert pages(limit=1, patient_id="P1", group_reruns=True) == [(2, "c"), (2, "af")]
    assert pages(verdict="accepted", group_reruns=True) == [(1, "af")]


@pytest.mark.parametrize(
    "body",
    [
        {"patient": "P1"},
        {"patient_id": ""},
        {"birth_date": " "},
        {"since": "1/2/2026"},
        {"until": "2030-01-31T09:30"},
        [],
    ],
)
def test_a_filter_that_is_not_understood_matches_nothing_and_says_so(api, body):
    assert api.post("/v1/exams/search", json=body).status_code == 422


def test_a_death_at_any_step_of_a_change_leaves_every_search_right(tmp_path):
    files, scratch = open_storage(Settings(data=tmp_path))
    store = ExamStore(files)
    worklist = Worklist(files, store)
    ended = RECORD.model_copy(update={"upload": None, "outcome": ExamOutcome(answer="a")})

    def review(verdict):
        return ReviewRecord(
            format=1, verdict=verdict, findings=None, created_at=NOW, by_phantom_model=True
        )

    def found(ref, **filters):
        page = worklist.search(ref.owner, ExamSearch(**filters))
        assert page.count == len(page.exams)
        return bool(page.exams)

    with closing(scratch):
        for calls in count():
            with scratch.folder() as draft:
                store.add(ref := Ref(new_id(), f"o{calls}"), ended, draft, Patient(patient_id="A"))
            store.add_review(ref, review("accepted"))
            with suppress(SystemExit):
                dying = ExamStore(storage := Dying(files, calls))
                dying.correct_patient(ref, ended, Patient(patient_id="B"))
                dying.add_review(ref, review("rejected"))

            patient_id, verdict = (
                store.patient(ref, ended).patient_id,
                store.latest_review(ref).verdict,
            )
            assert [one for one in "AB" if found(ref, patient_id=one)] == [patient_id]
            assert [one for one in "AB" if worklist.of_patient(ref.owner, one)] == [patient_id]
            assert [one for one in ("accepted", "rejected") if found(ref, verdict=one)] == [verdict]
            if storage.calls >= 0:
                break
    assert (patient_id, verdict) == ("B", "rejected")
