import http.client
import json

import pytest

from scopewise_media.limits import MAX_BYTES, MAX_STILLS
from tests.service.harness import serving

MULTIPART = {"content-type": "multipart/form-data; boundary=b"}


def part(name, content):
    return b'--b\r\nContent-Disposition: form-data; name="%b"\r\n\r\n%b\r\n' % (name, content)


def assert_problem(response, status, cause):
    problem = response.json()
    assert (response.status_code, problem["status"]) == (status, status)
    assert response.headers["content-type"] == "application/problem+json"
    assert problem["title"]
    assert cause in problem["detail"]
    assert problem["code"]
    assert problem["message"]


def new_uploads(api, before):
    """Earlier exams may still be writing their own files."""
    return {path for path in api.stored_files() - before if path.name == "000000"}


@pytest.mark.parametrize(
    ("task", "fields", "status", "cause"),
    [
        ("dentistry", {}, 422, "'dentistry'"),
        (None, {"model": None}, 422, "no `task`"),
        ("surgery", {"model": "oracle"}, 422, "oracle"),
        ("surgery", {"model": "colonoscopy-phantom"}, 422, "colonoscopy"),
        ("surgery", {"options": "{"}, 422, "options"),
        ("surgery", {"options": {"steps": 0}}, 422, "steps"),
        ("surgery", {"options": {"colour": 1}}, 422, "colour"),
        ("colposcopy", {"options": {"stages": ["acetic"]}}, 422, "stages"),
        ("surgery", {"options": " " * 70_000}, 413, "options"),
        ("surgery", {"modle": "surgery-phantom"}, 422, "unknown field"),
    ],
)
def test_a_bad_field_is_named_and_nothing_is_kept(api, videos, task, fields, status, cause):
    before = api.stored_files()
    assert_problem(api.upload(task, videos["colposcopy"], **fields), status, cause)
    assert not new_uploads(api, before)


@pytest.mark.parametrize(
    ("files", "status", "cause"),
    [
        ([], 422, "no `file`"),
        ([b"Not a video at all."], 422, "video"),
        ([b""], 422, "file"),
        ([b"x"] * (MAX_STILLS + 1), 413, "too many files"),
    ],
)
def test_bad_files_are_refused_and_not_kept(api, files, status, cause):
    before = api.stored_files()
    assert_problem(api.upload("colonoscopy", *files), status, cause)
    assert not new_uploads(api, before)


@pytest.mark.parametrize(
    ("headers", "body", "status", "cause"),
    [
        ({}, b"", 415, "multipart"),
        ({"content-type": "application/json"}, b"{}", 415, "multipart"),
        ({"content-type": "multipart/form-data"}, b"", 415, "multipart"),
        ({"content-type": "multipart/form-data; boundary=" + "b" * 999}, b"", 422, "multipart"),
        (MULTIPART, b"", 422, "multipart"),
        (MULTIPART, b"--b\r\n\xff\xfe\r\n", 422, "multipart"),
        (MULTIPART, part(b"task", b"surgery") + part(b"file", b"cut off"), 422, "multipart"),
        (MULTIPART, part(b"task", b"surgery") * 2 + b"--b--", 422, "twice"),
        (MULTIPART, part(b"task", b"\xff") + b"--b--", 422, "Unknown task"),
    ],
)
def test_a_malformed_body_is_refused(api, headers, body, status, cause):
    assert_problem(api.post("/v1/exams", headers=headers, content=body), status, cause)


@pytest.mark.parametrize(
    ("length", "start", "cause"),
    [
        (MAX_BYTES + 1, b"", "too large"),
        (10**9, part(b"task", b"dentistry") + part(b"file", b"..."), "dentistry"),
        (10**9, part(b"options", b"[") + part(b"file", b"..."), "options"),
    ],
)
def test_a_refusal_does_not_wait_for_the_rest_of_the_body(api, length, start, cause):
    connection = http.client.HTTPConnection(api.base_url.host, api.base_url.port, timeout=30)
    connection.request("POST", "/v1/exams", start, {**MULTIPART, "content-length": length})
    assert cause in json.load(connection.getresponse())["detail"]
    connection.close()


def test_the_size_limit_holds_for_a_body_of_unstated_length(tmp_path):
    chunks = iter([part(b"file", bytes(600)), part(b"file", bytes(600)), b"--b--"])
    with serving(tmp_path, max_upload_bytes=1000) as api:
        assert_problem(api.post("/v1/exams", headers=MULTIPART, content=chunks), 413, "1,000")
        assert not api.stored_files()


@pytest.mark.parametrize(
    ("method", "path", "status", "cause"),
    [
        ("GET", "/v2/exams", 404, "no such route"),
        ("PUT", "/v1/exams", 405, "PUT"),
        ("GET", "/v1/exams?limit=0", 422, "limit"),
        ("POST", "/v1/exams?wait=nan", 422, "wait"),
        ("POST", "/v1/exams?wait=-1", 422, "wait"),
        ("GET", "/v1/exams/" + "0" * 32, 404, "no exam"),
        ("GET", "/v1/exams/" + "0" * 999, 404, "no exam"),
        ("GET", "/v1/exams/%00", 404, "no exam"),
        ("DELETE", "/v1/exams/%2E%2E", 404, "no exam"),
        ("DELETE", "/v1/exams/" + "0" * 32, 404, "no exam"),
    ],
)
def test_a_bad_address_is_explained(api, method, path, status, cause):
    assert_problem(api.request(method, path), status, cause)


def test_the_picture_route_gives_only_pictures(api, videos):
    exam = api.upload("colonoscopy", videos["colonoscopy"], wait=60).headers["location"]
    for name in ("result.json", "exam.json", "upload", "%2E%2E", "missing.png"):
        assert_problem(api.get(f"{exam}/images/{name}"), 404, "no picture")


@pytest.mark.parametrize(
    ("task", "options", "code"),
    [
        ("colposcopy", {"stages": ["acetic"]}, "needs_stills"),
        ("surgery", {"steps": 0}, "bad_options"),
        ("surgery", {"caecum_s": 1}, "bad_options"),
    ],
)
def test_a_problem_has_a_code_and_plain_words(api, videos, task, options, code):
    problem = api.upload(task, videos["colposcopy"], options=options).json()

    assert problem["code"] == code
    assert not set(problem["message"]) & set("`_{")
    assert problem["message"] != problem["detail"]
