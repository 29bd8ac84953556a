"""Tries each limit of a request at its value and just past it, under caps on memory and time.

The values are written out, as the docs state them, so that a change in the code shows here.
"""

import json
import resource
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np
import psutil
from websockets.sync.client import connect

from benchmarks.drill import hospital, material
from benchmarks.drill.cluster import Cluster
from scopewise_schemas.base import Task

_MORE_MEMORY_BYTES = 10**9
"""The server may take this much beyond what it has once it is ready."""
_UPLOAD_BYTES, _CONNECTIONS = 200 * 10**6, 2016
_TUS = {"Tus-Resumable": "1.0.0"}
_FORM = {"task": "surgery", "model": "surgery-phantom"}


class Limit(NamedTuple):
    name: str
    value: int
    attempt: Callable[[int], httpx.Response]
    refusal: int = 422
    most_s: float = 10
    """Each of the two attempts may take this long."""


def run(folder: Path) -> dict[str, Any]:
    faults: dict[str, object] = {}
    took_s: dict[str, list[float]] = {}
    with Cluster(folder, max_upload_bytes=_UPLOAD_BYTES) as cluster:
        hospital.connect(cluster, quiet_s=3600)
        server = cluster.server().ready()
        process = psutil.Process(server.running.pid)
        cap = process.memory_info().data + _MORE_MEMORY_BYTES
        process.rlimit(resource.RLIMIT_DATA, (cap, cap))
        with httpx.Client(base_url=server.url, timeout=300, trust_env=False) as http:
            requests = Requests(http, folder)
            for limit in requests.limits():
                for size in (limit.value, limit.value + 1):
                    started_at, answer = time.monotonic(), limit.attempt(size)
                    took_s.setdefault(limit.name, []).append(
                        round(time.monotonic() - started_at, 2)
                    )
                    is_refusal = answer.status_code == limit.refusal and len(answer.content) < 1000
                    if not (answer.is_success if size == limit.value else is_refusal):
                        faults[f"{limit.name}: {size}"] = [answer.status_code, answer.text[:300]]
                if max(took_s[limit.name]) > limit.most_s:
                    faults[limit.name] = "is slow"
            if not _CONNECTIONS / 2 < (held := _connections_held(http)) <= _CONNECTIONS:
                faults["connections"] = held
        peak_kb = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
        if errors := [line for line in cluster.logs().splitlines() if '"ERROR"' in line]:
            faults["errors logged"] = errors[:3]
    return {
        "seconds_at_and_past": took_s,
        "connections_held": held,
        "peak_mb": int(peak_kb) // 1000,
        "faults": faults,
    }


class Requests:
    """Each method sends a request of a given size."""

    def __init__(self, http: httpx.Client, folder: Path) -> None:
        self._http, self._uploads = http, list[str]()
        self._small_still = material.still(Task.SURGERY, 64, 48, "JPEG")
        self._exams = {}
        for task in (Task.SURGERY, Task.COLONOSCOPY):
            form = {"task": task, "model": f"{task}-phantom"}
            files = {"file": material.video(task, folder).read_bytes()}
            answer = http.post("/v1/exams?wait=100", data=form, files=files)
            self._exams[task] = answer.headers["location"]

    def limits(self) -> Iterator[Limit]:
        texts = {"patient_id": 64, "accession": 64, "patient_name": 200, "operator": 200}
        for field, most in texts.items():
            yield Limit(f"a form's {field}", most, partial(self._form, field))
            yield Limit(f"a correction's {field}", most, partial(self._correction, field))
        for path in ("exams/search", "patients/erase"):
            yield Limit(f"the patient_id of {path}", 1024, partial(self._patient_id, path))
        yield Limit(
            "a page", 1000, lambda n: self._http.post("/v1/exams/search", json={"limit": n})
        )
        yield Limit("a JSON body", 4 * 10**6, self._padded_search, 413)
        yield Limit("a review's segments", 20_000, partial(self._spans, Task.SURGERY))
        yield Limit("a review's episodes", 20_000, partial(self._spans, Task.COLONOSCOPY))
        yield Limit("a stream's text message", 16_384, self._text_message)
        yield Limit("the option stages", 1000, self._stages, most_s=60)
        yield Limit("a still's rows of 10,000 pixels", 8000, self._large_still, 413, 60)
        yield Limit("an upload's length", _UPLOAD_BYTES, self._upload_length, 413)
        yield Limit("uploads in an exam", 1000, self._exam_of_uploads, 413, 120)
        yield Limit("a workspace's uploads", 2000, self._open_uploads, 429, 120)
        yield Limit("files in a STOW-RS request", 10_000, self._instances, 413, 180)

    def _form(self, field: str, size: int) -> httpx.Response:
        form = _FORM | {field: "ë" * size}
        return self._http.post("/v1/exams", data=form, files={"file": self._small_still})

    def _correction(self, field: str, size: int) -> httpx.Response:
        return self._http.patch(self._exams[Task.SURGERY], json={field: "ë" * size})

    def _patient_id(self, path: str, size: int) -> httpx.Response:
        return self._http.post(f"/v1/{path}", json={"patient_id": "x" * size})

    def _padded_search(self, size: int) -> httpx.Response:
        headers = {"Content-Type": "application/json"}
        return self._http.post("/v1/exams/search", content=b"{}".ljust(size), headers=headers)

    def _spans(self, task: Task, size: int) -> httpx.Response:
        spans = [{"start_s": n / 1000, "end_s": (n + 0.5) / 1000} for n in range(size)]
        steps = self._http.get(self._exams[task]).json()["result"].get("steps")
        phased = steps and [span | {"phase": steps[0]["phase"]} for span in spans]
        findings = {"task": task} | ({"segments": phased} if phased else {"episodes": spans})
        review = {"verdict": "corrected", "findings": findings}
        return self._http.post(f"{self._exams[task]}/reviews", json=review)

    def _text_message(self, size: int) -> httpx.Response:
        """A stream has no statuses, so its `error` stands as a 422."""
        address = self._http.base_url.netloc.decode()
        with connect(f"ws://{address}/v1/streams?{httpx.QueryParams(_FORM)}", proxy=None) as live:
            live.recv(60)
            live.send('{"type": "end"}'.ljust(size))
            reply = json.loads(live.recv(60))
        return httpx.Response(422 if reply["type"] == "error" else 200, json=reply)

    def _stages(self, size: int) -> httpx.Response:
        options = json.dumps({"stages": ["acetic"] * size})
        form = {"task": "colposcopy", "model": "colposcopy-phantom", "options": options}
        return self._analyse(form, files=[("file", self._small_still)] * 1000)

    def _large_still(self, size: int) -> httpx.Response:
        file = material.still(Task.COLPOSCOPY, 10_000, size, "PNG")
        return self._analyse({"task": "colposcopy"}, files={"file": file})

    def _upload_length(self, size: int) -> httpx.Response:
        answer = self._http.post("/v1/uploads", headers=_TUS | {"Upload-Length": str(size)})
        if answer.is_success:
            self._http.delete(answer.headers["location"], headers=_TUS).raise_for_status()
        return answer

    def _open_uploads(self, size: int) -> httpx.Response:
        """Begin uploads until there are this many, and return the last answer."""
        headers = _TUS | {"Upload-Length": str(len(self._small_still))}
        while len(self._uploads) < size:
            if (answer := self._http.post("/v1/uploads", headers=headers)).is_error:
                break
            self._uploads.append(answer.headers["location"])
        return answer

    def _exam_of_uploads(self, size: int) -> httpx.Response:
        self._open_uploads(size)
        headers = _TUS | {"Upload-Offset": "0", "Content-Type": "application/offset+octet-stream"}
        for upload in self._uploads:
            self._http.patch(upload, content=self._small_still, headers=headers).raise_for_status()
        answer = self._analyse(_FORM | {"upload": self._uploads})
        if answer.is_success:
            self._uploads.clear()
        return answer

    def _instances(self, size: int) -> httpx.Response:
        first, still = b"1.2.3.100000", np.zeros((16, 16, 3), np.uint8)
        file = hospital.encoded(hospital.dicom_still(still, SOPInstanceUID=first.decode()))
        files = (file.replace(first, b"1.2.3.%d" % (100_000 + n)) for n in range(size))
        return hospital.stow(self._http, *files)

    def _analyse(self, form: dict[str, Any], **files: Any) -> httpx.Response:
        """An exam that is taken has to be analysed too, or it stands as a 500."""
        answer = self._http.post("/v1/exams?wait=120", data=form, **files)
        is_sound = answer.is_error or answer.json()["status"] == "done"
        return answer if is_sound else httpx.Response(500, text=answer.json()["error"])


def _connections_held(http: httpx.Client) -> int:
    """Open more connections than the cap, and ask the server how many it has."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 2**16), most))
    with ExitStack() as stack:
        for _ in range(_CONNECTIONS + 500):
            address = (http.base_url.host, http.base_url.port or 0)
            stack.enter_context(socket.create_connection(address, 60))
        metrics = httpx.get(f"{http.base_url}/metrics", timeout=60, trust_env=False).text
    return int(float(metrics.split("\nscopewise_connections ")[1].split()[0]))
