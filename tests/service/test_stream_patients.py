"""A stream is told its patient in a text message, and is erased with them."""

import json

import pytest
from redis import Redis

from scopewise_service.storage.files import FolderFiles
from tests.service.harness import eventually, frame, serving

FILE = frame(0)
PATIENT = {
    "patient_id": "P-4711",
    "patient_name": 'Müller^"Zoë" <b>',
    "birth_date": "1980-04-23",
    "accession": "A-0815",
    "operator": "Operator^One",
}


def tell(live, **fields):
    live.socket.send(json.dumps({"type": "patient", **fields}))


def patient_of(api, live):
    exam = api.get(f"/v1/exams/{live.first['stream_id']}").json()
    return {name: exam[name] for name in PATIENT}


def holds_patient(api):
    return any(b"P-4711" in path.read_bytes() for path in api.stored_files())


def test_the_patient_gets_no_reply_survives_resuming_and_is_corrected_field_by_field(api):
    with api.stream(fps=1) as live:
        tell(live, **PATIENT | {"patient_id": "typo"})
        assert live.ask(FILE)["seq"] == 0
    with api.stream(stream_id=live.first["stream_id"]) as live:
        tell(live, patient_id="P-4712", operator=None)
        assert live.end()["type"] == "summary"

    assert patient_of(api, live) == PATIENT | {"patient_id": "P-4712", "operator": None}
    assert api.found(patient_id="P-4712") == [live.first["stream_id"]]
    assert not api.found(patient_id="typo")


@pytest.mark.parametrize(
    "wrong", [{"birth_date": "23.04.1980"}, {"patient_name": "x" * 201}, {"ward": "23.04.1980"}]
)
def test_a_bad_patient_changes_neither_the_patient_nor_a_stated_time(api, wrong):
    with api.stream(fps=1) as live:
        live.socket.send('{"type": "frame", "time_s": 7}')
        tell(live, accession="A-1")
        tell(live, accession="A-2", **wrong)
        error = live.receive()
        assert live.ask(FILE)["time_s"] == 7
        live.end()

    assert (error["type"], error["seq"], error["code"]) == ("error", None, "bad_patient")
    assert [
        (name in error["detail"], value in error["detail"]) for name, value in wrong.items()
    ] == [(True, False)]
    assert patient_of(api, live)["accession"] == "A-1"


def test_an_abandoned_stream_keeps_a_patient_that_came_last_and_redis_never_has_it(
    cluster, tmp_path
):
    redis = Redis.from_url(url := cluster.redis().url)
    with serving(tmp_path / "data", redis_url=url, resume_within_s=1) as api:
        with api.stream(fps=1) as live:
            tell(live, patient_id="P-4711")
            live.ask(FILE)
            tails = [redis.hgetall(key) for key in redis.keys("scopewise:stream:*.*")]
            tell(live, **PATIENT)
        eventually(lambda: api.found(accession="A-0815"))

        assert patient_of(api, live) == PATIENT
    assert ("probabilities" in str(tails), "P-4711" in str(tails)) == (True, False)


def test_erasing_a_patient_erases_their_streams_connected_or_not_and_no_other(own_api):
    api = own_api
    with api.stream(fps=1) as left, api.stream(fps=1) as cut:
        for live in (left, cut):
            tell(live, **PATIENT)
            live.ask(FILE)
    stored = api.data / "streams" / f"{cut.first['stream_id']}.local" / "patient.json"
    stored.write_bytes(stored.read_bytes()[:-5])
    with api.stream(fps=1) as live, api.stream(fps=1) as other:
        for one, patient_id in ((live, "P-4711"), (other, "P-47")):
            tell(one, patient_id=patient_id)
            one.ask(FILE)
        for _ in range(100):
            live.send(FILE)

        erased = api.post("/v1/patients/erase", json={"patient_id": "P-4711"}).json()
        folders = [path.stem for path in (api.data / "streams").iterdir()]
        assert (erased["exams"], folders) == (3, [other.first["stream_id"]])
        assert other.end()["type"] == "summary"
    assert not holds_patient(api)


@pytest.mark.parametrize("written", ["patient.json", "chapters/", "claims/000002", "exam.json"])
def test_a_write_that_lands_after_another_process_has_erased_the_stream_is_undone(
    tmp_path, monkeypatch, written
):
    place = FolderFiles._place

    def erase_first(files, key, move_to):
        if written in key:
            files.remove_folder("streams")
        place(files, key, move_to)

    with serving(tmp_path, snapshot_every_s=1) as api:
        monkeypatch.setattr(FolderFiles, "_place", erase_first)
        with api.stream(fps=1) as live:
            tell(live, **PATIENT)
            live.send(FILE)
            if written == "claims/000002":
                live.receive()
                with api.stream(stream_id=live.first["stream_id"]) as resumed:
                    assert resumed.first["type"] == "error"
            elif written == "exam.json":
                live.send('{"type": "end"}')
            eventually(lambda: live.receive()["type"] == "error")

        assert not api.stored_files()


def test_a_stream_is_erased_by_its_id_with_either_form_of_an_accent(api):
    with api.stream(fps=1) as live:
        live.socket.send('{"type": "patient", "patient_id": "E\\u03012"}')
        live.ask(frame(1))

        assert api.post("/v1/patients/erase", json={"patient_id": "É2"}).json()["exams"] == 1
