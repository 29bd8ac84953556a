"""A name is planted wherever a clinic might leave one, and then looked for in logs and metrics."""

import io
import json
import warnings
from pathlib import Path
from typing import Any

import av
import httpx
import numpy as np
from PIL import Image
from pydicom import Dataset, uid
from websockets.sync.client import connect

from benchmarks.drill import material
from benchmarks.drill.cluster import Cluster, free_port

_NAME = "Plantedname"


def run(folder: Path) -> dict[str, Any]:
    files = [_tagged_video(), _dicom()]
    assert all(_NAME.encode() in file for file in files)
    files += [file[: len(file) * 2 // 3] for file in files] + [_NAME.encode() * 50]
    with Cluster(folder, metrics_port=(metrics_port := free_port())) as cluster:
        cluster.redis()
        server, worker = cluster.server("--no-worker"), cluster.worker()
        worker.ready()
        headers = dict.fromkeys(("X-Request-ID", "X-Forwarded-For", "User-Agent", "Referer"), _NAME)
        with httpx.Client(
            base_url=server.ready().url, headers=headers, timeout=120, trust_env=False
        ) as http:
            answers = [
                http.post(
                    f"/v1/exams?wait=100&patient={_NAME}",
                    data={"task": "surgery", "model": "surgery-phantom"},
                    files={"file": (f"{_NAME}.mp4", file)},
                    headers={"Idempotency-Key": f"{_NAME}-{number}"},
                )
                for number, file in enumerate(files)
            ]
            _misplace_the_name(http, server.url)
            metrics = http.get("/metrics").text + http.get(f"http://127.0.0.1:{metrics_port}").text
        audit = "".join(path.read_text() for path in (cluster.data / "audit").iterdir())
        places = {"logs": cluster.logs(), "metrics": metrics, "audit log": audit}
    faults = {
        place: "has the name" for place, text in places.items() if _NAME.lower() in text.lower()
    }
    return {
        "exams_done": sum(answer.json()["status"] == "done" for answer in answers),
        "lines_searched": {place: text.count("\n") for place, text in places.items()},
        "faults": faults,
    }


def _misplace_the_name(http: httpx.Client, url: str) -> None:
    for path in (f"/{_NAME}", f"/v1/exams/{_NAME}", f"/v1/exams?limit={_NAME}&before={_NAME}"):
        http.get(path)
        http.request(_NAME.upper(), path)
    http.get(f"/v1/exams?{_NAME}={_NAME}").raise_for_status()
    for field in ("task", "model", "options", _NAME):
        http.post("/v1/exams", data={"task": "surgery", field: _NAME}, files={"file": b""})
    for more in ("", f"&model={_NAME}", f"&stream_id={_NAME}"):
        with connect(
            f"{url.replace('http', 'ws')}/v1/streams?task=surgery{more}", proxy=None
        ) as socket:
            if json.loads(socket.recv(60))["type"] == "ready":
                for message in (_NAME, _NAME.encode()):
                    socket.send(message)
                    socket.recv(60)
                socket.close(reason=_NAME)


def _pictures() -> list[Image.Image]:
    return [Image.open(io.BytesIO(material.frame(number))) for number in range(6)]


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
    dataset.SOPClassUID = uid.VideoEndoscopicImageStorage
    dataset.PatientName, dataset.PatientID, dataset.FrameTime = f"{_NAME}^Jane", _NAME, 1000
    with warnings.catch_warnings(action="ignore"):
        dataset.SpecificCharacterSet = _NAME
        dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()
