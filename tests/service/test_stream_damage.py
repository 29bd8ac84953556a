"""A damaged file harms only its own stream, which keeps all that can still be read."""

import shutil

import pytest

from scopewise_service.ids import new_id
from tests.service.harness import eventually, finding, frame, serving

FILES = [frame(second) for second in range(26)]
DAMAGES = {
    "cut": lambda content: content[: len(content) // 2],
    "emptied": lambda content: b"",
    "other JSON": lambda content: b'{"other": [1]}',
}
ALL = set(range(25))
KEPT_SECONDS = {
    "head.json": ALL,
    "claims/000001": ALL,
    "patient.json": ALL,
    "chapters/000001": ALL - set(range(10)),
    "chapters/000002": ALL - set(range(10, 20)),
    "tail.json": set(range(20)),
}


@pytest.fixture(scope="module")
def broken_off(api):
    """Return the folder of a stream with two snapshots and a tail."""
    with api.stream(fps=1, steps=1) as live:
        live.socket.send('{"type": "patient", "patient_id": "P-1"}')
        for file in FILES[:25]:
            live.ask(file)
    return api.data / "streams" / f"{live.first['stream_id']}.local"


def damaged_copy(stream, data, damage, *names):
    folder = shutil.copytree(stream, data / "streams" / f"{new_id()}.local")
    for name in names:
        (folder / name).write_bytes(damage((folder / name).read_bytes()))
    return folder.stem


def seconds_of(exam):
    return {step["time_s"] for step in exam["result"]["steps"]}


def test_abandoned_streams_end_with_what_is_left_of_each(tmp_path, broken_off):
    hopeless = damaged_copy(broken_off, tmp_path, DAMAGES["cut"], "head.json", "claims/000001")
    streams = {
        (kind, name): damaged_copy(broken_off, tmp_path, damage, name)
        for kind, damage in DAMAGES.items()
        for name in KEPT_SECONDS
    }
    with serving(tmp_path, resume_within_s=0.2) as api:
        eventually(lambda: len(list((tmp_path / "streams").iterdir())) == 1)

        for (_, name), stream_id in streams.items():
            exam = api.get(f"/v1/exams/{stream_id}").json()
            assert seconds_of(exam) == KEPT_SECONDS[name]
            assert exam["result"]["input"]["partial"]
            codes = [notice["code"] for notice in exam["result"]["warnings"]]
            is_lost = name == "patient.json"
            assert (exam["patient_id"], "damaged" in codes) == (None if is_lost else "P-1", is_lost)
        with api.stream(stream_id=hopeless) as live:
            assert live.first["code"] == "damaged"
        assert api.delete(f"/v1/exams/{hopeless}").status_code == 204
        assert not any((tmp_path / "streams").iterdir())


@pytest.fixture(scope="module")
def unbroken(api):
    with api.stream(fps=1, steps=1) as live:
        return [finding(live.ask(file)) for file in FILES]


@pytest.mark.parametrize(
    ("names", "next_seq", "lost"),
    [
        (["head.json"], 25, []),
        (["claims/000001"], 25, []),
        (["tail.json"], 20, []),
        (["chapters/000002", "tail.json"], 10, []),
        (["chapters/000002"], 25, range(10, 20)),
    ],
)
def test_a_resumed_stream_answers_alike_and_owns_up_to_what_is_lost(
    api, broken_off, unbroken, names, next_seq, lost
):
    stream_id = damaged_copy(broken_off, api.data, DAMAGES["cut"], *names)
    with api.stream(stream_id=stream_id) as live:
        assert live.first["next_seq"] == next_seq
        assert [finding(live.ask(file)) for file in FILES[next_seq:]] == unbroken[next_seq:]
        gaps = live.end()["not_assessed"]

    exam = api.get(f"/v1/exams/{stream_id}").json()
    assert seconds_of(exam) == set(range(26)) - set(lost)
    assert exam["result"]["input"]["partial"] == bool(lost)
    assert [(gap["start_s"], gap["end_s"]) for gap in gaps] == [(10, 20)] * bool(lost)


def test_a_stream_whose_memory_does_not_fit_its_model_becomes_an_exam(api, broken_off):
    def lengthen(tail):
        return tail.replace(b'"memory":"', b'"memory":"AAAA')

    stream_id = damaged_copy(broken_off, api.data, lengthen, "tail.json")
    with api.stream(stream_id=stream_id) as live:
        assert live.first["code"] == "stream_ended"
    assert seconds_of(api.get(f"/v1/exams/{stream_id}").json()) == ALL
