import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from scopewise_media.phantoms import phantom
from scopewise_media.stills import decode_picture, encode_png
from scopewise_schemas.base import Task
from scopewise_schemas.exams import Exam
from tests.service.harness import ENDLESS, SEED, SLOW, TASKS, eventually, frame, serving


@pytest.mark.parametrize("task", TASKS)
def test_an_upload_gets_its_result_and_pictures(api, videos, task):
    response = api.upload(task, videos[task], wait=120, options={"seed": 7})

    assert response.status_code == 200
    exam = Exam.model_validate_json(response.content)
    assert (exam.status, exam.progress, exam.error) == ("done", 1, None)
    assert (exam.result.task, exam.result.seed, exam.result.assessed) == (task, 7, True)
    assert api.get(response.headers["location"]).json() == response.json()
    assert exam.result.images or task == "surgery"
    for image in exam.result.images:
        picture = api.get(image.url)
        assert picture.headers["content-type"] == "image/png"
        assert decode_picture(picture.content).size


def test_stills_keep_their_order(api):
    cervix = phantom(Task.COLPOSCOPY, SEED)
    times_s = cervix.truth()["stage_times_s"]
    stages = ["iodine", "saline", "acetic"]
    stills = [encode_png(cervix.picture(times_s[stage])) for stage in stages]

    exam = api.upload("colposcopy", *stills, wait=120, options={"stages": stages}).json()

    positions = {frame["stage"]: frame["time_s"] for frame in exam["result"]["keyframes"]}
    assert positions == {"iodine": 0, "saline": 1, "acetic": 2}
    (folder,) = api.folder_of(exam).glob("uploads/*")
    assert [path.read_bytes() for path in sorted(folder.iterdir())] == stills


def test_without_wait_the_answer_is_202_and_the_exam_ends_later(api, videos):
    response = api.upload("colonoscopy", videos["colonoscopy"])

    exam = response.json()
    assert (response.status_code, exam["status"], exam["result"]) == (202, "queued", None)
    assert response.headers["location"] == f"/v1/exams/{exam['id']}"
    assert api.reaches(exam["id"], "done")["result"]["frames"]


def test_deleting_cancels_and_erases_and_frees_the_queue(own_api, videos):
    api = own_api
    running = api.upload("surgery", videos["surgery"], wait=0.1, options=ENDLESS)
    queued = api.upload("surgery", videos["surgery"], options=SLOW)
    assert running.status_code == 202
    api.reaches(running.json()["id"], "running")
    assert api.get(queued.headers["location"]).json()["status"] == "queued"

    for response in (queued, running):
        assert api.delete(response.headers["location"]).status_code == 204
        assert api.get(response.headers["location"]).status_code == 404
    done = api.upload("colonoscopy", videos["colonoscopy"], wait=60)
    assert done.json()["status"] == "done"
    api.delete(done.headers["location"])

    assert eventually(lambda: not api.stored_files())
    assert api.get(done.json()["result"]["images"][0]["url"]).status_code == 404


def test_the_list_is_paged_newest_first_without_results(tmp_path, videos):
    with serving(tmp_path) as api:
        ids = [api.upload("surgery", videos["surgery"], wait=60).json()["id"]]
        ids += [api.upload("surgery", videos["surgery"]).json()["id"] for _ in range(3)]
        first = api.get("/v1/exams", params={"limit": 2}).json()
        api.delete(f"/v1/exams/{first['exams'][-1]['id']}")
        second = api.get(first["next"]).json()

    assert [exam["id"] for exam in first["exams"] + second["exams"]] == ids[::-1]
    assert second["next"] is None
    assert (second["exams"][-1]["status"], second["exams"][-1]["result"]) == ("done", None)


def test_an_unknown_parameter_of_the_list_is_accepted_and_named_but_not_logged(api, caplog):
    caplog.set_level("DEBUG", "scopewise_service")
    api.upload("surgery", frame(0), wait=60)
    plain = api.get("/v1/exams?limit=1&before=g").json()

    answer = api.get("/v1/exams?limit=1&tsak=Jane&tsak=Doe")

    (warning,) = answer.json()["warnings"]
    assert (warning["code"], plain["warnings"]) == ("unknown_parameter", [])
    assert "'tsak'" in warning["message"]
    assert answer.json()["exams"][0]["id"] == plain["exams"][0]["id"]
    assert "Jane" not in answer.text
    ours = [vars(record) for record in caplog.records if record.name.startswith("scopewise")]
    assert "'route': '/v1/exams'" in str(ours)
    assert "tsak" not in str(ours)


def test_the_warnings_about_unknown_parameters_are_bounded(api):
    page = api.get("/v1/exams", params={f"{n}{'x' * 200}": 1 for n in range(50)}).json()

    assert len(page["warnings"]) == 10
    assert max(len(warning["message"]) for warning in page["warnings"]) < 150


def test_a_restart_finishes_what_was_left_and_keeps_what_was_done(tmp_path, videos):
    with serving(tmp_path) as api:
        done = api.upload("surgery", videos["surgery"], wait=60, options={"seed": 3}).json()
        cut_short = api.upload("surgery", videos["surgery"], options=SLOW).json()
        waiting = api.upload("surgery", videos["surgery"], options={"seed": 3}).json()
        api.reaches(cut_short["id"], "running")
    half_upload = tmp_path / "scratch" / "dead" / "half"
    half_upload.parent.mkdir()
    half_upload.write_bytes(b"left by a crash")

    with serving(tmp_path) as api:
        api.reaches(cut_short["id"], "running")
        api.delete(f"/v1/exams/{cut_short['id']}")
        assert api.reaches(waiting["id"], "done")["result"]["steps"] == done["result"]["steps"]
        assert api.get(f"/v1/exams/{done['id']}").json() == done
    assert not half_upload.exists()


def test_an_exam_that_cannot_be_run_fails_with_the_cause(api, videos):
    blocker = api.upload("surgery", videos["surgery"], options=SLOW).json()
    exam = api.upload("surgery", videos["surgery"]).json()
    (upload,) = api.folder_of(exam).glob("uploads/*/*")
    upload.write_bytes(b"no longer a video")
    api.delete(f"/v1/exams/{blocker['id']}")

    failed = api.reaches(exam["id"], "failed")

    assert failed["result"] is None
    assert "video" in failed["error"]


def test_a_record_of_another_format_is_not_misread_and_can_be_erased(api, videos):
    exam = api.upload("colonoscopy", videos["colonoscopy"], wait=60).json()
    path = api.folder_of(exam) / "exam.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))

    assert "newer format" in api.get(f"/v1/exams/{exam['id']}").json()["detail"]
    page = api.get("/v1/exams").json()
    assert page["damaged"] == [exam["id"]]
    assert exam["id"] not in [listed["id"] for listed in page["exams"]]
    assert api.delete(f"/v1/exams/{exam['id']}").status_code == 204


def test_a_file_name_is_kept_nowhere(api, videos, caplog):
    caplog.set_level("DEBUG")
    answers = [
        api.upload("colonoscopy", file, wait=60).text for file in (videos["colonoscopy"], b"text")
    ]

    assert "Doe" not in "".join(answers) + caplog.text
    for path in api.stored_files():
        assert "Doe" not in str(path)
        assert b"Jane Doe" not in path.read_bytes()


def test_an_upload_goes_to_disk_as_it_comes_and_is_erased_if_it_breaks_off(own_api):
    api = own_api
    with socket.create_connection((api.base_url.host, api.base_url.port)) as connection:
        connection.sendall(
            b"POST /v1/exams HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000\r\n"
            b"Content-Type: multipart/form-data; boundary=b\r\n\r\n"
            b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n' + bytes(500_000)
        )
        (spooled,) = eventually(api.stored_files)
        eventually(lambda: spooled.stat().st_size > 400_000)

    assert eventually(lambda: not spooled.exists())


def test_a_repeated_request_is_one_exam_until_that_is_erased(own_api, videos):
    def send(key, **options):
        headers = {"Idempotency-Key": key}
        return own_api.upload("surgery", videos["surgery"], headers=headers, options=options)

    with ThreadPoolExecutor() as pool:
        (exam_id,) = {answer.json()["id"] for answer in pool.map(send, ["a"] * 4)}
    exam = own_api.reaches(exam_id, "done")

    assert send("a").json() == exam
    assert len(list(own_api.folder_of(exam).glob("uploads/*"))) == 1
    assert "another request" in send("a", seed=1).json()["detail"]
    own_api.delete(f"/v1/exams/{exam_id}")
    assert eventually(lambda: not own_api.stored_files())
    assert send("a").json()["id"] != exam_id


def test_retention_erases_the_upload_once_it_is_analysed_and_keeps_the_result(tmp_path, videos):
    with serving(tmp_path, retention_s=0) as api:
        blocker = api.upload("surgery", videos["surgery"], options=ENDLESS).json()
        waiting = api.upload("surgery", videos["surgery"]).json()
        eventually(lambda: api.get(f"/v1/exams/{blocker['id']}").json()["progress"] > 0)
        api.delete(f"/v1/exams/{blocker['id']}")
        done = api.reaches(waiting["id"], "done")

        eventually(lambda: not (api.folder_of(done) / "uploads").exists())
        assert api.get(f"/v1/exams/{done['id']}").json() == done
