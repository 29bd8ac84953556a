"""The OpenAPI document is judged by a client that a generator makes from it."""

import io
import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from pydicom import dcmread

from tests.service.harness import eventually

FILES = {
    "/v1/exams/{exam_id}/images/{name}": {"image/png"},
    "/v1/exams/{exam_id}/previews/{number}": {"image/jpeg"},
    "/v1/exams/{exam_id}/report": {
        "text/html",
        "text/csv",
        "application/fhir+json",
        "application/dicom",
        "video/mp4",
        "application/pdf",
    },
    "/v1/phantoms/{task}": {"video/mp4", "image/png"},
    "/v1/datasets/{task}/archive": {"application/zip"},
}
BINARY = {"type": "string", "format": "binary"}


@pytest.fixture(scope="module")
def document(api):
    return api.get("/openapi.json").json()


@pytest.fixture(scope="module")
def operations(document):
    return [operation for path in document["paths"].values() for operation in path.values()]


@pytest.fixture(scope="module")
def generated(api, tmp_path_factory):
    """Give the folder of a client that was generated with no configuration and no warning."""
    folder = tmp_path_factory.mktemp("generated")
    (folder / "openapi.json").write_bytes(api.get("/openapi.json").content)
    command = [sys.executable, "-m", "openapi_python_client", "generate", "--path", "openapi.json"]
    command += ["--meta", "none", "--output-path", "generated_client", "--fail-on-warning"]
    # The generator tidies its output with ruff, and warns if that is not on the path.
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    run = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=300)

    assert run.returncode == 0, run.stdout + run.stderr
    assert "warning" not in (run.stdout + run.stderr).lower()
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield folder / "generated_client"


def test_the_generator_skips_no_operation(generated, operations):
    made = {path.stem for path in generated.glob("api/*/*.py")} - {"__init__"}

    assert sorted(made) == sorted(operation["operationId"] for operation in operations)


@pytest.mark.parametrize("task", ["surgery", "colposcopy"])
def test_a_generated_client_uploads_polls_and_downloads_a_report(api, generated, videos, task):
    def part(name):
        return import_module(f"{generated.name}.{name}")

    def call(operation, *arguments, **options):
        return part(f"api.exams.{operation}").sync(*arguments, client=client, **options)

    def ended():
        exam = call("read_exam", queued.id)
        return exam if exam.status in ("done", "failed") else None

    models = part("models")
    with (
        part("client").Client(api.url, httpx_args={"trust_env": False}) as client,
        videos[task].open("rb") as video,
    ):
        files = [part("types").File(video, "recording.mp4")]
        form = models.UploadForm(models.Task(task), files, f"{task}-phantom", '{"seed": 7}')
        queued = call("create_exam", body=form)
        exam = eventually(ended, 120)
        report = call("read_report", exam.id, format_=models.ReportFormat.DICOM).payload.read()
        preview = call("read_preview", exam.id, 0).payload.read()
        problem = call("read_exam", "0" * 32)

    assert isinstance(exam.result, getattr(models, f"{task.capitalize()}Result"))
    assert exam.result.seed == 7
    assert report == api.get(f"/v1/exams/{exam.id}/report?format=dicom").content
    assert dcmread(io.BytesIO(report)).ManufacturerModelName == f"{task}-phantom"
    assert preview.startswith(b"\xff\xd8")
    assert (type(problem), problem.status) == (models.Problem, 404)


def test_every_error_is_the_one_problem_model(operations):
    errors = [
        reply["content"]
        for operation in operations
        for status, reply in operation["responses"].items()
        if not status.startswith("2")
    ]
    problem = {"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}}

    assert len(errors) > len(operations)
    assert [content for content in errors if content != problem] == []


def test_no_name_is_mangled(document, operations):
    for name, schema in document["components"]["schemas"].items():
        assert re.fullmatch("([A-Z][a-z]+)+", name)
        assert schema["title"] == name
    for operation in operations:
        assert re.fullmatch("[a-z]+_[a-z]+", operation["operationId"])


@pytest.mark.parametrize(("path", "media_types"), FILES.items())
def test_a_file_is_declared_as_binary_with_its_media_types(document, path, media_types):
    content = document["paths"][path]["get"]["responses"]["200"]["content"]

    assert content == {
        kind: {"schema": {"type": "object"} if kind == "application/fhir+json" else BINARY}
        for kind in ("application/octet-stream", *media_types)
    }


def test_the_upload_form_is_declared_with_its_files_as_binary(document):
    body = document["paths"]["/v1/exams"]["post"]["requestBody"]["content"]["multipart/form-data"]
    form = document["components"]["schemas"][body["schema"]["$ref"].rpartition("/")[2]]

    assert list(form["properties"])[:5] == ["task", "file", "model", "options", "upload"]
    assert form["required"] == ["task"]
    assert form["properties"]["file"]["items"] == BINARY
