"""A patient is planted wherever a clinic might leave one, and is then looked for, and erased."""

import io
import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import av
import httpx
import numpy as np
from PIL import Image
from pydicom import Dataset, uid
from redis import Redis
from tusclient.client import TusClient
from websockets.sync.client import ClientConnection, connect

from benchmarks.drill import hospital, material, traces
from benchmarks.drill.cluster import Cluster, eventually, free_port
from benchmarks.drill.receiver import Answer, Receiver

_MARK = "Planted"
"""Every planted value begins with this, so one that was cut short is found too."""
_NAME, _ID, _ACCESSION = f"{_MARK}name", f"{_MARK}-id-7", f"{_MARK}-order-7"
_TYPED = {"patient_name": _NAME, "patient_id": _ID, "accession": _ACCESSION}
_STATED = {"PatientName": _NAME, "PatientID": _ID, "AccessionNumber": _ACCESSION}
_MARKS = (_MARK, "UGxhbnRl")
"""tus sends its metadata in base64."""
_FORM = {"task": "surgery", "model": "surgery-phantom"}
_ADMIN, _VIEWER = ({"Authorization": f"Bearer {role}-key"} for role in ("admin", "viewer"))
_KEYS = "ward:admin:admin-key,ward:viewer:viewer-key"


def run(folder: Path, *, minio: bool = False) -> dict[str, Any]:
    metrics_port, audit = free_port(), folder / "audit.jsonl"
    settings = {"metrics_port": metrics_port, "audit_log": audit, "workspace_keys": _KEYS}
    with Cluster(folder, **settings) as cluster, Receiver() as receiver:
        redis = cluster.redis()
        with Redis.from_url(redis.url) as client:
            client.config_set("appendonly", "yes")  # Its file keeps every write, however brief.
        if minio:
            cluster.minio()
        # These two refuse each report, and quote it in their answer.
        refusals = dict.fromkeys(("/fhir", "/archive/studies"), lambda post: Answer(500, post.body))
        receiver.answers |= refusals
        hospital.connect(cluster, *map(receiver.destination, ("webhook", "fhir", "archive")))
        server, worker = cluster.server("--no-worker"), cluster.worker()
        worker.ready()
        headers = dict.fromkeys(("X-Request-ID", "X-Forwarded-For", "User-Agent", "Referer"), _NAME)
        with httpx.Client(
            base_url=server.ready().url, headers=headers | _ADMIN, timeout=120, trust_env=False
        ) as http:
            exams = _plant(http)
            done = [exam["id"] for exam in exams if exam["status"] == "done"]
            _use(http, done)
            _misplace(http, done[0])
            dataset = _dataset(http)
            eventually(lambda: len(receiver.received("webhook")) >= len(exams) + len(done))
            for kind in ("fhir", "archive"):
                _await_failure(http, done, kind)
            with _stream(http) as unended:
                unended.send(json.dumps({"type": "patient", **_TYPED}))
                unended.send(material.frame(0))
                unended.recv(60)
                _leave_files_waiting(http)
                keys, before = traces.paths(folder), _on_disk(folder)
                erased = _post(http, "/v1/patients/erase", json={"patient_id": _ID})
            with suppress(TimeoutError):  # A worker takes a second to drop its own copy.
                eventually(lambda: not _on_disk(folder), 5, 0.5)
            metrics = http.get("/metrics").text + http.get(f"http://127.0.0.1:{metrics_port}").text
        places = {
            "logs": cluster.logs().encode(),
            "metrics": metrics.encode(),
            "audit log": audit.read_bytes(),
            "storage keys": "\n".join(keys).encode(),
            "webhooks": repr(receiver.received("webhook")).encode(),
            "addresses of deliveries": repr([post[:2] for post in receiver.posts]).encode(),
            "dataset": b"".join(name.encode() + content for name, content in dataset.items()),
            "Redis's writes": b"".join(map(Path.read_bytes, folder.glob("appendonlydir/*"))),
            "Redis's dump": traces.redis_dump(redis),
        }
        after = _on_disk(folder)

    recordings = [name for name in dataset if name.startswith("recordings/")]
    controls = {
        "the patient on disk before erasing": before,
        "the patient in a report": receiver.received("fhir", _ID),
        "a DICOM file in the dataset": any(dataset[name][128:132] == b"DICM" for name in dataset),
        **places,
    }
    faults: dict[str, object] = {
        place: "has the patient" for place, found in places.items() if traces.holds(found, *_MARKS)
    }
    faults |= {name: "is missing" for name, found in controls.items() if not found}
    return {
        "exams_done": len(done),
        "webhooks": len(receiver.received("webhook")),
        "recordings_exported": len(recordings),
        "bytes_searched": {place: len(content) for place, content in places.items()},
        "files_with_the_patient_before_erasing": len(before),
        "erased": erased,
        "faults": faults | ({"on disk after erasing": after} if after else {}),
    }


def _on_disk(folder: Path) -> list[str]:
    """The folder is also TMPDIR. MinIO empties its own trash within minutes."""
    return [path for path in traces.holders(folder, *_MARKS) if ".minio.sys" not in path]


def _plant(http: httpx.Client) -> list[dict[str, Any]]:
    """Make exams of the patient in every way, and return them once they have ended."""
    video, dicom = _tagged_video(), _dicom()
    assert all(traces.holds(file, _MARK) for file in (video, dicom))
    files = [(video, _TYPED), (dicom, {}), (material.frame(1), _TYPED | {"patient_id": _MARK})]
    files += [(file[: len(file) * 2 // 3], _TYPED) for file in (video, dicom)]
    files += [(_NAME.encode() * 50, _TYPED)]
    answers = [
        http.post(
            f"/v1/exams?patient={_NAME}",
            data=_FORM | typed,
            files={"file": (f"{_NAME}.mp4", file)},
            headers={"Idempotency-Key": f"{_NAME}-{number}"},
        )
        for number, (file, typed) in enumerate(files)
    ]
    http.patch(answers[2].headers["location"], json={"patient_id": _ID}).raise_for_status()
    _post(http, answers[1].headers["location"] + "/reruns", json={})
    _post(http, "/v1/exams", data=_FORM | {"upload": _tus(http, hospital.encoded(_still(2)))})
    hospital.stow(http, _still(3)).raise_for_status()
    with _stream(http) as socket:
        socket.send(json.dumps({"type": "patient", **_TYPED}))
        for message in (material.frame(0), '{"type": "end"}'):
            socket.send(message)
            socket.recv(60)
    count = sum(answer.is_success for answer in answers) + len(("rerun", "tus", "stow", "stream"))

    def ended() -> list[dict[str, Any]]:
        exams = _post(http, "/v1/exams/search", json={"patient_id": _ID})["exams"]
        exams = [exam for exam in exams if exam["status"] in ("done", "failed")]
        return exams if len(exams) == count else []

    return eventually(ended, 120, 0.3)


def _use(http: httpx.Client, exams: list[str]) -> None:
    for name, value in (_TYPED | {"text": _NAME}).items():
        assert _post(http, "/v1/exams/search", json={name: value})["exams"]
    review = {"verdict": "accepted", "reviewer": _NAME, "patient": _ID, "note": _ACCESSION}
    for exam in exams:
        _post(http, f"/v1/exams/{exam}/reviews", json=review)
    for form in ("html", "csv", "dicom", f"fhir&patient={_ID}"):
        assert traces.holds(http.get(f"/v1/exams/{exams[0]}/report?format={form}").content, _ID)


def _misplace(http: httpx.Client, exam: str) -> None:
    """Send requests that are refused, for each kind of cause."""
    for path in (f"/{_NAME}", f"/v1/exams/{_ID}", f"/v1/exams?limit={_NAME}&before={_ID}"):
        http.get(path)
        http.request(_NAME.upper(), path)
    http.get(f"/v1/exams?{_NAME}={_NAME}").raise_for_status()
    http.get(f"/v1/exams/{exam}/report?format=csv&patient={_ID}")
    http.head(f"/v1/uploads/{_ID}", headers={"Tus-Resumable": "1.0.0"})
    for field in ("task", "model", "options", "birth_date", "upload", "accession", _NAME):
        http.post("/v1/exams", data=_FORM | _TYPED | {field: _NAME}, files={"file": _dicom()})
    for headers in (_VIEWER, {"Authorization": f"Bearer {_ID}"}, {"Origin": f"http://{_NAME}"}):
        refused = http.post(f"/v1/patients/erase?{_ID}", json={"patient_id": _ID}, headers=headers)
        assert refused.status_code in (401, 403)
    for body in ({_NAME: _ID}, {"patient_id": _ID * 100}, {"birth_date": _NAME}, [_ID]):
        http.patch(f"/v1/exams/{exam}", json=body)
        for path in ("exams/search", f"exams/{exam}/reviews", f"exams/{exam}/reruns"):
            http.post(f"/v1/{path}", json=body)
    hospital.stow(http, _still(4, Modality="CT"), _NAME.encode())
    hospital.stow(http, _still(4), path=f"/{_ID}")
    for query in (f"&model={_NAME}", f"&stream_id={_ID}", f"&patient_id={_ID}"):
        with connect(_stream_url(http) + query, additional_headers=_ADMIN, proxy=None) as socket:
            socket.recv(60)
    with _stream(http) as socket:
        for message in (_NAME, _NAME.encode(), json.dumps({"type": "patient", _NAME: _ID})):
            socket.send(message)
            socket.recv(60)
        socket.close(reason=_NAME)


def _dataset(http: httpx.Client) -> dict[str, bytes]:
    archive = http.get("/v1/datasets/surgery/archive?phantoms=true").raise_for_status()
    with ZipFile(io.BytesIO(archive.content)) as members:
        return {name: members.read(name) for name in members.namelist()}


def _await_failure(http: httpx.Client, exams: list[str], kind: str) -> None:
    def has_failed(exam: str) -> bool:
        deliveries = http.get(f"/v1/exams/{exam}").json()["deliveries"]
        return any("500" in (one["error"] or "") for one in deliveries if one["kind"] == kind)

    eventually(lambda: any(map(has_failed, exams)), 120, 0.5)


def _leave_files_waiting(http: httpx.Client) -> None:
    dicom = hospital.encoded(_still(5))
    _tus(http, dicom)
    _tus(http, dicom, stop_at=len(dicom) // 2)
    hospital.stow(http, _still(6)).raise_for_status()


def _post(http: httpx.Client, path: str, **body: Any) -> Any:
    return http.post(path, **body).raise_for_status().json()


def _tus(http: httpx.Client, file: bytes, stop_at: int | None = None) -> str:
    uploader = TusClient(f"{http.base_url}/v1/uploads", _ADMIN).uploader(
        file_stream=io.BytesIO(file), metadata=_TYPED | {"filename": _NAME}, chunk_size=2**16
    )
    uploader.upload(stop_at)
    return str(uploader.url)


def _stream_url(http: httpx.Client) -> str:
    return f"ws://{http.base_url.netloc.decode()}/v1/streams?task=surgery&model=surgery-phantom"


@contextmanager
def _stream(http: httpx.Client) -> Iterator[ClientConnection]:
    with connect(_stream_url(http), additional_headers=_ADMIN, proxy=None) as socket:
        assert json.loads(socket.recv(60))["type"] == "ready"
        yield socket


def _pictures() -> list[Image.Image]:
    return [Image.open(io.BytesIO(material.frame(number))) for number in range(6)]


def _still(number: int, **attributes: str) -> Dataset:
    picture = np.asarray(Image.open(io.BytesIO(material.frame(number))))
    return hospital.dicom_still(picture, **_STATED, StudyDescription=_NAME, **attributes)


def _tagged_video() -> bytes:
    with av.open(file := io.BytesIO(), "w", "matroska") as container:
        stream = container.add_stream("mpeg4", rate=1, width=384, height=288)
        container.metadata["title"] = stream.metadata["comment"] = _NAME
        for frame in (*map(av.VideoFrame.from_image, _pictures()), None):
            container.mux(stream.encode(frame))
    return file.getvalue()


def _dicom() -> bytes:
    """Make a file that also has the name where it makes pydicom warn, and quote it."""
    dataset = Dataset()
    dataset.set_pixel_data(np.stack(_pictures()), "RGB", 8)
    dataset.update(_STATED | {"SOPClassUID": uid.VideoEndoscopicImageStorage, "FrameTime": 1000})
    with warnings.catch_warnings(action="ignore"):
        dataset.SpecificCharacterSet = _NAME
        dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()
