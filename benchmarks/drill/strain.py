"""Plays a live stream's bad neighbours. All is made beforehand, so that they use no core."""

import json
import select
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import cycle
from pathlib import Path
from typing import Any

import httpx
from websockets.sync.client import connect

from benchmarks.drill import material
from benchmarks.drill.cluster import Cluster, Process
from scopewise_inference.tasks.surgery.timeline import PhaseTimeline
from scopewise_schemas.base import Task
from scopewise_schemas.results import SurgeryResult

IDLE_S = 20
"""The server is given this timeout, since its default would outlast the drill."""
_HOURS_S = 3 * 3600
_COSTLY_STREAMS, _IDLE_CONNECTIONS, _UNREAD_REPLIES = 4, 200, 3
_JSON = {"Content-Type": "application/json"}

Figures = dict[str, float]


class Strain:
    """Each of `neighbours` does one round, and returns its figures."""

    def __init__(self, cluster: Cluster, server: Process, over: threading.Event) -> None:
        video = material.video(Task.SURGERY, cluster.folder)
        long_video = material.repeated(video, _HOURS_S, cluster.folder / "long.mp4")
        stills = [material.still(Task.COLPOSCOPY, 10_240, 7712, form) for form in ("JPEG", "PNG")]
        findings = {"task": "surgery", "segments": [{}] * 300_000}
        review = {"verdict": "corrected", "findings": findings}
        self._flood = json.dumps(review, separators=(",", ":"))
        self._stills, self._long_video, self._over = cycle(stills), long_video, over
        self._http = httpx.Client(base_url=server.ready().url, timeout=300, trust_env=False)
        self._short = self._analyse("surgery", material.frame(0), "surgery-phantom")
        self._long = self._analyse("surgery", video.read_bytes(), "surgery-phantom")
        _lengthen(cluster.data / "exams/local" / self._long.rpartition("/")[2], long_video)
        self._running = ""
        self.neighbours = [
            self.flood_a_review,
            self.review_and_export_three_hours,
            self.stream_at_great_cost,
            self.upload_79_megapixels,
            self.send_a_short_exam_after_a_long_one,
            self.ask_for_a_csv_during_a_dicom_report,
            self.leave_connections_idle,
        ]

    def flood_a_review(self) -> Figures:
        refusal = self._http.post(f"{self._short}/reviews", content=self._flood, headers=_JSON)
        assert refusal.status_code == 422, refusal.status_code
        took_s = refusal.elapsed.total_seconds()
        return {"review_refused_s": took_s, "refusal_bytes": len(refusal.content)}

    def review_and_export_three_hours(self) -> Figures:
        return {
            "long_review_s": self._time(
                "POST", f"{self._long}/reviews", json={"verdict": "accepted"}
            ),
            "long_export_s": self._time("GET", "/v1/datasets/surgery/archive?phantoms=true"),
        }

    def stream_at_great_cost(self) -> Figures:
        """Keep the streams open and busy. A round lasts 20 s."""
        address = self._http.base_url.netloc.decode()
        url = f"ws://{address}/v1/streams?task=surgery&fps=1&steps=1000&samples=1000"
        with ExitStack() as stack:
            opened = [stack.enter_context(connect(url, proxy=None)) for _ in range(_COSTLY_STREAMS)]
            for live in opened:
                assert (first := json.loads(live.recv(60)))["type"] == "ready", first
                for number in range(10):
                    live.send(material.frame(number))
            self._over.wait(20)
            answered = 0
            for live in opened:
                with suppress(TimeoutError):
                    while True:
                        answered += json.loads(live.recv(0))["type"] == "phase"
        return {"costly_frames_answered": answered}

    def upload_79_megapixels(self) -> Figures:
        started_at = time.monotonic()
        self._analyse("colposcopy", next(self._stills))
        return {"large_still_s": time.monotonic() - started_at}

    def send_a_short_exam_after_a_long_one(self) -> Figures:
        if not self._running:
            with self._long_video.open("rb") as file:
                long = self._http.post("/v1/exams", data={"task": "surgery"}, files={"file": file})
            self._running = long.raise_for_status().headers["location"]
        started_at = time.monotonic()
        self._analyse("surgery", material.frame(0))
        took_s, long_exam = time.monotonic() - started_at, self._http.get(self._running).json()
        assert long_exam["status"] in ("queued", "running"), long_exam["status"]
        return {"short_exam_s": took_s, "long_exam_progress_percent": 100 * long_exam["progress"]}

    def ask_for_a_csv_during_a_dicom_report(self) -> Figures:
        with ThreadPoolExecutor() as pool:
            dicom = pool.submit(self._time, "GET", f"{self._long}/report?format=dicom")
            time.sleep(0.5)
            return {
                "csv_s": self._time("GET", f"{self._short}/report?format=csv"),
                "long_csv_s": self._time("GET", f"{self._long}/report?format=csv"),
                "long_dicom_s": dicom.result(),
            }

    def leave_connections_idle(self) -> Figures:
        """The first connection asks for more than its buffers hold, and reads none of it."""
        address, hung_up = (self._http.base_url.host, self._http.base_url.port or 0), select.poll()
        with ExitStack() as stack:
            opened = [stack.enter_context(socket.socket()) for _ in range(_IDLE_CONNECTIONS)]
            for connection in opened:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
                connection.connect(address)
                hung_up.register(connection, select.POLLRDHUP)
            request = f"GET {self._long} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
            opened[0].sendall(_UNREAD_REPLIES * request)
            started_at = time.monotonic()
            while left := len(opened) - len(hung_up.poll(0)):
                if self._over.wait(0.5) or time.monotonic() - started_at > 3 * IDLE_S:
                    break
        return {
            "connections_closed": len(opened) - left,
            "connections_left_open": left,
            "last_closed_after_s": time.monotonic() - started_at,
        }

    def _analyse(self, task: str, file: bytes, model: str = "") -> str:
        """Return the address of an exam that is done."""
        form = {"task": task, "model": model}
        answer = self._http.post("/v1/exams?wait=280", data=form, files={"file": file})
        assert answer.raise_for_status().json()["status"] == "done", answer.text[:500]
        return answer.headers["location"]

    def _time(self, method: str, path: str, **body: Any) -> float:
        with self._http.stream(method, path, **body) as answer:
            assert sum(map(len, answer.raise_for_status().iter_raw()))
        return answer.elapsed.total_seconds()


def _lengthen(exam: Path, video: Path) -> None:
    """Store three hours in an exam's place, since analysing them would outlast the drill.

    The phase changes every two seconds, so its reports have 5,400 findings.
    """
    (stored,), (upload,) = exam.glob("answers/*/result.json"), exam.glob("uploads/*/*")
    result, timeline = SurgeryResult.model_validate_json(stored.read_bytes()), PhaseTimeline()
    phases = list({step.phase: step for step in result.steps}.values())
    steps = [
        phases[second // 2 % len(phases)].model_copy(update={"time_s": float(second)})
        for second in range(_HOURS_S)
    ]
    for step in steps:
        timeline.add(step.time_s, step)
    read = result.input.model_copy(update={"duration_s": _HOURS_S, "frames_read": _HOURS_S})
    fields = {"steps": steps, "input": read, "length_s": _HOURS_S, "withheld": []}
    stored.write_text(result.model_copy(update=fields | timeline.finish()).model_dump_json())
    shutil.copyfile(video, upload)
